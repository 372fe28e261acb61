import pytest

from tests.monitor.traffic import Cluster, Search, warmed


def test_each_copy_is_reported_once_with_its_original():
    search, cluster = warmed("abcde")
    assert cluster.send(search.requests(200, d="b", e="b")) == [("near-copy", r) for r in "de"]
    assert [alert.evidence["other"] for alert in cluster.alerts] == ["b", "b"]
    assert sorted(cluster.send(search.requests(200))) == [("recovered", r) for r in "de"]


def test_rerankers_of_one_candidate_set_are_not_copies():
    search, cluster = warmed("ab")
    for message in (messages := search.requests(200, b="a")):
        items = message.rankings[1].items
        message.rankings[1].items = [items[place ^ 2] for place in range(len(items))]
    assert cluster.send(messages) == []


def test_a_ranker_with_a_corpus_of_its_own_is_reported_and_keeps_its_weight():
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(600, c="off-topic")) == [("no-overlap", "c")]
    assert cluster.shares()["c"] > 0.25


@pytest.mark.parametrize("rankers", ["ab", "abc", "abcdefgh"])
def test_among_a_few_rankers_agreement_alone_names_both_sides_and_leaves_nothing_out(rankers):
    search, cluster = warmed(rankers)
    alerts = cluster.send(search.requests(300, b="unrelated"))
    assert [kind for kind, _ in alerts] == ["drifted-apart"] * 2
    assert ("drifted-apart", "b") in alerts
    assert cluster.left_out(search.requests(10, b="unrelated")) == [None] * 10


def test_among_many_rankers_one_that_shares_nothing_is_degraded():
    search, cluster = Search("abcdefghij"), Cluster()
    assert ("degraded", "c") in cluster.send(search.requests(100, c="off-topic"))
    assert cluster.left_out(search.requests(1, c="off-topic")) == [["c"]]


def test_hard_queries_at_their_usual_rate_blame_nobody():
    search, cluster = Search(), Cluster()
    assert cluster.send(search.requests(1000, share=0.5, **dict.fromkeys("abcd", "random"))) == []
