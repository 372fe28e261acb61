import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ulara.monitor.history import COLUMNS, POINTS, History, Tier
from ulara.monitor.timeline import timeline, weights_at
from ulara.state.format import deserialise, serialise

RANKERS = ["a", "b"]


def point(share):
    values = np.full((2, len(COLUMNS)), np.nan)
    values[:, 0] = share, 1 - share
    return values


def test_a_tier_of_version_1_keeps_its_figures_and_goes_on():
    figures = np.array([[[0.25, 0.5, 1, 20, 12], [0.75, 0.125, 0.5, 10, np.nan]]], "<f2")
    old = {"rankers": RANKERS, "times": [100.0], "requests": [8], "packed": figures.tobytes()}
    history = History([deserialise(serialise(old), Tier, "the tier") for _ in range(3)])
    history.add(200, 20, RANKERS, point(0.5))
    past = timeline([history.tiers], RANKERS)
    assert past.times == [100, 200]
    names = ("weight", "agreement", "answer_rate", "list_length", "latency_ms")
    np.testing.assert_array_equal(past.values[0][:, list(map(COLUMNS.index, names))], figures[0])
    assert weights_at([history.tiers], RANKERS, 150) == (100, {"a": 0.25, "b": 0.75})


@given(st.lists(st.sampled_from([0, 0.3, 5, 130, 4000, 10**6, -7, -(10**5)]), max_size=300))
def test_whatever_the_clock_does_times_rise_and_end_with_the_latest(steps):
    history, time = History(), 10**8
    for number, step in enumerate([0, *steps]):
        time += step
        history.add(time, 1000 + number, RANKERS, point(number / 400))
    past = timeline([history.tiers], RANKERS)
    assert past.times == sorted(past.times)
    assert past.times[-1] == time
    assert weights_at([history.tiers], RANKERS, time)[1]["a"] == pytest.approx(
        len(steps) / 400, abs=0.001
    )


def test_a_storm_of_changes_takes_bounded_room():
    history = History()
    for number in range(3000):
        history.add(number / 20, 1000, RANKERS, point(number % 2))
        assert len(history.tiers[0].times) < 4 * POINTS
