from tests.monitor.traffic import Cluster, Search


def test_a_ranker_that_searches_a_sliver_of_the_index_is_named_with_ids_alone():
    search, cluster = Search("ab"), Cluster()

    def requests(count):
        for message in (messages := search.requests(count)):
            for ranking in message.rankings:
                ranking.items = [f"{int(message.request_id) % 40}-{item}" for item in ranking.items]
        return messages

    assert cluster.send(requests(300)) == []
    for message in (narrowed := requests(100)):
        message.rankings[1].items = [f"0-{item}" for item in search.rng.permutation(60)[:20]]
    assert cluster.send(narrowed) == [("degraded", "b")]
    assert cluster.alerts[0].evidence["symptom"] == "less-variety"
