from hypothesis import strategies as st

from ulara import Ranking
from ulara.fusion.methods.by_score import NORMALISATIONS

METHODS = [
    *("ulara-robust", "ulara-add", "ulara-exp", "combmnz-rank"),
    *("rrf", "rrf:k=0", "rrf:weights=learned", "borda", "isr", "log-isr", "rbc"),
    *("combmnz:weights=learned", "combmax:norm=z-score", "combanz"),
    *(f"combsum:norm={norm}" for norm in NORMALISATIONS),
]

ids = st.sampled_from(["", "a", "a\0", "b", "é", "7", "prefix--1", "prefix--2", "x" * 40, "😀"])
scores = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1.0, 2.0])


@st.composite
def rankings(draw, ranker):
    items = draw(st.none() | st.lists(ids, max_size=8))
    if items is None:
        return Ranking(ranker, failed=True)
    own = draw(st.none() | st.lists(scores, min_size=len(items), max_size=len(items)))
    return Ranking(ranker, items, own and sorted(own, reverse=True))


requests = st.lists(st.sampled_from("ABCDE"), min_size=1, unique=True).flatmap(
    lambda rankers: st.tuples(*map(rankings, rankers))
)
