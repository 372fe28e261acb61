"""Feedback finds its request, within bounds, however it is batched and whenever we restart."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.drive import Pipeline, request
from ulara.engine.partition import Partition
from ulara.feedback import pending, request_buffer, training_set
from ulara.feedback.request_rows import Run, rows_in_order
from ulara.feedback.training_set import stored_examples
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Intake
from ulara.schemas.codec import encode
from ulara.schemas.decoder import Decoder
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings

LISTS = {"A": "abc", "B": "cbd"}


def asked(request_id="r", **fields):
    return request(request_id, **LISTS) | fields


def judged(request_id="r", stream="default", **grades):
    return {"request_id": request_id, "stream": stream, "judgments": grades}


def clicked(shown, clicks):
    return {"request_id": "r", "shown": list(shown), "clicks": list(clicks)}


def grades(pipeline, stream="default"):
    examples = pipeline.engine.partition.labels.training_set.examples(stream)
    return [{item: label.grade for item, label in e.labels(str).items()} for e in examples]


class Driver:
    """A partition with a store for its checkpoints, as a worker has."""

    def __init__(self, **values):
        self.settings, self.store, self.log = Settings(**values), {}, []
        self.partition = Partition(self.settings, Batch(self.settings))
        self.decode = Decoder(self.settings).decode

    def send(self, *records):
        messages = [self.decode(msgpack.packb(record)) for record in records]
        times = [float(len(self.log) + index) for index in range(len(records))]
        self.log += zip(messages, times, strict=True)
        self.partition.learn(self.partition.intake.admit(messages, times), times)

    def checkpoint(self):
        changes = self.partition.changes()
        self.store = {name: v for name, v in (self.store | changes).items() if v is not None}
        return changes

    def restart(self):
        self.checkpoint()
        self.partition = Partition(self.settings, Batch(self.settings), self.store)
        if (since := self.partition.refill_from) is not None:
            self.partition.refill(([message], [at]) for message, at in self.log if at >= since)

    def outcome(self):
        self.checkpoint()
        waiting = list(self.partition.labels.pending.waiting.values())
        return stored_examples(self.store), waiting, +self.partition.intake.counts


@pytest.mark.parametrize("order", [1, -1])
def test_feedback_joins_its_request_in_either_order(order):
    pipeline = Pipeline()
    for record in [asked(), judged(a=2, d=0, elsewhere=1)][::order]:
        pipeline.send(record)
    assert grades(pipeline) == [{"a": 2, "d": 0}]
    assert pipeline.counts == {"requests": 1, "feedback": 1}


def test_feedback_with_its_own_lists_is_not_a_request():
    pipeline = Pipeline()
    assert pipeline.send(asked(judgments={"a": 1, "d": 0})) == []
    assert grades(pipeline) == [{"a": 1, "d": 0}]
    assert pipeline.counts == {"feedback": 1}


def test_feedback_waits_for_a_split_request():
    pipeline = Pipeline()
    pipeline.send(request("r", "AB", A="abc"), judged(a=1, d=0), request("r", "AB", B="cbd"))
    assert grades(pipeline) == [{"a": 1, "d": 0}]


def test_a_batch_of_several_streams_is_kept_in_its_order_with_each_requests_lists():
    intake, times = Intake(Settings(), Batch(Settings())), [10.0, 11.0, 12.0, 13.0]
    messages = [Message(f"r{n}", [Ranking("a", [str(n)])], "yx"[n % 2]) for n in range(4)]
    rows = rows_in_order(groups := intake.admit(messages, times).groups)
    assert [(row.position, row.stream, row.request_id) for row in rows] == [
        (n, each.stream, each.request_id) for n, each in enumerate(messages)
    ]
    assert [bytes(row.lists) for row in rows] == [encode(each.rankings) for each in messages]
    assert Run.of_groups(groups, times).times == times


def test_feedback_for_another_stream_or_other_items_is_unmatched(caplog):
    pipeline = Pipeline()
    pipeline.send(asked(), judged(stream="other", a=1), judged(x=1))
    pipeline.engine.partition.labels.give_up()
    assert pipeline.counts == {"requests": 1, "unmatched_feedback": 2}
    assert "names no item" in caplog.text


def test_a_correction_replaces_a_judgment_after_the_request_has_left(monkeypatch):
    monkeypatch.setattr(request_buffer, "MOST_REQUESTS", 2)
    pipeline = Pipeline()
    pipeline.send(asked(), judged(a=1, d=0))
    pipeline.send(asked("s"), asked("t"), at=600.0)
    pipeline.send(asked("u"), at=600.0)
    assert pipeline.engine.partition.labels.requests.find(("default", "r")) is None
    pipeline.send(judged(a=0, b=2))
    assert grades(pipeline) == [{"a": 0, "b": 2, "d": 0}]


def test_repeated_feedback_changes_nothing():
    driver = Driver()
    driver.send(asked(), judged(a=1, d=0), clicked("abc", "b"))
    driver.checkpoint()
    driver.send(judged(d=0, a=1), judged(a=1), clicked("abc", "b"))
    assert driver.checkpoint().keys() == {"counts"}
    assert driver.partition.intake.counts["repeated_feedback"] == 3


def test_clicks_add_up_and_stay_apart_from_judgments():
    pipeline = Pipeline()
    pipeline.send(asked(), clicked("abc", ""), clicked("abc", "c"), clicked("abc", "a"))
    pipeline.send(judged(a=0))
    assert grades(pipeline) == [{"a": 0}, {"a": 1, "b": 0, "c": 1}]


def test_other_queries_under_one_id_keep_their_own_labels():
    pipeline = Pipeline()
    pipeline.send(asked(query="q"), judged(a=1), request("r", A="ax") | {"query": "p"}, judged(a=0))
    assert grades(pipeline) == [{"a": 1}, {"a": 0}]


@pytest.mark.parametrize("query", [{}, {"query": "q"}])
@pytest.mark.parametrize("again", ["dcax", "dcx", "xy"])
def test_a_correction_finds_its_request_though_the_id_was_fused_again(again, query):
    pipeline = Pipeline()
    pipeline.send(asked() | query, judged(a=0, d=0), request("r", A=again) | query, judged(a=2))
    assert grades(pipeline) == [{"a": 2, "d": 0}]


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_feedback_with_lists_keeps_the_stored_query(monkeypatch, is_forgotten):
    monkeypatch.setattr(request_buffer, "MOST_REQUESTS", 2)
    pipeline = Pipeline()
    pipeline.send(asked(query="q"))
    if is_forgotten:
        pipeline.send(judged(a=0), asked("s"), asked("t"))
    pipeline.send(asked(judgments={"a": 1}), asked(scores={"a": 1, "b": 2}))
    examples = pipeline.engine.partition.labels.training_set.examples("default")
    assert [each.query for each in examples] == ["q", "q"]


def test_a_query_keeps_only_its_latest_scores():
    pipeline = Pipeline()
    pipeline.send(asked(query="q"), {"request_id": "r", "scores": {"a": 1e300, "b": 2}})
    pipeline.send(asked("s", query="q"), {"request_id": "s", "scores": {"a": 1e-300, "c": 0}})
    assert grades(pipeline) == [{"a": 1e-300, "c": 0}]


def test_labels_follow_url_identity():
    pipeline = Pipeline(identity="url")
    pipeline.send(request("r", A=["https://www.a.org/", "x"], B=["http://a.org/#top"]))
    pipeline.send(judged(**{"http://A.org/?utm_source=mail": 1}), judged(**{"https://a.org": 3}))
    assert grades(pipeline) == [{"https://www.a.org/": 3}]


def test_a_caller_may_reuse_its_lists():
    pipeline, items = Pipeline(), [1, 2]
    intake = pipeline.engine.partition.intake
    pipeline.engine.learn(intake.admit([Message("r", [Ranking("A", items)])], [0.0]), [0.0])
    items[:] = [3, 4]
    pipeline.send(judged(**{"1": 1}))
    assert grades(pipeline) == [{"1": 1}]


def test_the_window_is_bounded_in_bytes():
    driver = Driver(max_feedback_bytes=1000)
    for number in range(200):
        driver.send(asked(str(number)))
    held = driver.partition.labels.requests.rows()
    assert 800 < sum(len(row.lists) for row in held) <= 1000
    assert held[-1][2] == "199"


def test_waiting_feedback_is_bounded_in_age_and_bytes(monkeypatch):
    monkeypatch.setattr(pending, "MOST_REQUESTS", 2)
    driver = Driver(max_feedback_bytes=16_000)
    driver.send(*(judged(str(number), a=1) for number in range(10)))
    assert len(driver.partition.labels.pending.waiting) == 3
    driver.send(asked("x"), asked("y"))
    assert driver.partition.intake.counts["unmatched_feedback"] == 10


def test_a_checkpoint_holds_only_the_labels_that_changed():
    driver = Driver()
    driver.send(asked(), asked("s"))
    assert len(driver.checkpoint()["window"]) < 50
    driver.send(judged(a=1), judged("s", a=1))
    driver.checkpoint()
    driver.send(judged(a=0))
    assert sum(name.startswith(training_set.EXAMPLE) for name in driver.checkpoint()) == 1


def test_the_sample_keeps_the_newest_and_clicks_push_out_no_judgments(monkeypatch):
    monkeypatch.setattr(training_set, "MOST_EXAMPLES", 2)
    driver = Driver()
    driver.send(asked("judged", judgments={"a": 1}))
    driver.send(*(asked(name, shown=["a"], clicks=["a"]) for name in "xyz"))
    assert [each.request_id for each in driver.outcome()[0]["default"]] == ["judged", "y", "z"]


def test_a_busy_stream_gives_way_to_a_quiet_one():
    driver = Driver(max_feedback_bytes=10_000)
    driver.send(asked(stream="quiet", judgments={"a": 1}))
    driver.send(*(asked(str(number), judgments={"a": 1}) for number in range(50)))
    examples = driver.outcome()[0]
    assert len(examples["quiet"]) == 1
    assert 5000 < sum(each.size for each in examples["default"]) < 10_000


def test_new_streams_push_out_only_one_another():
    driver = Driver(max_streams=3)
    driver.send(*(asked(name, judgments={"a": 1}) for name in "rs"))
    for number in range(20):
        driver.send(asked(stream=f"new {number}", judgments={"a": 1}))
        driver.checkpoint()
    assert driver.outcome()[0].keys() == {"default", "new 18", "new 19"}
    assert sum(name.startswith(training_set.REVISION) for name in driver.store) == 3


@st.composite
def logs(draw):
    records, streams = [], st.sampled_from("st")
    for number in range(draw(st.integers(1, 15))):
        name, stream = str(number), draw(streams)
        if draw(st.booleans()):
            records.append(asked(name, stream=stream))
        else:
            records.append(request(name, "AB", A="abc") | {"stream": stream})
            records.append(request(name, "AB", B="cbd") | {"stream": stream})
        labels = draw(st.dictionaries(st.sampled_from("abcd"), st.integers(0, 2), min_size=1))
        records.append(judged(str(number + draw(st.integers(-6, 6))), draw(streams), **labels))
    return records


@settings(max_examples=20)
@given(logs(), st.integers(1, 20))
def test_batches_and_restarts_change_nothing(records, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(request_buffer, "MOST_REQUESTS", 4)
        patch.setattr(pending, "MOST_REQUESTS", 4)
        steady, shaken = Driver(join_deadline_ms=2000), Driver(join_deadline_ms=2000)
        for record in records:
            steady.send(record)
        for start in range(0, len(records), size):
            shaken.send(*records[start : start + size])
            shaken.restart()
        assert shaken.outcome() == steady.outcome()
