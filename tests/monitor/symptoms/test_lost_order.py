import pytest

from tests.monitor.traffic import warmed


@pytest.mark.parametrize(
    ("rankers", "fault"), [("ab", "reversed"), ("abc", "reversed"), ("abc", "shuffled")]
)
def test_the_right_items_in_the_wrong_order_count_for_less(rankers, fault):
    search, cluster = warmed(rankers)
    assert cluster.send(search.requests(200, b=fault)) == [("degraded", "b")]
    assert cluster.alerts[0].evidence["symptom"] == "lost-order"
    assert cluster.left_out(search.requests(1, b=fault)) == [None]
    assert 0.2 < cluster.shares()["b"] / cluster.shares()["a"] < 0.4
    assert cluster.send(search.requests(200)) == [("recovered", "b")]
