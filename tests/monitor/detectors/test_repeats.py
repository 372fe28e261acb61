import random

import pytest

from tests.monitor.traffic import Cluster, Search, warmed
from ulara.monitor.detectors.repeats import _is_at_chance


@pytest.mark.parametrize("fault", ["unrelated", "stuck", "lagging", "reversed", "shuffled"])
@pytest.mark.parametrize(("rankers", "broken"), [("ab", "a"), ("ab", "b"), ("abc", "ab")])
def test_those_that_broke_are_named_and_contained_whatever_their_number(rankers, broken, fault):
    search, cluster = warmed(rankers, twins={"b": "a"} if broken == "ab" else None, topics=20)
    before, faults = cluster.shares(), dict.fromkeys(broken, fault)
    # A shuffle takes longer, since it must be told from a new model's order.
    within = 60 if fault == "shuffled" else 30
    assert {ranker for _, ranker in cluster.send(search.requests(within, **faults))} == set(broken)
    first = cluster.alerts[0]
    assert {first.ranker, *first.evidence["together"]} == set(broken)
    cluster.send(search.requests(200, **faults))
    assert cluster.shares() == {ranker: float(ranker not in broken) for ranker in rankers}
    assert sorted(cluster.send(search.requests(100))) == [("recovered", r) for r in broken]
    assert cluster.shares() == pytest.approx(before, abs=0.02)
    assert {alert.ranker for alert in cluster.alerts} == set(broken)


@pytest.mark.parametrize("change", ["upgraded", "half-missing"])
def test_a_change_that_keeps_its_agreement_keeps_its_weight_and_becomes_normal(change):
    search, cluster = warmed("abc", topics=20)
    before = cluster.shares()
    assert cluster.send(search.requests(60, b=change)) == [("changed", "b")]
    assert cluster.shares() == before
    assert cluster.send(search.requests(900, b=change)) == []
    assert cluster.shares() == pytest.approx(before, abs=0.06)
    assert cluster.partitions[0].learner.streams["default"].monitor.notes.conditions.open == {}
    assert cluster.send(search.requests(30, b="unrelated")) == [("degraded", "b")]


def test_a_few_lists_with_little_in_common_do_not_prove_a_shuffle():
    assert _is_at_chance(order=-0.3, cosine=1.2, count=5, is_degraded=False) is None
    assert _is_at_chance(order=0, cosine=8, count=24, is_degraded=False) is True
    assert _is_at_chance(order=4, cosine=8, count=24, is_degraded=False) is False


def test_a_change_that_is_undone_recovers():
    search, cluster = warmed("abc", topics=20)
    alerts = cluster.send(search.requests(100, b="upgraded") + search.requests(100))
    assert alerts == [("changed", "b"), ("recovered", "b")]


def test_a_ranker_that_never_repeats_itself_is_held_to_its_own_standard():
    search, cluster = Search("abc", topics=20), Cluster()
    assert cluster.send(search.requests(1500, share=0.5, b="upgraded")) == []


@pytest.mark.parametrize("kept", [0, 0.05, 0.2, 0.3, 0.5])
def test_a_query_whose_results_are_mostly_new_each_time_is_no_fault(kept):
    search, cluster, rng = Search("abc", topics=20), Cluster(), random.Random(0)
    for message in (messages := search.requests(3000)):
        names = [f"{i}" if rng.random() < kept**0.5 else f"{rng.random()}" for i in range(300)]
        for ranking in message.rankings:
            ranking.items = [names[item] for item in ranking.items]
    assert cluster.send(messages) == []


def test_one_query_whose_results_keep_changing_is_no_fault():
    search, cluster = warmed("abc", topics=20)
    assert cluster.send(search.requests(300, topic=0, b="random")) == []


def test_a_stream_whose_queries_never_repeat_remembers_no_lists():
    search, cluster = Search(topics=1), Cluster()
    cluster.send([search.requests(1, topic=topic)[0] for topic in range(300)])
    assert len(cluster.checkpoint()[0]["remembered-lists:default"]) < 100
