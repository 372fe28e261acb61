import pytest

from tests.monitor.traffic import Cluster, Search, warmed


@pytest.mark.parametrize(
    ("rankers", "fault"), [("ab", "reversed"), ("abc", "reversed"), ("abc", "shuffled")]
)
def test_the_right_items_in_the_wrong_order_keep_their_weight_and_count_alike(rankers, fault):
    search, cluster = warmed(rankers)
    assert cluster.send(search.requests(200, b=fault)) == [("degraded", "b")]
    assert cluster.alerts[0].evidence["symptom"] == "lost-order"
    assert cluster.left_out(search.requests(1, b=fault)) == [None]
    assert cluster.shares()["b"] == pytest.approx(cluster.shares()["a"], rel=0.05)
    [message] = search.requests(1, b=fault)
    page = cluster.page(message)
    message.rankings[1].items.reverse()
    assert cluster.page(message) == pytest.approx(page)
    assert cluster.send(search.requests(200)) == [("recovered", "b")]


def test_a_ranker_gains_no_weight_by_losing_its_order():
    search, cluster = Search(twins={"b": "a"}), Cluster()
    cluster.send(search.requests(600))
    before = cluster.shares()["b"]
    assert ("degraded", "b") in cluster.send(search.requests(200, b="reversed"))
    assert cluster.shares()["b"] < 1.05 * before < 0.24


def test_the_alert_says_that_a_method_which_scores_whole_pools_keeps_the_order():
    search, cluster = warmed("abc", method="condorcet:weights=learned")
    assert cluster.send(search.requests(200, b="reversed")) == [("degraded", "b")]
    [incident] = cluster.planner.incidents["default"].open
    assert "cannot ignore one list's order" in cluster.planner.action("default", incident)
