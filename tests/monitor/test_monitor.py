"""What holds for the monitor as a whole. Each symptom has a file of its own."""

import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from tests.monitor.traffic import Cluster, Search, warmed
from ulara.engine.local import LocalEngine
from ulara.schemas.settings import Settings


def test_an_alert_is_plain_data_with_examples():
    search, cluster = warmed(topics=30)
    healthy = {m.query: m.rankings for m in search.requests(1000)}
    cluster.send(search.requests(30, c="off-topic") + search.requests(100))
    degraded, recovered = json.loads(json.dumps(to_builtins(cluster.alerts), allow_nan=False))
    evidence = degraded["evidence"]
    assert degraded["time"] == pytest.approx(int(degraded["request_id"]) / 100)
    assert 12 < evidence["since"] < degraded["time"]
    assert 3 <= evidence["affected"] <= evidence["requests"] <= 16
    assert (evidence["usual_share"], evidence["together"]) == (0, [])
    assert any(each["before"] for each in evidence["examples"])
    for example in evidence["examples"]:
        tops = {r.ranker: list(map(str, r.items[:5])) for r in healthy[example["query"]]}
        assert example["before"] in (None, own := tops.pop("c"))
        assert example["returned"] == [f"c-{item}" for item in own]
        assert example["peers"] == tops
        assert example["time"] == pytest.approx(int(example["request_id"]) / 100)
    expected = {"from": "degraded", "ended": "mended", "examples": evidence["examples"]}
    assert expected.items() <= recovered["evidence"].items()


@pytest.mark.parametrize(("topics", "fault"), [(0, "stuck"), (30, "random")])
def test_a_long_fault_does_not_become_normal(topics, fault):
    search, cluster = warmed("abc", topics=topics)
    assert cluster.send(search.requests(2500, b=fault)) == [("degraded", "b")]
    assert cluster.send(search.requests(200)) == [("recovered", "b")]
    assert cluster.send(search.requests(40, b=fault)) == [("degraded", "b")]


@pytest.mark.parametrize(
    ("first", "then", "topics"),
    [("stuck", "random", 0), ("stuck", "random", 30), ("empty", "off-topic", 30)],
)
def test_nothing_recovers_while_it_is_broken_in_another_way(first, then, topics):
    search, cluster = warmed(topics=topics)
    alerts = cluster.send(search.requests(100, c=first) + search.requests(400, c=then))
    assert ("degraded", "c") in alerts
    assert {kind for kind, _ in alerts} <= {"degraded", "silent"}
    assert cluster.left_out(search.requests(10, c=then)).count(["c"]) >= 7
    assert cluster.send(search.requests(250)) == [("recovered", "c")] * len(alerts)


@pytest.mark.parametrize("topics", [0, 30])
@pytest.mark.parametrize("fault", [None, "off-topic", "empty"])
def test_a_burst_of_one_query_is_no_fault_whatever_a_ranker_makes_of_it(fault, topics):
    search, cluster = warmed(topics=topics)
    before = cluster.shares()
    assert cluster.send(search.requests(300, topic=999, c=fault)) == []
    mixed = zip(search.requests(150, topic=999, c=fault), search.requests(150), strict=True)
    assert cluster.send([each for pair in mixed for each in pair]) == []
    assert cluster.shares() == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize(("fault", "kind"), [("empty", "silent"), ("stuck", "changed")])
def test_a_fault_in_all_rankers_is_reported_and_leaves_the_weights_as_they_were(fault, kind):
    search, cluster = warmed("abc", topics=60)
    before = cluster.shares()
    alerts = cluster.send(search.requests(100, **dict.fromkeys("abc", fault)))
    assert sorted(alerts) == [(kind, ranker) for ranker in "abc"]
    assert cluster.alerts[-1].evidence["together"] == sorted(set("abc") - {alerts[-1][1]})
    assert cluster.shares() == pytest.approx(before, abs=0.01)
    assert sorted(cluster.send(search.requests(200))) == [("recovered", r) for r in "abc"]


@settings(max_examples=12, phases=[Phase.generate])
@given(
    st.sampled_from([1, 3]),
    st.lists(st.sampled_from([None, "stuck", "random", "upgraded", "failed"]), max_size=4),
)
def test_lists_are_left_out_only_while_their_ranker_is_degraded(partitions, faults):
    search, cluster = warmed("abc", topics=30, partitions=partitions)
    for fault in faults:
        for _ in range(6):
            seen = len(cluster.alerts)
            cluster.send(search.requests(20, b=fault))
            for alert in cluster.alerts[seen:]:
                assert alert.ranker == "b" or "drifted-apart" in (
                    alert.kind,
                    alert.evidence.get("from"),
                )
            shares = cluster.shares()
            assert min(shares["a"], shares["c"]) > 0.25
            is_degraded = ("degraded", "b") in cluster.incidents()
            assert cluster.left_out(search.requests(1, b="off-topic")) == [
                ["b"] if is_degraded else None
            ]


def story():
    search = Search(topics=40)
    return (
        search.requests(120, d="absent")
        + search.requests(60, a="random")
        + search.requests(120, c="failed", d="b")
        + search.requests(240)
    )


def outline(alerts):
    return [(each.kind, each.ranker, each.request_id, each.time) for each in alerts]


def kinds(alerts):
    """When a review is due is not stored, so a restart may move an alert by a few requests."""
    return sorted((each.kind, each.ranker) for each in alerts)


@settings(max_examples=8, phases=[Phase.generate])
@given(st.integers(2, 300), st.integers(1, 419))
def test_batches_change_no_alert_and_a_restart_loses_none(batch_size, restart):
    messages, (steady, batched, restarted) = story(), (Cluster(seconds_apart=1) for _ in range(3))
    opened = [("degraded", "a"), ("silent", "c"), ("near-copy", "d"), ("changed", "d")]
    ended = [("recovered", ranker) for _, ranker in opened]
    assert sorted(steady.send(messages, batch_size=1)) == sorted(opened + ended)
    batched.send(messages, batch_size)
    assert outline(batched.alerts) == outline(steady.alerts)
    restarted.send(messages[:restart])
    restarted.checkpoint()
    restarted.crash()
    restarted.send(messages[restart:])
    assert kinds(restarted.alerts) == kinds(steady.alerts)


def test_the_local_engine_alerts_as_one_partition_does_across_a_restart():
    messages, cluster, engine, alerts = (
        story(),
        Cluster(seconds_apart=1),
        LocalEngine(Settings()),
        [],
    )
    cluster.send(messages)
    for part in messages[:130], messages[130:]:
        times = [float(message.request_id) for message in part]
        alerts += engine.learn(engine.partition.intake.admit(part, times), times)
        engine = LocalEngine(Settings(), engine.save())
    assert kinds(alerts) == kinds(cluster.alerts) != []


def test_a_ranker_that_agrees_again_but_gives_other_answers_has_changed_and_not_recovered():
    search, cluster = warmed("abc", topics=40)
    assert cluster.send(search.requests(100, c="unrelated"))[-1] == ("degraded", "c")
    assert cluster.send(search.requests(200, c="upgraded")) == [("changed", "c")]
    assert cluster.left_out(search.requests(1, c="unrelated")) == [None]
    assert cluster.send(search.requests(200)) == [("recovered", "c")]
