import pytest

from tests.monitor.traffic import Cluster, Search


@pytest.mark.parametrize(
    ("fault", "kinds", "within"),
    [
        ("random", ["degraded"], 100),
        ("shuffled", ["degraded"], 100),
        ("reversed", ["degraded"], 30),
        ("off-topic", ["degraded", "no-overlap"], 25),
    ],
)
def test_a_ranker_that_is_broken_from_its_first_request(fault, kinds, within):
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(within, c=fault)) == [(kind, "c") for kind in kinds]
    assert cluster.send(search.requests(600, c=fault)) == []
    assert cluster.shares()["c"] == 0
    assert cluster.send(search.requests(100)) == [("recovered", "c")] * len(kinds)
    later = search.requests(100) + search.requests(40, c="random")
    assert cluster.send(later) == [("degraded", "c")]


def test_an_engine_with_its_own_index_is_no_junk():
    search, cluster = Search("abc", twins={"b": "a"}), Cluster()
    assert cluster.send(search.requests(1000, share=0.7, c="off-topic")) == []
    assert cluster.shares()["c"] > 0.2


def test_near_copies_set_no_standard_for_rankers_that_overlap_little():
    search, cluster = Search("abcde"), Cluster()
    messages = search.requests(300, share=0.95, c="off-topic", d="off-topic", e="off-topic")
    for message in messages:
        message.rankings[0].items = message.rankings[1].items = [
            f"{message.request_id}-{place}" for place in range(20)
        ]
    assert {ranker for _, ranker in cluster.send(messages)} == {"a", "b"}


def test_a_few_queries_prove_nothing_however_often_they_come():
    search, cluster = Search("abc", topics=10), Cluster()
    assert cluster.send(search.requests(1000, c="off-topic")) == []


@pytest.mark.parametrize(
    ("fault", "kind"), [("random", "drifted-apart"), ("off-topic", "no-overlap")]
)
def test_a_pair_that_never_agreed(fault, kind):
    search, cluster = Search("ab"), Cluster()
    assert cluster.send(search.requests(600, b=fault)) == [(kind, "a")]
    assert cluster.shares() == {"a": 0.5, "b": 0.5}
    assert cluster.send(search.requests(400)) == [("recovered", "a")]
    assert [alert.evidence["other"] for alert in cluster.alerts] == ["b", "b"]
