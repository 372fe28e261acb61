import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ulara.experiments.verdict import ERROR, Tally, result, verdict
from ulara.schemas.controls import Experiment

EXPERIMENT = Experiment("ours", "theirs", 1.0, 7, 0.0)


def test_looking_after_every_toss_of_a_fair_coin_stays_within_the_error():
    """The chance is worked out exactly, over all sequences of 600 tosses."""
    undecided = np.ones(1)
    for tosses in range(1, 601):
        undecided = np.convolve(undecided, [0.5, 0.5])
        undecided *= [verdict(wins, tosses - wins) == "undecided" for wins in range(tosses + 1)]
    assert ERROR / 3 < 1 - undecided.sum() < ERROR


@given(st.integers(0, 10**6), st.integers(0, 10**6))
def test_the_interval_holds_the_rate_and_agrees_with_the_verdict(wins, losses):
    found = result(EXPERIMENT, [Tally(7, wins, losses)], running=True)
    low, high = found.interval
    assert 0 <= low <= (0.5 if found.win_rate is None else found.win_rate) <= high <= 1
    assert found.verdict == ("better" if low > 0.5 else "worse" if high < 0.5 else "undecided")


def test_partitions_add_up_and_an_earlier_experiment_is_left_out():
    found = result(
        EXPERIMENT, [Tally(7, 50, 20, 1), Tally(6, 0, 900), Tally(7, 70, 40, 2)], running=True
    )
    assert (found.wins, found.losses, found.ties, found.verdict) == (120, 60, 3, "better")
    assert found.win_rate == pytest.approx(2 / 3)
    assert found.sentences()[0] == "ours is better than theirs."
