import pytest

from tests.monitor.traffic import Cluster, Search, warmed


@pytest.mark.parametrize(("rankers", "broken"), [("ab", "b"), ("abc", "ab")])
def test_a_cached_list_is_caught_with_no_query_and_no_majority(rankers, broken):
    search, cluster = warmed(rankers)
    alerts = cluster.send(search.requests(20, **dict.fromkeys(broken, "stuck")))
    assert {ranker for _, ranker in alerts} == set(broken)
    assert cluster.incidents() == [("degraded", ranker) for ranker in broken]
    assert cluster.send(search.requests(600, **dict.fromkeys(broken, "stuck"))) == []
    assert cluster.send(search.requests(150)) == [("recovered", ranker) for ranker in broken]


def test_a_ranker_that_is_stuck_from_its_first_request():
    search, cluster = Search("ab"), Cluster()
    assert cluster.send(search.requests(35, b="stuck")) == [("degraded", "b")]
    assert cluster.send(search.requests(300)) == [("recovered", "b")]


def test_a_fallback_list_at_its_usual_rate_is_no_fault():
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(2000, share=0.3, b="stuck")) == []


def test_with_no_query_a_burst_is_not_held_against_the_rankers_that_repeat_themselves():
    search, cluster = warmed("abc")
    assert cluster.send(search.requests(300, topic=0)) == []
    # One ranker's varying order makes the requests look distinct, but no list is apart.
    alerts = cluster.send(search.requests(300, topic=0, c="shuffled"))
    assert {kind for kind, ranker in alerts if ranker != "c"} <= {"changed"}
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(300, topic=0, c="random")) == []
