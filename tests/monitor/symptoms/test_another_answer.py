import random

import pytest

from tests.monitor.traffic import Cluster, Search, warmed


@pytest.mark.parametrize(("rankers", "broken"), [("ab", "a"), ("ab", "b"), ("abc", "ab")])
def test_those_that_broke_are_named_and_contained_whatever_their_number(rankers, broken):
    search, cluster = warmed(rankers, topics=40)
    faults = dict.fromkeys(broken, "unrelated")
    alerts = cluster.send(search.requests(200, **faults))
    assert {ranker for _, ranker in alerts} == set(broken)
    assert sorted(cluster.incidents()) == [("degraded", ranker) for ranker in broken]
    assert cluster.alerts[0].evidence["symptom"] == "another-answer"
    assert int(cluster.alerts[-1].request_id) < 240
    assert cluster.left_out(search.requests(20, **faults)).count(list(broken)) >= 15
    assert sorted(cluster.send(search.requests(150))) == [("recovered", r) for r in broken]


def test_a_change_that_keeps_its_agreement_keeps_its_lists_and_becomes_normal():
    search, cluster = warmed("abc", topics=20)
    assert cluster.send(search.requests(100, b="half-missing")) == [("changed", "b")]
    assert cluster.left_out(search.requests(5, b="half-missing")) == [None] * 5
    assert ("degraded", "b") not in cluster.send(search.requests(900, b="half-missing"))
    assert cluster.incidents() == []
    assert cluster.send(search.requests(60, b="unrelated")) == [("degraded", "b")]


def test_the_same_query_in_another_context_is_another_query():
    search, cluster = warmed("abc", topics=20)
    for message in (messages := search.requests(200, b="half-missing")):
        message.context = {"filter": "odd"}
    assert cluster.send(messages) == []


@pytest.mark.parametrize("kept", [0, 0.2, 0.5])
def test_a_query_whose_results_are_mostly_new_each_time_is_no_fault(kept):
    search, cluster, rng = Search("abc", topics=20), Cluster(), random.Random(0)
    for message in (messages := search.requests(1200)):
        names = [f"{i}" if rng.random() < kept**0.5 else f"{rng.random()}" for i in range(300)]
        for ranking in message.rankings:
            ranking.items = [names[item] for item in ranking.items]
    assert cluster.send(messages) == []


def test_one_query_whose_results_keep_changing_is_no_fault():
    search, cluster = warmed("abc", topics=20)
    assert cluster.send(search.requests(300, topic=0, b="random")) == []


def test_a_stream_takes_no_room_for_answers_until_a_query_repeats():
    def held():
        return cluster.parts()[0].monitor.recorders["requests"]._memories

    search, cluster = warmed(topics=0)
    assert "another-answer" not in held()
    search.topics = 1
    cluster.send(search.requests(2, topic=1))
    assert held()["another-answer"]["count"].all()
