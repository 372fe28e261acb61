import pytest

from tests.monitor.traffic import Cluster, Search, warmed


@pytest.mark.parametrize(("fault", "within"), [("failed", 15), ("empty", 15), ("absent", 150)])
def test_a_ranker_that_stops_answering(fault, within):
    search, cluster = warmed()
    assert cluster.send(search.requests(5, d=fault) + search.requests(100)) == []
    assert cluster.send(search.requests(within, d=fault)) == [("silent", "d")]
    assert cluster.send(search.requests(300, d=fault)) == []
    assert cluster.send(search.requests(40)) == [("recovered", "d")]


@pytest.mark.parametrize(("fault", "within"), [("failed", 32), ("empty", 100)])
def test_a_ranker_that_never_answered(fault, within):
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(within, c=fault)) == [("silent", "c")]
    assert cluster.send(search.requests(300, c=fault)) == []
    assert cluster.send(search.requests(80)) == [("recovered", "c")]


@pytest.mark.parametrize("fault", ["failed", "empty", "absent"])
def test_a_ranker_that_answers_some_requests_is_silent_only_when_it_stops(fault):
    search, cluster = Search(), Cluster()
    assert cluster.send(search.requests(1500, share=0.6, d=fault)) == []
    assert cluster.send(search.requests(200, d=fault)) == [("silent", "d")]


def test_users_who_deselect_a_ranker_are_no_incident():
    search, cluster = warmed()
    for visit in 20, 60, 100, 30:
        assert cluster.send(search.requests(visit, d="absent") + search.requests(100)) == []


@pytest.mark.parametrize("age", [100, 700, 1100, 1500])
def test_a_ranker_that_leaves_is_missed_as_soon_in_an_old_stream_as_in_a_young_one(age):
    search, cluster = Search("abc"), Cluster()
    cluster.send(search.requests(age))
    assert cluster.send(search.requests(80, c="absent")) == [("silent", "c")]
