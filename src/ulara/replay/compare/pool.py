"""What one stream's rankers did, over a whole log."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ulara.fusion import agreement
from ulara.fusion.batch import Requests
from ulara.replay.compare.report import Quality, RankerReport

_OVERLAP, _ORDER = range(2)
_ANSWERS, _ITEMS = range(2)


class Pool:
    """Plain means, with nothing forgotten, of the measures that the learner uses."""

    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._own = np.zeros((2, 0))
        self._sums, self._counts = np.zeros((2, 2, 0, 0))

    def add(self, request: Requests, known: Collection[str]) -> None:
        """Count one request. `known` is the engine's rankers, which keep within the limits."""
        if any(ranker not in self._slots for ranker in request.rankers):
            self._seat({*known, *request.rankers})
        slots = np.array([self._slots[ranker] for ranker in request.rankers])
        self._own[:, slots] += request.lists["failed"] == 0, request.lengths
        measured = agreement.measure(request, len(slots) ** 2)
        values = np.reshape((measured.overlap, measured.order), (2, len(slots), len(slots)))
        cells = slice(None), slots[:, None], slots
        self._sums[cells] += np.nan_to_num(values)
        self._counts[cells] += ~np.isnan(values)

    def _seat(self, rankers: set[str]) -> None:
        kept = [ranker for ranker in self._slots if ranker in rankers]
        slots = np.array([self._slots[ranker] for ranker in kept], int)
        room = 0, len(rankers) - len(kept)
        self._own = np.pad(self._own[:, slots], ((0, 0), room))
        self._sums, self._counts = (
            np.pad(pairs[:, slots[:, None], slots], ((0, 0), room, room))
            for pairs in (self._sums, self._counts)
        )
        order = kept + sorted(rankers.difference(kept))
        self._slots = {ranker: slot for slot, ranker in enumerate(order)}

    @property
    def rankers(self) -> list[str]:
        """In the order of their names."""
        return sorted(self._slots)

    def report(
        self, ranker: str, requests: int, weight: float, quality: Quality | None
    ) -> RankerReport:
        """One ranker's figures, out of so many requests."""
        slot = self._slots[ranker]
        sums, counts = self._sums[:, slot], self._counts[:, slot]
        others = np.arange(len(self._slots)) != slot
        return RankerReport(
            quality,
            weight,
            answer_rate=float(self._own[_ANSWERS, slot]) / requests,
            mean_length=_ratio(self._own[_ITEMS, slot], self._own[_ANSWERS, slot]),
            agreement=_ratio(sums[_ORDER, others].sum(), counts[_ORDER, others].sum()),
            overlaps={
                other: overlap
                for other, at in sorted(self._slots.items())
                if at != slot
                and (overlap := _ratio(sums[_OVERLAP, at], counts[_OVERLAP, at])) is not None
            },
        )


def _ratio(total: Any, count: Any) -> float | None:
    return float(total / count) if count else None
