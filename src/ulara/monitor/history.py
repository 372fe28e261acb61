"""Each ranker's weight and figures over time, on one partition.

The finest tier takes a point every few seconds, and whenever the weights in force jump. A point of
a coarser tier is the mean of the finer points of one step, so a short fault still leaves a dip.
It also keeps the last of their weights, which is what a rollback needs.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ulara.kernels.compiled import Matrix
from ulara.monitor.figures import FIGURES, terms, weighted_means
from ulara.state.format import section

COLUMNS = ("weight", *FIGURES)
LAST_WEIGHT = "last_weight"
STORED_COLUMNS = (*COLUMNS, LAST_WEIGHT)
STEPS = (5, 120, 3600)
"""These are the seconds between the points of each tier."""
POINTS = 72
LONGEST_WAIT = 60
"""A stream that has any requests gains a point within about this many seconds."""
_FEW_REQUESTS = 8
_VISIBLE_CHANGE = 0.002
_STORED = np.dtype("<f2")
_LARGEST = float(np.finfo(_STORED).max)


def _name_the_columns(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had five fixed columns, and each of its points was of a single moment."""
    columns = ["weight", "agreement", "answer_rate", "list_length", "latency_ms", LAST_WEIGHT]
    values = np.frombuffer(old["packed"], _STORED).reshape(-1, 5)
    return old | {"columns": columns, "packed": np.hstack((values, values[:, :1])).tobytes()}


@section("history", _name_the_columns)
class Tier(Struct):
    """The latest points at one spacing, in the order in which they were taken.

    It names its rankers and columns, so either may come and go without a migration.
    """

    rankers: list[str] = []
    columns: list[str] = []
    times: list[float] = []
    requests: list[int] = []
    """This is the partition's count at each point."""
    packed: bytes = b""

    def values(self, rankers: Sequence[str]) -> NDArray[np.float16]:
        """By point, ranker and stored column, with NaN for what the tier does not hold."""
        shape = len(self.times), len(self.rankers), len(self.columns)
        values = np.frombuffer(self.packed, _STORED).reshape(shape)
        if rankers == self.rankers and tuple(self.columns) == STORED_COLUMNS:
            return values
        padded = np.pad(values, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)
        by_ranker = padded[:, _places(rankers, self.rankers)]
        return by_ranker[:, :, _places(STORED_COLUMNS, self.columns)]

    def add(
        self, time: float, requests: int, rankers: Sequence[str], values: Matrix, kept: slice
    ) -> None:
        """Append a point to those that are kept. Rankers that have left lose their past too."""
        past = self.values(rankers)[kept]
        self.packed = past.tobytes() + values.clip(-_LARGEST, _LARGEST).astype(_STORED).tobytes()
        self.rankers, self.columns = list(rankers), list(STORED_COLUMNS)
        self.times, self.requests = [*self.times[kept], time], [*self.requests[kept], requests]

    def in_last_step(self, step: int) -> int:
        """Return how many of the latest points fall in the same step as the very latest."""
        run = takewhile(lambda time: time // step == self.times[-1] // step, reversed(self.times))
        return len(list(run))


def _places(wanted: Sequence[str], held: Sequence[str]) -> NDArray[np.intp]:
    place_of = {name: place for place, name in enumerate(held)}
    return np.array([place_of.get(name, -1) for name in wanted], np.intp)


class History:
    """A stream's tiers on one partition. An idle stream gains no points."""

    def __init__(self, tiers: Sequence[Tier] = ()) -> None:
        self.tiers = tiers or [Tier() for _ in STEPS]
        self.changed = set() if tiers else set(range(len(STEPS)))
        self.causes: object = None, None, None
        """What last made the weights jump. Its owner compares it, and it is not stored."""

    def first_due(self, times: Sequence[float], requests: int) -> int | None:
        """Return the position of the first of these requests after which a point is due."""
        finest = self.tiers[0]
        count = finest.requests[-1] if finest.times else 0
        # Weights move most while a stream is young, so a point is due whenever its count doubles.
        doubling = max(_FEW_REQUESTS, 1 << count.bit_length()) - requests - 1
        by_count = max(doubling, 0) if doubling < len(times) else None
        if not finest.times:
            return by_count
        # The clock has been set back if it is before `early`.
        early, due = finest.times[-1] - STEPS[0], (finest.times[-1] // STEPS[0] + 1) * STEPS[0]
        if early <= min(times) and max(times) < due:
            return by_count
        # A point costs as much as dozens of requests, so a slow stream takes fewer.
        enough, overdue = count + _FEW_REQUESTS - requests - 1, due + LONGEST_WAIT
        for position, time in enumerate(times[:by_count]):
            if not early <= time < (due if position >= enough else overdue):
                return position
        return by_count

    def differs(self, rankers: Sequence[str], weights: Sequence[float]) -> bool:
        """Whether these weights are visibly other than those of the latest point."""
        if not (finest := self.tiers[0]).times:
            return True
        return not (abs(finest.values(rankers)[-1, :, -1] - weights) < _VISIBLE_CHANGE).all()

    def add(self, time: float, requests: int, rankers: Sequence[str], values: Matrix) -> None:
        """Take a point. `values` is by ranker and by `COLUMNS`."""
        for level in range(1, len(STEPS)):
            finer, step = self.tiers[level - 1], STEPS[level]
            if not finer.times or finer.times[-1] // step == time // step:
                break
            points = finer.values(rankers)[-finer.in_last_step(step) :].astype(float)
            means = weighted_means(terms(points).sum(1))
            means[:, -1] = points[-1, :, -1]
            self._append(level, finer.times[-1], finer.requests[-1], rankers, means)
        self._append(0, time, requests, rankers, np.column_stack((values, values[:, 0])))

    def _append(
        self, level: int, time: float, requests: int, rankers: Sequence[str], values: Matrix
    ) -> None:
        tier = self.tiers[level]
        # A point stays until the next tier has taken it into a mean.
        unused = tier.in_last_step(STEPS[level + 1]) if level + 1 < len(STEPS) else 0
        kept = slice(-max(POINTS - 1, unused), -1 if self._is_crowded(tier, time) else None)
        tier.add(time, requests, rankers, values, kept)
        self.changed.add(level)

    @staticmethod
    def _is_crowded(tier: Tier, time: float) -> bool:
        """Whether a new point should replace the last, which bounds the points in a second."""
        if len(tier.times) < 2 or tier.requests[-1].bit_length() > tier.requests[-2].bit_length():
            return False
        return tier.times[-2] <= time and tier.times[-2] // 1 == time // 1
