import pytest

from tests.monitor.traffic import warmed


@pytest.mark.parametrize(("rankers", "broken"), [("ab", "b"), ("abc", "ab")])
def test_answers_that_are_one_request_late_are_caught_with_no_query(rankers, broken):
    search, cluster = warmed(rankers)
    alerts = cluster.send(search.requests(300, **dict.fromkeys(broken, "lagging")))
    assert sorted(alerts) == [("degraded", ranker) for ranker in broken]
    assert int(cluster.alerts[-1].request_id) < 230
    assert sorted(cluster.send(search.requests(100))) == [("recovered", r) for r in broken]
