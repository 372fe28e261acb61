"""What must hold whatever the method."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fusion.strategies import METHODS, requests
from ulara import Aggregator

pytestmark = pytest.mark.parametrize("method", METHODS)
quick = settings(max_examples=25)


def taught(method, history):
    aggregator = Aggregator(method=method)
    for request in history:
        aggregator.learn(request)
    return aggregator


@quick
@given(history=st.lists(requests, max_size=2), request_=requests, top=st.integers(1, 5))
def test_output_is_complete_finite_and_ordered(method, history, request_, top):
    aggregator = taught(method, history)
    fused = aggregator.fuse(request_)

    assert sorted(fused.items) == sorted({item for r in request_ for item in r.items or ()})
    assert all(map(math.isfinite, fused.scores))
    keys = [(score, item.encode()) for item, score in zip(fused.items, fused.scores, strict=True)]
    assert keys == sorted(keys, reverse=True)
    assert fused.missing == sorted(r.ranker for r in request_ if r.failed)
    # So a longer page begins with the shorter one.
    assert aggregator.fuse(request_, top=top).items == fused.items[:top]


@quick
@given(history=st.lists(requests, min_size=1, max_size=3))
def test_the_order_of_the_rankers_changes_no_bit(method, history):
    one, other = taught(method, history), taught(method, [each[::-1] for each in history])
    assert one.fuse(history[0]) == other.fuse(history[0][::-1])


@quick
@given(history=st.lists(requests, max_size=2), request_=requests)
def test_explanations_account_for_the_score(method, history, request_):
    fused = taught(method, history).fuse(request_, explain=True, top=4)
    combine = max if method.startswith("combmax") else sum
    lists = {r.ranker: list(dict.fromkeys(r.items)) for r in request_ if not r.failed}
    for item, score, parts in zip(fused.items, fused.scores, fused.explanations, strict=True):
        ranks = {name: xs.index(item) + 1 if item in xs else None for name, xs in lists.items()}
        assert {ranker: part.rank for ranker, part in parts.items()} == ranks
        counted = [part.contribution for part in parts.values() if part.rank or combine is sum]
        assert combine(counted) == pytest.approx(score, abs=1e-9)


def test_fusing_learns_nothing(method):
    lists = {"A": ["a", "b", "c"], "B": ["b", "a", "d"], "C": ["e", "d", "b"]}
    aggregator = taught(method, [lists])
    before = aggregator.fuse(lists)
    aggregator.fuse({"A": ["c", "a"], "new": ["q"]})
    assert aggregator.fuse(lists) == before


def test_the_same_places_from_other_rankers_tie_exactly(method):
    rotations = {"A": ["a", "b", "c"], "B": ["b", "c", "a"], "C": ["c", "a", "b"]}
    fused = Aggregator(method=method).fuse(rotations)
    assert fused.items == ["c", "b", "a"]
    assert len(set(fused.scores)) == 1
