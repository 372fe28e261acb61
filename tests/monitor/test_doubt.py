"""While rankers disagree and nothing shows which is wrong, the rankings stay close to RRF's."""

import pytest

from tests.monitor.traffic import Cluster, Search
from ulara import Aggregator
from ulara.monitor.incidents import Incident, Record

DEEP = {
    "a": [(f"item-{n}", 1 / (1 + n)) for n in range(100)],
    "b": [(f"item-{n}", 100.0 - n) for n in range(100)],
    "c": [(f"junk-{n}", 1 / (1 + n)) for n in range(100)],
}


def learned(healthy, faults, **settings):
    aggregator, search = Aggregator(**settings), Search("abc")
    for message in search.requests(healthy) + search.requests(300, **faults):
        aggregator.learn(message.rankings)
    return aggregator


def is_as_rrf(aggregator):
    """Whether the scores are RRF's, but for their scale."""
    ours, rrf = aggregator.fuse(DEEP), Aggregator(method="rrf").fuse(DEEP)
    scaled = [score * rrf.scores[0] / ours.scores[0] for score in ours.scores]
    return scaled == pytest.approx(rrf.scores, rel=0.01)


@pytest.mark.parametrize(
    ("healthy", "faults", "kind"),
    [(0, {"c": "off-topic"}, "no-overlap"), (200, {"c": "unrelated"}, "drifted-apart")],
)
@pytest.mark.parametrize("on_degraded", ["protect", "alert"])
def test_deep_lists_are_fused_as_rrf_does(healthy, faults, kind, on_degraded):
    aggregator = learned(healthy, faults, on_degraded=on_degraded)
    assert aggregator.health()["rankers"]["c"]["status"] == kind
    assert is_as_rrf(aggregator) == (on_degraded == "protect")


@pytest.mark.parametrize("absent", ["", "defghi"])
def test_in_a_drift_among_three_rankers_the_weights_are_equal(absent):
    aggregator, search = Aggregator(), Search("abc" + absent, twins={"b": "a"})
    gone = dict.fromkeys(absent, "absent")
    messages = search.requests(40) + search.requests(300, **gone)
    for message in messages + search.requests(200, a="unrelated", b="unrelated", **gone):
        aggregator.learn(message.rankings)
    weights = aggregator.weights()
    assert [weights[ranker] for ranker in "abc"] == pytest.approx([1 / 3] * 3)


def test_copies_still_share_a_vote_beside_a_ranker_with_a_corpus_of_its_own():
    aggregator = Aggregator()
    for message in Search("abcd").requests(200, b="a", d="off-topic"):
        aggregator.learn(message.rankings)
    assert aggregator.health()["rankers"]["d"]["status"] == "no-overlap"
    assert aggregator.weights()["b"] < 0.7 * aggregator.weights()["c"]


def test_a_doubted_ranker_has_the_mean_weight_whatever_it_had():
    cluster = Cluster()
    cluster.send(Search(twins={"b": "a"}).requests(200))
    assert cluster.shares()["b"] < 0.23
    cluster.planner.set_incidents("default", Record([Incident("no-overlap", "b", 0, 0, {})]))
    assert cluster.shares()["b"] == pytest.approx(0.25)


def test_a_later_page_follows_the_doubt_at_once():
    aggregator, search = Aggregator(), Search("abc")
    for message in search.requests(200):
        aggregator.learn(message.rankings)
    aggregator.fuse(DEEP, query="tea", top=10)
    for message in search.requests(100, c="unrelated"):
        aggregator.learn(message.rankings)
    second = aggregator.fuse(DEEP, query="tea", top=10, offset=10)
    assert second.scores == aggregator.fuse(DEEP, top=20).scores[10:]


def test_a_mute_ends_the_doubt():
    aggregator, trusting = (
        learned(0, {"c": "off-topic"}, on_degraded=each) for each in ("protect", "alert")
    )
    assert aggregator.fuse(DEEP).scores != trusting.fuse(DEEP).scores
    aggregator.mute("c")
    trusting.mute("c")
    assert aggregator.fuse(DEEP).scores == trusting.fuse(DEEP).scores
