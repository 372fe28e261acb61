"""A stream's past, read from the histories of all its partitions."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from ulara.kernels.compiled import Matrices, Matrix
from ulara.monitor.figures import terms, weighted_means
from ulara.monitor.history import COLUMNS, LONGEST_WAIT, POINTS, STEPS, Tier

IDLE_SECONDS = 3 * LONGEST_WAIT
"""A stream had no requests if it gained no point for this long."""


class Timeline(NamedTuple):
    """What the charts draw."""

    times: list[float]
    values: Matrices
    """These are by point, ranker and `COLUMNS`."""
    gaps: list[list[float]]
    """Each gap gives the times of two neighbouring points between which the stream was idle."""

    def until(self, time: float, values: Matrix) -> "Timeline":
        """End with the present values, since the last point may be from early in a burst."""
        if self.times and self.times[-1] > time:
            return self
        kept = bisect_left(self.times, time)
        ended = np.concatenate((self.values[:kept], values[None]))
        return Timeline([*self.times[:kept], time], ended, self.gaps)


class _Point(NamedTuple):
    time: float
    step: int
    requests: int
    """The partition had this many since its point before."""
    values: Matrix


def timeline(histories: Sequence[Sequence[Tier]], rankers: Sequence[str]) -> Timeline:
    """Return the partitions' histories as one.

    Each stretch comes from the finest tier that holds it.
    """
    points = _points(histories, rankers)
    # A history that is only seconds long is drawn in finer steps, or it would be a single dot.
    finest = min(STEPS[0], (points[-1].time - points[0].time) / POINTS or 1) if points else 1
    # Where one partition has only coarse points, the others' finer ones are joined with them.
    ends = {point.step: point.time for point in points}
    points = [p._replace(step=max(s for s in ends if ends[s] >= p.time)) for p in points]
    steps = groupby(points, lambda p: p.time // (finest if p.step == STEPS[0] else p.step))
    joined = [_joined(list(same)) for _, same in steps]
    gaps = [
        [one.time, other.time]
        for one, other in pairwise(joined)
        if other.time - one.time > IDLE_SECONDS
        and other.time // one.step - one.time // one.step > 1
    ]
    values = np.array([point.values for point in joined])
    shape = len(joined), len(rankers), len(COLUMNS)
    return Timeline([point.time for point in joined], values.reshape(shape), gaps)


def weights_at(
    histories: Sequence[Sequence[Tier]], rankers: Sequence[str], time: float
) -> tuple[float, dict[str, float]] | None:
    """The time and the shares of the last point that is not after `time`, if there is one."""
    points = _points(histories, rankers)
    if not (count := bisect_right(points, time, key=lambda point: point.time)):
        return None
    weights = points[count - 1].values[:, -1]
    shares = zip(rankers, (weights / (np.nansum(weights) or 1)).tolist(), strict=True)
    return points[count - 1].time, {ranker: share for ranker, share in shares if share >= 0}


def _joined(points: Sequence[_Point]) -> _Point:
    """Points of one step as one. Each counts by its requests, so an idle partition adds little."""
    total = sum(max(point.requests, 1) * terms(point.values[:, :-1]) for point in points)
    values, last = weighted_means(np.asarray(total)), points[-1]
    if last.step == STEPS[0]:
        values[:, 0] = last.values[:, 0]
    return last._replace(values=values)


def _points(histories: Sequence[Sequence[Tier]], rankers: Sequence[str]) -> list[_Point]:
    points = [point for tiers in histories for point in _of_partition(tiers, rankers)]
    return sorted(points, key=lambda point: point.time)


def _of_partition(tiers: Sequence[Tier], rankers: Sequence[str]) -> Iterator[_Point]:
    """Yield each tier's points, from the finest.

    A coarser one adds only what the finer has lost.
    """
    covered_from = inf
    for tier, step in zip(tiers, STEPS, strict=True):
        values, counts = tier.values(rankers).astype(float), [0, *tier.requests]
        earlier = [index for index, time in enumerate(tier.times) if time < covered_from]
        sound = [earlier[each] for each in _rising([tier.times[index] for index in earlier])]
        for index in sound:
            requests = counts[index + 1] - counts[index] if index else 1
            yield _Point(tier.times[index], step, requests, values[index])
        covered_from = tier.times[sound[0]] if sound else covered_from


def _rising(times: Sequence[float]) -> list[int]:
    """Return the longest series of times that never falls and that ends with the last of them.

    The others were read from a clock that had jumped, and has since been set right.

    >>> _rising([1, 2, 900, 901, 902, 3]), _rising([7, 8, 1, 9])
    ([0, 1, 5], [0, 1, 3])
    """
    ends: list[int] = []
    before: list[int] = []
    for index, time in enumerate(times):
        length = bisect_right(ends, time, key=times.__getitem__)
        before.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    series, index = [], len(times) - 1
    while index >= 0:
        series.append(index)
        index = before[index]
    return series[::-1]
