import pytest

from tests.fusion.strategies import scores_of
from ulara import Ranking


@pytest.mark.parametrize("norm", ["min-max", "max", "sum", "z-score", "distribution"])
@pytest.mark.parametrize("flat", [[5.0], [0.0, 0.0], [-2.0, -2.0], [1.0 + 1e-9, 1.0]])
def test_equal_scores_keep_their_vote_and_noise_is_not_inflated(norm, flat):
    worths = scores_of(f"combsum:norm={norm}", [Ranking("A", ["a", "b"][: len(flat)], flat)])
    assert min(worths.values()) > 0
    assert max(worths.values()) == pytest.approx(min(worths.values()))


def test_distribution_normalisation_spans_three_deviations():
    worths = scores_of("combsum:norm=distribution", [Ranking("A", ["a", "b"], [3.0, 1.0])])
    assert worths == pytest.approx({"a": 4 / 6, "b": 2 / 6})
