"""What one stream's rankers did, over a whole log."""

from collections.abc import Collection
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from ulara.fusion.batch import Requests
from ulara.learning import agreement
from ulara.replay.compare.report import Quality, RankerReport

_OVERLAP, _ORDER = range(2)
_ANSWERS, _ITEMS = range(2)


class RankerOverlaps:
    """Sums each ranker's answers, and each pair's overlap and order agreement, over a log."""

    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._own = np.zeros((2, 0))
        self._sums, self._counts = np.zeros((2, 2, 0, 0))

    def add(self, requests: Requests, known: Collection[str]) -> None:
        """Count requests. Rankers that the engine no longer has in `known` may be dropped."""
        batch, first = requests.batch, requests.first
        bounds = pairwise(batch.first_lists[first : requests.end + 1])
        for rankers, alike in groupby(batch.rankers[start:end] for start, end in bounds):
            end = first + len(list(alike))
            if any(ranker not in self._slots for ranker in rankers):
                self._resize({*known, *rankers})
            self._add_alike(Requests(batch, first, end), rankers)
            first = end

    def _add_alike(self, requests: Requests, rankers: list[str]) -> None:
        slots = np.array([self._slots[ranker] for ranker in rankers])
        count, size = len(requests), len(rankers)
        own = requests.lengths > 0, requests.lengths
        self._own[:, slots] += np.reshape(own, (2, count, size)).sum(1)
        values = np.reshape(agreement.measure(requests, count * size**2), (2, count, size, size))
        cells, is_known = (slice(None), slots[:, None], slots), ~np.isnan(values)
        self._sums[cells] += values.sum(1, where=is_known)
        self._counts[cells] += is_known.sum(1)

    def _resize(self, rankers: set[str]) -> None:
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
        """The rankers' names, sorted."""
        return sorted(self._slots)

    def report(
        self, ranker: str, requests: int, weight: float, quality: Quality | None
    ) -> RankerReport:
        """Return one ranker's figures, given the stream's number of requests."""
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
