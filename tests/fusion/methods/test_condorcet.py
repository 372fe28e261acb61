from hypothesis import given

from tests.fusion.methods import duels
from tests.fusion.strategies import scores_of
from ulara import Aggregator


@given(duels.lists, duels.weights)
def test_scores_are_wins_less_losses(lists, weights):
    items = duels.items_of(lists)
    expected = {
        x: sum(duels.beats(x, y, lists, weights) - duels.beats(y, x, lists, weights) for y in items)
        for x in items
    }
    assert scores_of("condorcet", lists, fixed_weights=duels.tenths(weights)) == expected


def test_a_duel_is_credited_to_the_rankers_that_decided_it():
    lists = {"A": ["a", "b"], "B": ["a", "b"], "C": ["b", "a"]}
    fused = Aggregator(method="condorcet", fixed_weights={"A": 3}).fuse(lists, explain=True)
    parts = [[round(part.contribution, 9) for part in x.values()] for x in fused.explanations]
    assert (fused.items, parts) == (["a", "b"], [[0.75, 0.25, 0], [-0.75, -0.25, 0]])
