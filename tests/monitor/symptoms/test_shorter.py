from tests.monitor.traffic import warmed


def test_shorter_lists_are_reported_and_stay_in():
    search, cluster = warmed("ab")
    assert cluster.send(search.requests(40, b="short")) == [("changed", "b")]
    assert cluster.alerts[0].evidence["symptom"] == "shorter"
    assert cluster.left_out(search.requests(1, b="short")) == [None]
