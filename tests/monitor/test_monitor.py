import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from tests.monitor.traffic import Cluster, Search, warmed
from ulara import Aggregator
from ulara.engine.local import LocalEngine
from ulara.engine.stream import field_names
from ulara.schemas.settings import Settings


@pytest.mark.parametrize("fault", ["random", "off-topic", "shuffled"])
@pytest.mark.parametrize("broken", "abc")
def test_only_the_broken_one_of_three_is_blamed_though_two_are_twins(broken, fault):
    search, cluster = warmed("abc", twins={"b": "a"})
    promptly = 60 if fault == "shuffled" else 25
    assert cluster.send(search.requests(promptly, **{broken: fault})) == [("degraded", broken)]
    assert cluster.send(search.requests(200, **{broken: fault})) == []
    assert cluster.send(search.requests(200)) == [("recovered", broken)]


def test_evidence_is_plain_numbers():
    search, cluster = warmed()
    cluster.send(search.requests(20, c="off-topic") + search.requests(100))
    degraded, recovered = json.loads(json.dumps(to_builtins(cluster.alerts), allow_nan=False))
    taken = int(degraded["request_id"]) - 200
    assert degraded["time"] == pytest.approx(2 + taken / 100)
    evidence = degraded["evidence"]
    assert evidence["since"] == pytest.approx(degraded["time"] - (evidence["requests"] - 1) / 100)
    assert 5 <= taken <= evidence["out_of_step"] <= evidence["requests"]
    assert evidence["usual_share"] < 0.15
    expected = {"from": "degraded", "answer_rate": 1, "list_length": 20, "latency_ms": 12}
    assert expected.items() <= recovered["evidence"].items()


def test_half_the_pool_breaks_at_once():
    search, cluster = warmed("abcdef")
    alerts = cluster.send(search.requests(100, a="random", c="random", e="off-topic"))
    assert sorted(alerts) == [("degraded", ranker) for ranker in "ace"]


def test_twins_that_go_wrong_together_cannot_vouch_for_each_other():
    search, cluster = warmed("abcde", twins={"b": "a"})
    alerts = cluster.send(search.requests(30, a="off-topic", b="a"))
    assert sorted(r for kind, r in alerts if kind == "degraded") == ["a", "b"]


def test_a_fault_on_some_requests_is_one_incident():
    search, cluster = warmed()
    assert cluster.send(search.requests(2000, share=0.3, b="random")) == [("degraded", "b")]
    assert cluster.send(search.requests(200)) == [("recovered", "b")]


def test_a_long_fault_does_not_become_normal():
    search, cluster = warmed("abc")
    assert cluster.send(search.requests(6000, b="random")) == [("degraded", "b")]
    assert cluster.send(search.requests(60)) == [("recovered", "b")]
    assert cluster.send(search.requests(25, b="random")) == [("degraded", "b")]


@pytest.mark.parametrize("fault", ["random", "off-topic", "empty"])
def test_hard_queries_are_no_fault(fault):
    search, cluster = warmed()
    everybody = dict.fromkeys("abcd", fault)
    assert cluster.send(search.requests(200, **everybody)) == []
    assert cluster.send(search.requests(500, share=0.5, **everybody)) == []


@pytest.mark.parametrize(
    ("fault", "kind", "within"),
    [
        ("random", "degraded", 100),
        ("shuffled", "degraded", 150),
        ("off-topic", "no-overlap", 50),
        ("failed", "silent", 32),
        ("empty", "silent", 320),
        ("a", "near-copy", 60),
    ],
)
def test_a_fault_from_the_first_request(fault, kind, within):
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(within, c=fault)) == [(kind, "c")]
    assert cluster.send(search.requests(300, c=fault)) == []
    assert cluster.send(search.requests(200)) == [("recovered", "c")]
    assert cluster.alerts[-1].evidence["from"] == kind
    assert cluster.send(search.requests(100) + search.requests(25, c="random")) == [
        ("degraded", "c")
    ]


@pytest.mark.parametrize("fault", ["failed", "empty", "absent"])
def test_a_ranker_that_stops_answering(fault):
    search, cluster = warmed()
    assert cluster.send(search.requests(5, d=fault) + search.requests(100)) == []
    assert cluster.send(search.requests(15, d=fault)) == [("silent", "d")]
    assert cluster.send(search.requests(300, d=fault)) == []
    assert cluster.send(search.requests(40)) == [("recovered", "d")]


@pytest.mark.parametrize("fault", ["empty", "absent"])
def test_a_ranker_that_answers_some_requests_is_silent_only_when_it_stops(fault):
    search, cluster = Search(), Cluster()
    assert cluster.send(search.requests(2000, share=0.7, d=fault)) == []
    assert cluster.send(search.requests(200, d=fault)) == [("silent", "d")]


@pytest.mark.parametrize("fault", ["random", "off-topic", "shuffled"])
@pytest.mark.parametrize("broken", "ab")
def test_of_two_rankers_the_pair_is_reported(broken, fault):
    search, cluster = warmed("ab")
    assert cluster.send(search.requests(300, **{broken: fault})) == [("drifted-apart", "a")]
    assert cluster.send(search.requests(200)) == [("recovered", "a")]
    assert [alert.evidence["other"] for alert in cluster.alerts] == ["b", "b"]


@pytest.mark.parametrize(
    ("fault", "kind"), [("random", "drifted-apart"), ("off-topic", "no-overlap")]
)
def test_a_pair_that_never_agreed(fault, kind):
    search, cluster = Search("ab"), Cluster()
    assert cluster.send(search.requests(600, b=fault)) == [(kind, "a")]
    assert cluster.send(search.requests(400)) == [("recovered", "a")]
    assert [alert.evidence["other"] for alert in cluster.alerts] == ["b", "b"]


def test_the_last_two_of_three_are_a_pair():
    search, cluster = warmed("abc")
    assert cluster.send(search.requests(200, a="random")) == [("degraded", "a")]
    assert cluster.send(search.requests(50, a="random", b="random")) == [("drifted-apart", "b")]
    assert sorted(cluster.send(search.requests(200))) == [("recovered", "a"), ("recovered", "b")]


def test_each_copy_is_reported_once_with_its_original():
    search, cluster = warmed("abcde")
    alerts = cluster.send(search.requests(200, d="b", e="b"))
    assert alerts == [("near-copy", "d"), ("near-copy", "e")]
    assert [alert.evidence["other"] for alert in cluster.alerts] == ["b", "b"]


def test_rerankers_of_one_candidate_set_are_not_copies():
    aggregator, items = Aggregator(), list("abcdefghijklmnopqrst")
    lists = {"forth": items, "turned": items[4:] + items[:4]}
    assert not [alert for _ in range(100) for alert in aggregator.learn(lists)]


def story():
    search = Search()
    return (
        search.requests(80, d="absent")
        + search.requests(60, a="random")
        + search.requests(80, c="failed", d="b")
        + search.requests(80)
    )


def outcome(cluster):
    fields = cluster.checkpoint()[0]
    return cluster.alerts, [fields.get(name) for name in field_names("default")]


@settings(max_examples=10, phases=[Phase.generate])
@given(st.integers(2, 300), st.integers(1, 299))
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
