"""Majority votes between items, one pair at a time. Nothing here is shared with the product."""

from math import inf

from hypothesis import strategies as st

lists = st.dictionaries(
    st.sampled_from("ABCDE"), st.lists(st.sampled_from("abcdefgh"), unique=True), min_size=1
)
weights = st.fixed_dictionaries(dict.fromkeys("ABCDE", st.integers(1, 3)))


def items_of(lists):
    return sorted({item for items in lists.values() for item in items})


def beats(x, y, lists, weights):
    margin = 0
    for ranker, items in lists.items():
        ours, theirs = (items.index(item) if item in items else inf for item in (x, y))
        margin += weights[ranker] * ((ours < theirs) - (theirs < ours))
    return margin > 0


def tenths(weights):
    """The same weights as floats, whose sums are rounded."""
    return {ranker: weight / 10 for ranker, weight in weights.items()}
