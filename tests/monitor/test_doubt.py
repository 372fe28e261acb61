"""While rankers disagree and nothing shows which is wrong, the rankings stay close to RRF's."""

import pytest

from tests.monitor.traffic import Search
from ulara import Aggregator

DEEP = {
    "a": [(f"item-{n}", 1 / (1 + n)) for n in range(100)],
    "b": [(f"item-{n}", 100.0 - n) for n in range(100)],
    "c": [(f"junk-{n}", 1 / (1 + n)) for n in range(100)],
}


def learned(healthy, faults, **settings):
    aggregator, search = Aggregator(**settings), Search("abc", twins={"b": "a"})
    for message in search.requests(healthy) + search.requests(300, **faults):
        aggregator.learn(message.rankings)
    return aggregator


def is_as_rrf(aggregator):
    """Whether the scores are RRF's, but for their scale."""
    ours, rrf = aggregator.fuse(DEEP), Aggregator(method="rrf").fuse(DEEP)
    scaled = [score * rrf.scores[0] / ours.scores[0] for score in ours.scores]
    return ours.items[:50] == rrf.items[:50] and scaled == pytest.approx(rrf.scores)


@pytest.mark.parametrize(
    ("healthy", "faults", "kind"),
    [(0, {"c": "off-topic"}, "no-overlap"), (200, {"c": "unrelated"}, "drifted-apart")],
)
@pytest.mark.parametrize("on_degraded", ["protect", "alert"])
def test_deep_lists_are_fused_as_rrf_does(healthy, faults, kind, on_degraded):
    aggregator = learned(healthy, faults, on_degraded=on_degraded)
    assert aggregator.health()["rankers"]["c"]["status"] == kind
    assert is_as_rrf(aggregator) == (on_degraded == "protect")


def test_rankers_that_broke_together_do_not_outweigh_the_healthy_one():
    aggregator = learned(200, {"a": "unrelated", "b": "unrelated"})
    assert aggregator.weights() == pytest.approx(dict.fromkeys("abc", 1 / 3))


def test_a_mute_ends_the_doubt():
    aggregator, trusting = (
        learned(0, {"c": "off-topic"}, on_degraded=each) for each in ("protect", "alert")
    )
    assert aggregator.fuse(DEEP).scores != trusting.fuse(DEEP).scores
    aggregator.mute("c")
    trusting.mute("c")
    assert aggregator.fuse(DEEP).scores == trusting.fuse(DEEP).scores
