from tests.monitor.traffic import warmed


def test_each_copy_is_reported_once_with_its_original():
    search, cluster = warmed("abcde")
    alerts = cluster.send(search.requests(200, d="b", e="b"))
    assert alerts == [("near-copy", "d"), ("near-copy", "e")]
    assert [alert.evidence["other"] for alert in cluster.alerts] == ["b", "b"]
    assert cluster.send(search.requests(100)) == [("recovered", "d"), ("recovered", "e")]


def test_rerankers_of_one_candidate_set_are_not_copies():
    search, cluster = warmed("ab")
    messages = search.requests(200, b="a")
    for message in messages:
        items = message.rankings[1].items
        message.rankings[1].items = [items[place ^ 2] for place in range(len(items))]
    assert cluster.send(messages) == []
