import random
import tracemalloc

import pytest

from tests.fusion.strategies import scores_of
from ulara import Aggregator

pytestmark = pytest.mark.parametrize("method", ["condorcet", "markov"])


def random_lists(rankers, depth, items):
    rng = random.Random(0)
    return {f"r{n}": list(map(str, rng.sample(range(items), depth))) for n in range(rankers)}


def test_the_best_by_rrf_are_voted_on_and_the_rest_follow_in_its_order(method):
    lists = random_lists(5, 20, 30)
    by_rrf, ours = list(scores_of("rrf", lists)), scores_of(f"{method}:candidates=10", lists)
    assert list(ours)[10:] == by_rrf[10:]
    best = {ranker: [x for x in items if x in by_rrf[:10]] for ranker, items in lists.items()}
    assert dict(list(ours.items())[:10]) == pytest.approx(scores_of(method, best))


def test_a_large_request_needs_no_table_of_all_its_pairs(method):
    lists, aggregator = random_lists(50, 1000, 10**6), Aggregator(method=method)
    tracemalloc.start()
    try:
        assert len(aggregator.fuse(lists, top=100, explain=True).items) == 100
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
