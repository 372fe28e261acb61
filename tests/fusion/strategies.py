from hypothesis import strategies as st

from ulara import Aggregator, Ranking
from ulara.fusion.method import REGISTRY
from ulara.fusion.methods.comb import NORMALISATIONS

METHODS = [
    *sorted(REGISTRY),
    *("rrf:k=0", "rrf:weights=learned", "combmnz:weights=learned", "combmax:norm=z-score"),
    *("condorcet:candidates=3", "markov:candidates=3,weights=learned"),
    *(f"combsum:norm={norm}" for norm in NORMALISATIONS if norm != "min-max"),
]
"""Every registered method, so that a new one is tested with no more code, and some options."""

RIVALS = {"A": ["a", "x"], "B": ["b", "x"]}


def scores_of(method, lists, **settings):
    fused = Aggregator(method=method, **settings).fuse(lists)
    return dict(zip(fused.items, fused.scores, strict=True))


ids = st.sampled_from([" ", "a", "a\0", "b", "é", "7", "prefix--1", "prefix--2", "x" * 40, "😀"])
scores = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1.0, 2.0])


@st.composite
def rankings(draw, ranker):
    items = draw(st.none() | st.lists(ids, max_size=8))
    if items is None:
        return Ranking(ranker, failed=True)
    own = draw(st.none() | st.lists(scores, min_size=len(items), max_size=len(items)))
    depth = draw(st.sampled_from([None, None, None, 20]))
    return Ranking(ranker, items, own and sorted(own, reverse=True), depth=depth)


requests = st.lists(st.sampled_from("ABCDE"), min_size=1, unique=True).flatmap(
    lambda rankers: st.tuples(*map(rankings, rankers))
)
