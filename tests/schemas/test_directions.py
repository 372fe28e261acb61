"""A `min_score` must not take distances for scores, or it would keep only the worst items."""

import numpy as np
import pytest

from tests.engine.drive import Pipeline
from ulara import Aggregator, InvalidMessageError, Ranking


def kept(aggregator, *values, **options):
    hits = [{"id": str(value), "distance": value} for value in values]
    return aggregator.fuse([Ranking("A", hits, min_score=0.5, **options)]).items


@pytest.mark.parametrize(("earlier", "near", "far"), [((0.2, 0.7), 0.1, 0.9), ((9, 2), 0.9, 0.1)])
def test_a_single_hit_runs_the_way_of_its_ranker_s_earlier_lists(earlier, near, far):
    kept(aggregator := Aggregator(), *earlier)
    assert (kept(aggregator, near), kept(aggregator, far, far)) == ([str(near)], [])


def test_without_earlier_lists_it_is_refused_and_the_ways_out_work():
    with pytest.raises(InvalidMessageError, match="does not tell scores from distances"):
        kept(Aggregator(), 0.1)
    assert kept(Aggregator(), 0.1, fields={"distance": "distance"}) == ["0.1"]
    assert kept(Aggregator(), 0.1, fields={"score": "distance"}) == []
    assert kept(Aggregator(), 0.1, lower_is_better=True) == ["0.1"]


def test_two_arrays_with_a_single_hit_are_no_different():
    def floored(*distances):
        arrays = np.array([distances]), np.arange(len(distances))[None]
        return aggregator.fuse([Ranking("A", arrays, min_score=0.5)]).items

    aggregator = Aggregator()
    with pytest.raises(InvalidMessageError, match="does not tell"):
        floored(0.1)
    assert floored(0.2, 0.9) == floored(0.1) == ["0"]


def test_in_a_message_it_costs_that_list():
    unclear = {"ranker": "A", "items": [{"id": "far", "distance": 0.9}], "min_score": 0.5}
    rankings = [unclear, {"ranker": "B", "items": ["b"]}]
    [fused] = Pipeline().send({"request_id": "r", "rankings": rankings})
    assert (fused["items"], fused["missing"]) == (["b"], ["A"])


def test_pairs_that_keep_rising_are_refused():
    pairs = [(f"d{place}", place / 10) for place in range(10)]
    with pytest.raises(InvalidMessageError, match="lower_is_better=True"):
        Aggregator().fuse([Ranking("A", pairs, min_score=0.15)])
    floored = Ranking("A", pairs, lower_is_better=True, min_score=0.15)
    assert Aggregator().fuse([floored]).items == ["d0", "d1"]
