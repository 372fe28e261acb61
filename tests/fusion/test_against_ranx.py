import random
from unittest import mock

import pytest

from ulara import Aggregator

SHARED = {
    "rrf": ("rrf", None, {}),
    "rrf:k=7": ("rrf", None, {"k": 7}),
    "borda": ("bordafuse", None, {}),
    "isr": ("isr", None, {}),
    "log-isr": ("log_isr", None, {}),
    "rbc": ("rbc", None, {"phi": 0.8}),
    **{
        f"comb{combine}:norm={ours}": (combine, theirs, {})
        for combine in ("sum", "mnz", "max", "anz")
        for ours, theirs in {
            "min-max": "min-max",
            "max": "max",
            "sum": "sum",
            "z-score": "zmuv",
        }.items()
    },
}


def runs(seed):
    rng = random.Random(seed)
    pool = [f"d{number}" for number in range(25)]
    return {
        f"r{ranker}": {item: rng.uniform(1, 30) for item in rng.sample(pool, rng.randint(2, 15))}
        for ranker in range(rng.randint(2, 5))
    }


def ours(method, lists, **settings):
    fused = Aggregator(method=method, **settings).fuse(lists)
    return dict(zip(fused.items, fused.scores, strict=True))


def theirs(lists, method, norm, params):
    # Uncompiled, as compiling ranx would take minutes.
    with mock.patch("numba.config.DISABLE_JIT", True):
        import ranx

        inputs = [ranx.Run({"q": scores}, name=name) for name, scores in lists.items()]
        return dict(ranx.fuse(inputs, norm=norm, method=method, params=params).to_dict()["q"])


@pytest.mark.parametrize("method", SHARED)
def test_scores_agree(method):
    for seed in range(10):
        lists = runs(seed)
        assert ours(method, lists) == pytest.approx(theirs(lists, *SHARED[method]))


@pytest.mark.parametrize(
    ("method", "peer", "norm"), [("combsum", "wsum", "min-max"), ("borda", "w_bordafuse", None)]
)
def test_weighted_scores_agree(method, peer, norm):
    lists = runs(0)
    weights = {ranker: 0.5 + number for number, ranker in enumerate(lists)}
    expected = theirs(lists, peer, norm, {"weights": list(weights.values())})
    assert ours(method, lists, fixed_weights=weights) == pytest.approx(expected)
