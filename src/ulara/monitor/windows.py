"""Counting events over the latest requests, and how surely their rate is above or below a bound."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ulara.kernels.compiled import Indexes, Kernel, inlined
from ulara.monitor.events import LONGEST_WINDOW
from ulara.monitor.rows import Columns, Mask
from ulara.monitor.seen import Positions

Numbers = NDArray[np.float32]
_Counts = Annotated[Numbers, types.float32[:, :, :, ::1]]

SIZES = np.geomspace(6, LONGEST_WINDOW, 22).round().astype(np.int32)
"""A strong fault shows in a short window and a faint one in a long window, so all are tried."""
LARGE_RISE, SMALL_RISE = 0.2, 0.08
"""Traffic always shifts, so one rate must rise far to be news. Three at once need rise less."""
FEWEST_IN_PAST = 16
"""A rate from fewer trials is too rough to hold anything against."""
MOSTLY = 0.7
"""This share of some lists is most of them, with room for the luck of a short window."""


class Windows(NamedTuple):
    """Counts by window, ranker and event. A window holds a ranker's latest lists of one scope."""

    hits: Numbers
    trials: Numbers
    past_hits: Numbers
    """The past is what came before the window."""
    past_trials: Numbers
    starts: Positions
    """By window and ranker, the window's first row."""


@inlined
def _add(events: Any, hits: Any, trials: Any) -> None:
    for event in range(len(events)):
        is_measured = events[event] == events[event]
        hits[event] += events[event] if is_measured else np.float32(0)
        trials[event] += np.float32(is_measured)


@Kernel
def _count(
    events: Columns,
    in_window: Mask,
    in_past: Mask,
    sizes: Indexes,
    counts: _Counts,
    running: Columns,
    starts: Positions,
) -> None:
    """Go back in time, adding up `running`, and copy it to `counts` where each window starts."""
    for ranker in range(events.shape[1]):
        sums, lists, window, left = running[ranker], 0, 0, 0
        for row in range(len(events)):
            left += in_window[row, ranker]
        for row in range(len(events) - 1, -1, -1):
            if in_past[row, ranker]:
                _add(events[row, ranker], sums[2], sums[3])
            if in_window[row, ranker] and window < len(sizes):
                _add(events[row, ranker], sums[0], sums[1])
                lists += 1
                # A scope with few lists ends with one window that holds them all.
                if lists == sizes[window] or lists == left:
                    for part in range(4):
                        for event in range(events.shape[2]):
                            counts[part, window, ranker, event] = sums[part, event]
                    starts[window, ranker], window = row, window + 1
        for each in range(len(sizes)):
            for part in range(2, 4):
                for event in range(events.shape[2]):
                    later = counts[part, each, ranker, event]
                    counts[part, each, ranker, event] = sums[part, event] - later


def windows_of(events: Columns, in_window: Mask, in_past: Mask) -> Windows:
    """Count the events of the lists `in_window`, and of those `in_past` before each window."""
    _, rankers, width = events.shape
    counts = np.zeros((4, len(SIZES), rankers, width), np.float32)
    starts = np.zeros((len(SIZES), rankers), np.int32)
    running = np.zeros((rankers, 4, width), np.float32)
    _count.run(events, in_window, in_past, SIZES, counts, running, starts)
    return Windows(counts[0], counts[1], counts[2], counts[3], starts)


def bound_of(hits: Numbers, trials: Numbers, rise: float) -> Numbers:
    """Return the rate above which an event has risen from this past. With no past it is 1."""
    usual = (hits + 1) / (trials + 2)
    # A short past gives only a rough rate, so the rise is at least two standard errors.
    least = np.maximum(rise, 2 * np.sqrt(usual * (1 - usual) / (trials + 2)))
    bound: Numbers = np.minimum(usual + least, (1 + usual) / 2)
    return np.where(trials < FEWEST_IN_PAST, np.float32(1), bound)


def evidence_above(hits: Any, trials: Any, bound: Any) -> Any:
    """Return the logarithm of the binomial likelihood ratio of the rate seen to the bound.

    It is 0 unless the rate is above the bound. Evidence of 7 comes by chance once in e⁷ tries.

    >>> print(evidence_above(np.array([10, 7, 4]), 10, 0.5).round(1))
    [6.9 0.8 0. ]
    """
    hits, trials, bound = np.broadcast_arrays(hits, trials, bound)
    evidence, is_above = np.zeros(hits.shape), hits > trials * bound
    if is_above.any():
        hits, trials, bound = hits[is_above], trials[is_above], bound[is_above]
        misses = np.maximum(trials - hits, 1e-9)
        evidence[is_above] = hits * np.log(hits / (trials * bound)) + misses * np.log(
            misses / (trials * (1 - bound))
        )
    return evidence


def evidence_below(hits: Any, trials: Any, bound: Any) -> Any:
    """Return the same for a rate below the bound."""
    return evidence_above(trials - hits, trials, 1 - bound)
