"""What a list is worth to the default method, and how sure of itself it is."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings

from tests.fusion.strategies import requests
from ulara import Aggregator, Ranking


def taught(lists, **options):
    aggregator = Aggregator(**options)
    aggregator.learn(lists)
    return aggregator


def worths(ranking):
    return Aggregator().fuse([ranking]).scores


def test_worth_of_a_short_list_by_hand():
    # The ranks give 1 and 12/13. Two items move 1/104 of the way to min-max, which is 1 and 0.
    assert worths(Ranking("A", ["a", "b"])) == pytest.approx([1, 103 / 104 * 12 / 13])


def test_worth_has_the_same_range_with_scores_and_without():
    items = list(map(str, range(50)))
    plain, scored = worths(Ranking("A", items)), worths(Ranking("A", items, [*range(50, 0, -1)]))
    assert (plain[0], plain[-1]) == (scored[0], scored[-1]) == (1, pytest.approx(30 / 79 * 0.755))
    assert sum(plain) == pytest.approx(sum(scored), rel=0.05)
    assert worths(Ranking("A", items, [7.0] * 50)) == plain


def test_a_first_result_beats_the_fifth_of_a_ranker_with_a_little_more_weight():
    first, *_, fifth = worths(Ranking("A", list("abcdefghij")))[:5]
    assert 0.85 * first > fifth


def test_a_gap_in_the_scores_shows_in_the_worths():
    found = worths(Ranking("A", list("abcdef"), [9.0, 8.9, 8.8, 2.0, 1.9, 1.8]))
    assert np.argmax([above - below for above, below in pairwise(found)]) == 2


def test_a_trifling_difference_in_scores_does_not_beat_agreement():
    lists = [Ranking("A", ["x", "b"], [1.0, 0.999999]), Ranking("B", ["y", "b"])]
    assert Aggregator().fuse(lists).items[0] == "b"


def test_tied_ranks_have_the_same_worth():
    _, second, third, _ = worths(Ranking("A", list("abcd"), ranks=[1, 2, 2, 4]))
    assert second == third


def mixed(scale):
    """A sends scores, multiplied by `scale`, and B none. They share no item."""
    return [
        Ranking("A", [f"a{n}" for n in range(20)], [scale * (20.0 - n) for n in range(20)]),
        Ranking("B", [f"b{n}" for n in range(20)]),
    ]


@pytest.mark.parametrize(("scale", "counted"), [(1, 1), (1.2, 1.2), (1e9, 1.5), (1e-9, 1 / 1.5)])
def test_a_list_counts_by_its_spread_against_its_rankers_usual_one(scale, counted):
    fused = taught(mixed(1)).fuse(mixed(scale))
    scores = dict(zip(fused.items, fused.scores, strict=True))
    assert scores["a0"] / scores["b0"] == pytest.approx(counted ** (19 / 70))


def test_the_unit_of_a_rankers_scores_does_not_matter():
    one, other = (taught(mixed(unit)).fuse(mixed(1.2 * unit)) for unit in (1, 1e6))
    assert one.scores == pytest.approx(other.scores)


def test_other_methods_take_the_learned_weights_without_the_spread():
    aggregator = taught(mixed(1), method="rrf:weights=learned")
    assert aggregator.fuse(mixed(2)).scores == aggregator.fuse(mixed(1)).scores


@settings(max_examples=100)
@given(lists=requests)
def test_scores_stay_within_0_and_1(lists):
    assert all(0 <= score <= 1 + 1e-12 for score in taught(lists).fuse(lists).scores)
