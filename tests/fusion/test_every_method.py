"""What must hold whatever the method."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fusion.strategies import METHODS, rankings, requests
from ulara import Aggregator, Ranking
from ulara.fusion.batch import Batch, Requests
from ulara.fusion.fuser import Fuser
from ulara.fusion.method import build
from ulara.fusion.weights import Weights
from ulara.kernels.ranking import MUTED
from ulara.schemas.limits import Limits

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
    combine = max if build(method).combine.take_max else sum
    lists = {r.ranker: list(dict.fromkeys(r.items)) for r in request_ if not r.failed}
    for item, score, parts in zip(fused.items, fused.scores, fused.explanations, strict=True):
        ranks = {name: xs.index(item) + 1 if item in xs else None for name, xs in lists.items()}
        assert {ranker: part.rank for ranker, part in parts.items()} == ranks
        counted = [part.contribution for part in parts.values() if part.rank or combine is sum]
        assert combine(counted) == pytest.approx(score, abs=1e-9)


@quick
@given(history=st.lists(requests, max_size=2), request_=requests, muted=rankings("C"))
def test_a_mute_is_as_if_the_ranker_had_not_answered(method, history, request_, muted):
    others = [each for each in request_ if each.ranker != "C"]
    aggregator = taught(method, [*history, {"A": ["a"]}])
    aggregator.mute("C")
    fused = aggregator.fuse([*others, muted], explain=True)
    for silent in ([*others, Ranking("C", failed=True)], others or {"C": None}):
        alone = aggregator.fuse(silent, explain=True)
        assert (fused.items, fused.scores) == (alone.items, alone.scores)
        assert fused.explanations == alone.explanations


@quick
@given(many=st.lists(requests, min_size=3, max_size=4))
def test_part_of_a_batch_with_a_mute_is_fused_as_its_requests_are_alone(method, many):
    weights = Weights({"A": 0.5, "B": 0.0, "C": MUTED})
    fuser, batch = Fuser(build(method), weights, 5), Batch(Limits())
    alone = [fuser.encoded(batch.one(each), None)[0] for each in many[1:]]
    batch.load(many)
    assert fuser.encoded(Requests(batch, 1, len(many)), None) == alone


def test_a_muted_ranker_is_still_learned_from(method):
    lists = {"A": ["a", "b", "c"], "B": ["b", "a", "d"], "C": ["e", "d", "b", "f"]}
    muting, plain = Aggregator(method=method), Aggregator(method=method)
    muting.mute("C")
    for aggregator in (muting, plain):
        aggregator.fuse(lists, learn=True)
    muting.release("C")
    assert muting.fuse(lists).scores == plain.fuse(lists).scores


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
