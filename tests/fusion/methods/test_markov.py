import pytest
from hypothesis import given, settings

from tests.fusion.methods import duels
from tests.fusion.strategies import scores_of
from ulara import Aggregator


def walk(lists, weights, jump):
    items = duels.items_of(lists)
    move = {
        (here, there): there if duels.beats(there, here, lists, weights) else here
        for here in items
        for there in items
    }
    time = {item: 1 / len(items) for item in items}
    for _ in range(150):
        before, time = time, {item: jump / len(items) for item in items}
        for (here, _picked), end in move.items():
            time[end] += (1 - jump) * before[here] / len(items)
    return time


@settings(max_examples=50)
@given(duels.lists, duels.weights)
@pytest.mark.parametrize(("method", "jump"), [("markov", 0.15), ("markov:jump=0.5", 0.5)])
def test_scores_are_where_a_long_walk_spends_its_time(method, jump, lists, weights):
    scores = scores_of(method, lists, fixed_weights=duels.tenths(weights))
    assert scores == pytest.approx(walk(lists, weights, jump))


def test_the_rankers_that_preferred_an_item_get_the_credit():
    lists = {"A": ["a", "b"], "B": ["a", "b"], "C": ["b", "a"]}
    parts = Aggregator(method="markov").fuse(lists, explain=True).explanations[0]
    assert parts["A"].contribution == parts["B"].contribution > parts["C"].contribution > 0
