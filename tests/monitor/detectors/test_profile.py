import pytest

from tests.monitor.traffic import Cluster, Search


@pytest.mark.parametrize(
    ("change", "reason"), [(0.3, "top scores"), ("short", "shorter"), (None, "usable scores")]
)
def test_a_change_of_scores_or_length_is_reported_where_no_query_repeats(change, reason):
    search, cluster = Search("ab"), Cluster()
    assert cluster.send(search.requests(300, a=1.0, b=1.0)) == []
    assert cluster.send(search.requests(25, a=1.0, b=change)) == [("changed", "b")]
    assert reason in cluster.alerts[0].evidence["reason"]
    assert cluster.send(search.requests(800, a=1.0, b=change)) == []
    assert cluster.shares()["b"] > 0.4


def test_scores_that_drift_slowly_are_no_change():
    search, cluster = Search("ab"), Cluster()
    drifting = [search.requests(1, a=1.0, b=1 + step / 4000)[0] for step in range(2000)]
    assert cluster.send(drifting) == []
