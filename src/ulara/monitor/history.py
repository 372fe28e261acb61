"""Each ranker's weight and figures over time: finely for minutes, coarsely for days."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ulara.kernels.compiled import Matrix
from ulara.monitor.figures import FIGURES, terms, weighted_means

COLUMNS = ("weight", *FIGURES)
STEPS = (5, 120, 3600)
"""Seconds between the points of each tier."""
POINTS = 72
_STORED = np.dtype("<f2")
_LARGEST = float(np.finfo(_STORED).max)
_FEW_REQUESTS, _LONGEST_WAIT = 8, 60


class Tier(Struct):
    """The latest points at one spacing. It is stored apart, and only when it gains a point."""

    rankers: list[str] = []
    times: list[float] = []
    requests: list[int] = []
    """The partition's count at each point."""
    packed: bytes = b""

    @property
    def values(self) -> NDArray[np.float16]:
        """By point, ranker and column."""
        shape = len(self.times), len(self.rankers), len(COLUMNS)
        return np.frombuffer(self.packed, _STORED).reshape(shape)

    def add(self, time: float, requests: int, rankers: Sequence[str], values: Matrix) -> None:
        """Append a point. Rankers that the stream no longer has are dropped from the past too."""
        past = self.values[1 - POINTS :]
        if rankers != self.rankers:
            places = {ranker: place for place, ranker in enumerate(self.rankers)}
            unknown = np.full((len(past), 1, len(COLUMNS)), np.nan, _STORED)
            past = np.hstack((past, unknown))[:, [places.get(ranker, -1) for ranker in rankers]]
            self.rankers = list(rankers)
        self.packed = past.tobytes() + np.minimum(values, _LARGEST).astype(_STORED).tobytes()
        self.times = [*self.times[1 - POINTS :], time]
        self.requests = [*self.requests[1 - POINTS :], requests]


class History:
    """A stream's tiers on one partition. Points are taken at requests, so an idle one adds none."""

    def __init__(self, tiers: Sequence[Tier] = ()) -> None:
        self.tiers = tiers or [Tier() for _ in STEPS]
        self.changed = set() if tiers else set(range(len(STEPS)))

    def first_due(self, times: Sequence[float], requests: int) -> int | None:
        """The position of the first of these requests after which a point is due."""
        finest = self.tiers[0]
        if not finest.times:
            first = max(_FEW_REQUESTS - requests - 1, 0)
            return first if first < len(times) else None
        due = _next_step(finest.times[-1], STEPS[0])
        if max(times) < due:
            return None
        # A point costs as much as dozens of requests, so a slow stream takes fewer.
        enough, overdue = finest.requests[-1] + _FEW_REQUESTS - requests - 1, due + _LONGEST_WAIT
        dues = (at for at, time in enumerate(times) if time >= (due if at >= enough else overdue))
        return next(dues, None)

    def add(self, time: float, requests: int, rankers: Sequence[str], values: Matrix) -> None:
        """Give a point to each tier that is due one. `values` is by ranker and column."""
        for level, (tier, step) in enumerate(zip(self.tiers, STEPS, strict=True)):
            if not tier.times or time >= _next_step(tier.times[-1], step):
                tier.add(time, requests, rankers, values)
                self.changed.add(level)


def _next_step(time: float, step: int) -> float:
    return (time // step + 1) * step


def combined(
    histories: Sequence[Sequence[Tier]], rankers: Sequence[str]
) -> tuple[list[float], NDArray[np.float64]]:
    """The partitions' histories as one: times, and values by point, ranker and column.

    Each stretch of time comes from the finest tier that reaches it. Partitions count by their
    requests, so that one which is nearly idle does not bring in stale weights.
    """
    place_of = {ranker: place for place, ranker in enumerate(rankers)}
    size, points, covered = (2, len(rankers), len(COLUMNS)), [], np.inf
    for level, step in enumerate(STEPS):
        tiers = [tiers[level] for tiers in histories if tiers[level].times]
        # A tier is whole only from where its busiest partition's points begin.
        start = max((tier.times[0] for tier in tiers if len(tier.times) == POINTS), default=0)
        sums: dict[float, NDArray[np.float64]] = {}
        latest: dict[float, float] = {}
        for tier in tiers:
            known = [at for at, ranker in enumerate(tier.rankers) if ranker in place_of]
            places = [place_of[tier.rankers[at]] for at in known]
            values = tier.values[:, known].astype(np.float64)
            shares = np.diff(tier.requests, prepend=tier.requests[0] - 1)
            for time, share, term in zip(
                tier.times, shares, terms(values).swapaxes(0, 1), strict=True
            ):
                if start // step <= (bucket := time // step) and time < covered:
                    sums.setdefault(bucket, np.zeros(size))[:, places] += share * term
                    latest[bucket] = max(time, latest.get(bucket, time))
        points += [(latest[bucket], total) for bucket, total in sums.items()]
        covered = min(latest) * step if latest else covered
    points.sort(key=lambda point: point[0])
    totals = np.array([total for _, total in points]).reshape(len(points), *size)
    return [time for time, _ in points], weighted_means(totals.swapaxes(0, 1))
