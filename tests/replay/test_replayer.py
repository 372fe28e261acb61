from itertools import islice

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from ulara import Aggregator
from ulara.engine import local
from ulara.engine.local import LocalEngine
from ulara.replay import timeline
from ulara.replay.inputs import Place
from ulara.replay.replayer import Replayer
from ulara.replay.synthetic import hybrid_search
from ulara.replay.timeline import Arrival, as_entries
from ulara.schemas.errors import InputError
from ulara.schemas.messages import Alert, Message, Ranking
from ulara.schemas.settings import Settings

LISTS = [Ranking("A", list("abc")), Ranking("B", list("bad")), Ranking("C", list("edb"))]


def replay(messages, learn_first=False, **settings):
    entries = as_entries(messages, "a test")
    return list(Replayer(Settings(**settings)).fused(entries, learn_first=learn_first))


def part(name, index, **fields):
    return Message(name, [LISTS[index]], expected=["A", "B"], **fields)


@pytest.mark.parametrize("method", ["ulara-robust", "ulara-add", "rrf"])
def test_it_equals_fusing_and_then_learning_one_request_at_a_time(method):
    messages = [each.message for each in islice(hybrid_search(), 12)]
    for number, message in enumerate(messages):
        message.stream = "zzaz"[number % 4]
    aggregator, expected = Aggregator(method=method), []
    for message in messages:
        names = {"stream": message.stream, "request_id": message.request_id}
        expected.append(aggregator.fuse(message.rankings, **names))
        aggregator.learn(message.rankings, **names)
    assert replay(messages, method=method) == expected


def test_learning_first_fuses_with_the_final_weights():
    [early] = replay([Message("1", LISTS)], method="ulara-add", theta=2)
    [late] = replay([Message("1", LISTS)], learn_first=True, method="ulara-add", theta=2)
    assert (early.items, early.weights_version) == (list("baedc"), 0)
    assert (late.items, late.weights_version) == (list("badce"), 1)


@pytest.mark.parametrize("learn_first", [False, True])
def test_settings_that_change_the_lists_apply_in_either_order(learn_first):
    lists = [Ranking("A", ["http://www.a.org/", "x", "y"]), Ranking("B", ["https://a.org"])]
    [fused] = replay([Message("1", lists)], learn_first, identity="url", kappa=2)
    assert len(fused.items) == 2
    assert fused.items[1] == "x"


def test_a_join_closes_by_the_logs_time_or_else_at_the_end():
    timed = [part("1", 0, time=10), Message("2", LISTS, time=11), part("1", 1, time=11)]
    assert [(each.request_id, each.missing) for each in replay(timed)] == [("1", ["B"]), ("2", [])]
    untimed = [part("1", 0), part("3", 0), Message("2", LISTS), part("1", 1)]
    outcomes = [(each.request_id, each.missing) for each in replay(untimed)]
    assert outcomes == [("2", []), ("1", []), ("3", ["B"])]


def test_a_brokers_time_comes_before_the_payloads():
    parts = [part("1", 0, time=10), part("1", 1, time=99)]
    [fused] = Replayer(Settings()).fused(Arrival(each, Place("topic"), 500.0) for each in parts)
    assert fused.missing == []


def test_a_bad_list_is_an_error_unless_someone_listens():
    with pytest.raises(InputError, match="a test: ranker 'A'"):
        replay([Message("1", [Ranking("A")])])


class Recording(LocalEngine):
    """Notes what it is taught, and raises an alert for each request."""

    def __init__(self):
        super().__init__(Settings())
        self.taught = []

    def learn(self, admitted, times, **options):
        super().learn(admitted, times, **options)
        alerts = []
        for group in admitted.groups + admitted.feedback:
            for message, position in zip(group.messages, group.positions, strict=True):
                self.taught.append((message.request_id, message.judgments))
                alerts.append(
                    Alert(group.stream, "A", "x", message.request_id, times[position], {})
                )
        return alerts


def test_feedback_and_qrels_are_learned_in_their_place():
    messages = [
        Message("1", LISTS, "z"),
        Message("1", stream="z", judgments={"a": 1}),
        part("2", 0),
        Message("3", LISTS),
        part("2", 1),
        Message("4", LISTS),
    ]
    replayer = Replayer(Settings(), engine := Recording(), qrels={"2": {"b": 2}})
    known = [len(engine.taught) for _ in replayer.fused(as_entries(messages, "a test"))]
    assert engine.taught == [
        ("1", None),
        ("1", {"a": 1}),
        ("3", None),
        ("2", None),
        ("2", {"b": 2}),
        ("4", None),
    ]
    assert known == [0, 2, 3, 5]


def test_alerts_have_the_logs_time_or_none():
    alerts, messages = [], [Message("1", LISTS, time=7), Message("2", LISTS)]
    list(Replayer(Settings(), Recording(), on_alert=alerts.append).fused(as_entries(messages, "")))
    assert [alert.time for alert in alerts] == [7, None]


def test_a_log_is_read_only_a_chunk_ahead():
    endless = as_entries((each.message for each in hybrid_search()), "a test")
    assert next(Replayer(Settings()).fused(endless)).request_id == "search-0-1"


@st.composite
def logs(draw):
    """Whole and split requests and feedback in two streams, with repeats and late parts."""
    timed, now, messages = draw(st.booleans()), 1.0, []
    for _ in range(draw(st.integers(1, 14))):
        now += draw(st.sampled_from([0, 0.1, 0.6]))
        fields = {"stream": draw(st.sampled_from("st")), "time": now if timed else None}
        kind, name = draw(st.integers(0, 4)), draw(st.sampled_from("123"))
        if kind < 2:
            messages.append(part(f"split-{name}", kind, **fields))
        elif kind < 4:
            lists = [Ranking(r, draw(st.permutations("abcde"))[:3]) for r in "ABC"]
            messages.append(Message(name, lists, **fields))
        else:
            messages.append(Message(name, judgments={"a": 1, "b": 0}, **fields))
    return messages


@examples(max_examples=60)
@given(logs(), st.integers(0, 14), st.sampled_from(["ulara-robust", "ulara-exp", "rrf"]))
def test_a_log_cut_anywhere_and_resumed_gives_the_same_output(messages, cut, method):
    settings = Settings(method=method)
    first = Replayer(settings)
    fused = list(first.fused(as_entries(messages[:cut], ""), close_joins=False))
    second = Replayer(settings, LocalEngine(settings, first.engine.save()))
    fused += second.fused(as_entries(messages[cut:], ""))
    assert fused == replay(messages, method=method)


@examples(max_examples=40)
@given(logs(), st.booleans())
def test_the_size_of_the_chunks_changes_nothing(messages, learn_first):
    expected = replay(messages, learn_first, method="rrf")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timeline, "_CHUNK_BYTES", 1)
        assert replay(messages, learn_first, method="rrf") == expected


@pytest.mark.parametrize("method", ["ulara-robust", "rrf"])
@pytest.mark.parametrize("cut", [9, 10, 14])
def test_an_older_stream_changes_weights_by_strides_however_it_is_driven(monkeypatch, method, cut):
    monkeypatch.setattr(local, "_YOUNG", 5)
    monkeypatch.setattr(local, "_STRIDE", 5)
    monkeypatch.setattr(local, "_LONGEST_STRIDE", 5)
    messages = [each.message for each in islice(hybrid_search(), 17)]
    for message in messages:
        # An alert about the poor ranker would change the weights within a stride.
        message.rankings = [each for each in message.rankings if each.ranker != "popularity"]
    expected = replay(messages, method=method)
    versions = [fused.weights_version for fused in expected]
    assert versions == [0, 1, 2, 3, 4, *[5] * 5, *[10] * 5, 15, 15]

    aggregator = Aggregator(method=method)
    assert expected == [
        aggregator.fuse(each.rankings, request_id=each.request_id, learn=True) for each in messages
    ]
    settings = Settings(method=method)
    first = Replayer(settings)
    fused = list(first.fused(as_entries(messages[:cut], ""), close_joins=False))
    second = Replayer(settings, LocalEngine(settings, first.engine.save()))
    assert fused + list(second.fused(as_entries(messages[cut:], ""))) == expected


@pytest.mark.parametrize("cut", [8, 17, 30])
def test_labels_leave_an_older_stream_its_strides(monkeypatch, cut):
    monkeypatch.setattr(local, "_YOUNG", 5)
    monkeypatch.setattr(local, "_STRIDE", 5)
    monkeypatch.setattr(local, "_LONGEST_STRIDE", 5)
    requests = [each.message for each in islice(hybrid_search(), 40)]
    # A replay acts on an incident only at the end of a stride, so the junk ranker is left out.
    for request in requests:
        request.rankings = [each for each in request.rankings if each.ranker != "popularity"]
    qrels = {requests[n].request_id: {requests[n].rankings[0].items[3]: 1} for n in (6, 12, 22)}
    aggregator, messages, expected = Aggregator(), [], []
    for request in requests:
        expected.append(aggregator.process(request, learn=True))
        messages.append(request)
        if judgments := qrels.get(request.request_id):
            messages.append(Message(request.request_id, judgments=judgments))
            aggregator.submit(messages[-1])
    versions = [fused.weights_version for fused in expected]
    assert versions[5:16] == [5, 5, 8, 8, 8, 11, 11, 11, 15, 15, 17]

    settings = Settings()
    assert list(Replayer(settings, qrels=qrels).fused(as_entries(requests, ""))) == expected
    first = Replayer(settings)
    fused = list(first.fused(as_entries(messages[:cut], ""), close_joins=False))
    second = Replayer(settings, LocalEngine(settings, first.engine.save()))
    assert fused + list(second.fused(as_entries(messages[cut:], ""))) == expected


def test_labels_in_a_row_cost_one_fit_and_act_as_they_would_one_by_one(monkeypatch):
    labels = [Message("1", judgments={item: item == "e"}) for item in "eab"]
    aggregator = Aggregator()
    aggregator.learn(LISTS, request_id="1")
    for each in labels:
        aggregator.submit(each)
    fits, fit = [], local.fit
    monkeypatch.setattr(local, "fit", lambda *given: fits.append(1) or fit(*given))
    fused = replay([Message("1", LISTS), *labels, Message("2", LISTS)])
    assert (fused[1], len(fits)) == (aggregator.fuse(LISTS, request_id="2"), 1)


def test_probes_reach_the_engine_in_their_places_and_are_not_fused(monkeypatch):
    learned, learn = [], LocalEngine.learn

    def noting(engine, admitted, times, **options):
        learned.append((len(admitted.groups), len(admitted.probes)))
        return learn(engine, admitted, times, **options)

    monkeypatch.setattr(LocalEngine, "learn", noting)
    probe = Message("p", LISTS, query="tea", probe=True)
    assert [each.request_id for each in replay([probe, Message("r", LISTS), probe])] == ["r"]
    assert learned == [(0, 1), (1, 0), (0, 1)]
