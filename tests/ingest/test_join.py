import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.drive import Pipeline, request
from ulara.ingest.join import MESSAGES_WITHOUT_CLOCK


def part(request_id="r", **lists):
    return request(request_id, "ABC", **lists)


def test_parts_fuse_as_the_whole_request_would_once_all_have_answered_or_failed():
    pipeline = Pipeline()
    assert pipeline.send(part(B="ba"), part(C=None)) == []
    assert pipeline.send(part(A="ac")) == Pipeline().send(request(A="ac", B="ba", C=None))


def test_the_deadline_closes_a_join_and_names_who_is_missing():
    pipeline = Pipeline()
    pipeline.send(part(B="ba"), at=10.0)
    assert pipeline.wait(10.49) == []
    [fused] = pipeline.wait(10.5)
    assert (fused["items"], fused["missing"]) == (["b", "a"], ["A", "C"])


def test_late_and_repeated_parts_are_counted_and_never_learned():
    pipeline = Pipeline()
    pipeline.send(part(A="ab"), part(A="ab"), at=0.0)
    assert len(pipeline.send(part(B="ba"), part(A="ab"), at=1.0)) == 1
    assert pipeline.wait(99) == []
    assert pipeline.counts == {
        "requests": 1,
        "joins_timed_out": 1,
        "late_parts": 1,
        "repeated_parts": 2,
    }
    assert pipeline.engine.weights()["default"]["queries"] == 1


def test_a_retry_replaces_a_failure_while_the_join_is_open():
    [fused] = Pipeline().send(part(A=None), part(A="a"), part(A=None), part(B="b", C="b"))
    assert (fused["items"], fused["missing"]) == (["b", "a"], [])


def test_another_answer_under_a_used_name_starts_another_request():
    pipeline = Pipeline()
    fused = pipeline.send(part(A="a"), part(A="x"), part(B="y", C="z"), part(A="n", B="n", C="n"))
    assert [sorted(each["items"]) for each in fused] == [["a"], ["x", "y", "z"], ["n"]]
    assert pipeline.counts["reused_names"] == 2


def test_streams_do_not_share_joins():
    pipeline = Pipeline()
    assert pipeline.send(part(A="a", B="a"), part(C="a") | {"stream": "other"}) == []


def test_any_part_may_carry_the_requests_options():
    [fused] = Pipeline().send(part(A="ab"), part(B="ab", C="ab") | {"top": 1, "explain": True})
    assert (fused["items"], len(fused["explanations"])) == (["a"], 1)


@pytest.mark.parametrize("store_queries", [True, False])
def test_an_open_join_is_stored_with_its_query_only_if_that_is_allowed(store_queries):
    pipeline = Pipeline(store_queries=store_queries)
    pipeline.send(part(A="ab") | {"query": "a private matter"})
    stored = b"".join(filter(None, pipeline.engine.partition.changes().values()))
    assert (b"a private matter" in stored) == store_queries


def test_a_bad_part_costs_only_itself():
    pipeline = Pipeline()
    [fused] = pipeline.send(part(A="ab"), part(B=[None]), part(C=[None, "b"]))
    assert (fused["items"], fused["missing"], pipeline.causes) == (["b", "a"], ["B"], [])
    assert (pipeline.counts["dropped_lists"], pipeline.counts["dropped_items"]) == (1, 1)


def test_a_part_that_would_pass_the_ranker_limit_is_refused_alone():
    pipeline = Pipeline(max_rankers=3)
    assert len(pipeline.send(part(A="a"), request("r", "AD", D="a"), part(B="a", C="a"))) == 1
    assert "max_rankers" in pipeline.causes[0]


def test_the_oldest_joins_close_early_when_memory_is_short():
    pipeline = Pipeline(max_pending_bytes=10_000)
    fused = pipeline.send(*(part(str(number), A="a") for number in range(100)))
    assert 90 <= len(fused) < 100
    fused += pipeline.wait(None)
    assert [each["request_id"] for each in fused] == [str(number) for number in range(100)]


def test_without_times_a_join_waits_for_a_number_of_messages():
    pipeline = Pipeline()
    others = [request(str(number), A="a") for number in range(MESSAGES_WITHOUT_CLOCK + 1)]
    assert len(pipeline.send(part(A="a"), *others[:-1], at=None)) == MESSAGES_WITHOUT_CLOCK
    assert pipeline.send(others[-1], at=None)[0]["request_id"] == "r"


def test_a_time_from_the_future_does_not_hold_up_later_joins():
    pipeline = Pipeline()
    pipeline.send(part("future", A="a"), part("now", A="a"), at=[1e9, 5.0])
    assert len(pipeline.wait(6.5)) == 2


events = st.lists(
    st.tuples(
        st.sampled_from(["r1", "r2", "r3"]),
        st.sampled_from("ABC"),
        st.sampled_from([None, "ab", "ba"]),
        st.sampled_from([0, 0.1, 0.45]),
    ),
    max_size=25,
)


@given(events)
def test_a_backlog_joins_as_it_would_have_live_through_any_restarts(events):
    records = [part(request_id, **{ranker: items}) for request_id, ranker, items, _ in events]
    times = [sum(event[3] for event in events[: i + 1]) for i in range(len(events))]
    backlog, live, seen = Pipeline(), Pipeline(), []
    for record, time in zip(records, times, strict=True):
        seen += live.wait(time) + live.send(record, at=time)
        live.restart()
    seen += live.wait(None)
    expected = backlog.send(*records, at=times) + backlog.wait(None)

    assert [each | {"weights_version": 0} for each in seen] == [
        each | {"weights_version": 0} for each in expected
    ]
    assert live.counts == backlog.counts
    assert live.engine.weights("ulara-add") == backlog.engine.weights("ulara-add")


@given(st.lists(st.none() | st.sampled_from([20, 110, 5000]), min_size=1, max_size=8))
def test_each_join_closes_at_its_own_deadline_whichever_part_gives_it(deadlines):
    pipeline, due = Pipeline(), {}
    for number, deadline_ms in enumerate(deadlines):
        parts = [part(f"r{number}", A="a"), part(f"r{number}", B="b")]
        parts[number % 2]["deadline_ms"] = deadline_ms
        pipeline.send(*parts, at=10 + number / 1000)
        due[f"r{number}"] = 10 + (number + (deadline_ms or 500)) / 1000
    for name in sorted(due, key=due.get):
        assert pipeline.wait(due[name] - 1e-4) == []
        assert [each["request_id"] for each in pipeline.wait(due[name] + 1e-4)] == [name]
