import pytest

from tests.monitor.traffic import Cluster, Search


@pytest.mark.parametrize(("is_apart", "kind"), [(False, "changed"), (True, "degraded")])
def test_lower_scores_are_a_fault_only_in_lists_that_are_apart(is_apart, kind):
    search, cluster = Search("ab"), Cluster()
    assert cluster.send(search.requests(300, a=1.0, b=1.0)) == []
    for message in (messages := search.requests(60, a=1.0, b=0.3)):
        if is_apart:
            message.rankings[1].items = search.rng.permutation(300)[:20].tolist()
    assert cluster.send(messages) == [(kind, "b")]
    assert cluster.alerts[0].evidence["symptom"] == "lower-scores"


def test_scores_that_drift_slowly_are_no_change():
    search, cluster = Search("ab"), Cluster()
    drifting = [search.requests(1, a=1.0, b=1 - step / 40_000)[0] for step in range(2000)]
    assert cluster.send(drifting) == []
