"""What holds for the monitor as a whole. Each detector has a file of its own."""

import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from tests.monitor.traffic import Cluster, Search, warmed
from ulara.engine.local import LocalEngine
from ulara.engine.stream import field_names
from ulara.schemas.settings import Settings


def test_an_alert_is_plain_data_with_examples():
    search, cluster = warmed(topics=30)
    healthy = {m.query: m.rankings for m in search.requests(1000)}
    cluster.send(search.requests(30, c="off-topic") + search.requests(100))
    degraded, recovered = json.loads(json.dumps(to_builtins(cluster.alerts), allow_nan=False))
    evidence = degraded["evidence"]
    assert degraded["time"] == pytest.approx(int(degraded["request_id"]) / 100)
    assert 12 < evidence["since"] < degraded["time"]
    assert 5 <= evidence["changed"] == evidence["requests"] <= 8
    assert (evidence["usual_share"], evidence["together"]) == (0, [])
    assert sum(each["before"] is not None for each in evidence["examples"]) >= 2
    for example in evidence["examples"]:
        tops = {r.ranker: list(map(str, r.items[:5])) for r in healthy[example["query"]]}
        assert example["before"] in (None, own := tops.pop("c"))
        assert example["returned"] == [f"c-{item}" for item in own]
        assert example["peers"] == tops
    expected = {"from": "degraded", "answer_rate": 1, "list_length": 20, "latency_ms": 12}
    assert expected.items() <= recovered["evidence"].items()


@pytest.mark.parametrize("topics", [0, 30])
def test_a_long_fault_does_not_become_normal(topics):
    search, cluster = warmed("abc", topics=topics)
    assert cluster.send(search.requests(2500, b="random")) == [("degraded", "b")]
    assert cluster.send(search.requests(80)) == [("recovered", "b")]
    assert cluster.send(search.requests(40, b="random")) == [("degraded", "b")]


@pytest.mark.parametrize("topics", [0, 30])
@pytest.mark.parametrize(("first", "then"), [("stuck", "random"), ("empty", "off-topic")])
def test_nothing_recovers_while_it_is_broken_in_another_way(first, then, topics):
    search, cluster = warmed(topics=topics)
    alerts = cluster.send(search.requests(100, c=first) + search.requests(400, c=then))
    assert ("degraded", "c") in alerts
    assert {kind for kind, _ in alerts} <= {"degraded", "silent"}
    assert cluster.shares()["c"] == 0
    assert cluster.send(search.requests(150)) == [("recovered", "c")] * len(alerts)


@pytest.mark.parametrize("topics", [0, 30])
@pytest.mark.parametrize("fault", [None, "off-topic", "empty"])
def test_a_burst_of_one_query_is_no_fault_whatever_a_ranker_makes_of_it(fault, topics):
    search, cluster = warmed(topics=topics)
    before = cluster.shares()
    assert cluster.send(search.requests(300, topic=999, c=fault)) == []
    mixed = zip(search.requests(150, topic=999, c=fault), search.requests(150), strict=True)
    assert cluster.send([each for pair in mixed for each in pair]) == []
    assert cluster.shares() == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize(
    ("fault", "kind"), [("empty", "silent"), ("stuck", "degraded"), ("upgraded", "changed")]
)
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
def test_a_ranker_has_no_weight_exactly_while_it_is_degraded_or_silent(partitions, faults):
    search, cluster = warmed("abc", topics=30, partitions=partitions)
    held = set()
    for fault in faults:
        for _ in range(6):
            seen = len(cluster.alerts)
            cluster.send(search.requests(20, b=fault))
            for alert in cluster.alerts[seen:]:
                assert alert.ranker == "b"
                held = (held | {alert.kind}) - {alert.evidence.get("from")}
            shares = cluster.shares()
            assert min(shares["a"], shares["c"]) > 0.25
            assert (shares["b"] == 0) == ("degraded" in held) or "silent" in held


def story():
    search = Search(topics=40)
    return (
        search.requests(120, d="absent")
        + search.requests(60, a="random")
        + search.requests(120, c="failed", d="b")
        + search.requests(120)
    )


def outcome(cluster):
    fields = cluster.checkpoint()[0]
    return cluster.alerts, [fields.get(name) for name in field_names("default")]


@settings(max_examples=10, phases=[Phase.generate])
@given(st.integers(2, 300), st.integers(1, 419))
def test_nothing_depends_on_batches_or_restarts(batch_size, restart):
    messages, steady, disturbed = story(), Cluster(seconds_apart=1), Cluster(seconds_apart=1)
    assert len(steady.send(messages, batch_size=1)) == 6
    disturbed.send(messages[:restart], batch_size)
    disturbed.checkpoint()
    disturbed.crash()
    disturbed.send(messages[restart:], batch_size)
    assert outcome(disturbed) == outcome(steady)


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
    assert alerts == cluster.alerts != []
