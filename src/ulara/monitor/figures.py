"""The few numbers that describe a ranker just now."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np

from ulara.kernels.compiled import Flags, Kernel, Matrices, Matrix, inlined, unsigned
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, Tables, by_pair, by_ranker

FIGURES = ("agreement", "answer_rate", "list_length", "latency_ms", "quality")
_COUNTS = ("compared", "age", "answers", "timed", "labelled")
"""For each figure, the field that counts the requests behind it."""
_MEMORY = 32
_ENOUGH_TO_JUDGE = 32

_RANKERS = by_ranker(
    **dict.fromkeys(FIGURES + _COUNTS, "f8"), listed="f8", counted="f8", unanswered="f8"
)
"""`unanswered` is the requests since its last answer, and `counted` its answers that counted."""
_PAIRS = by_pair(met="f4", overlap="f4")
_Rankers = Annotated[Records, _RANKERS.for_kernels]
_Pairs = Annotated[Records, _PAIRS.for_kernels]


@inlined
def _moved(mean: float, value: float, count: float, memory: int) -> float:
    # Left to fade for ever, a mean would become subnormal, which is slow.
    return mean + (value - mean) / min(count, memory) if value or abs(mean) > 1e-9 else 0.0


@inlined
def _compare(seen: Observations, request: Any, i: int, ranker: Any, pairs: Records) -> None:
    slot, peers, order = unsigned(seen.lists[unsigned(request.first_list + i)].slot), 0, 0.0
    for j in range(request.lists):
        peer = seen.lists[unsigned(request.first_list + j)]
        cell = unsigned(request.first_pair + i * request.lists + j)
        if peer.length:
            pair = pairs[slot, unsigned(peer.slot)]
            pair.met = min(pair.met + 1, 2 * _MEMORY)
            pair.overlap = _moved(pair.overlap, seen.overlap[cell], pair.met, 2 * _MEMORY)
        if seen.order[cell] > -2 and seen.is_trusted[unsigned(peer.slot)]:
            peers, order = peers + 1, order + seen.order[cell]
    if peers:
        ranker.compared += 1
        ranker.agreement = _moved(ranker.agreement, order / peers, ranker.compared, _MEMORY // 2)


@Kernel
def _observe(seen: Observations, rankers: _Rankers, pairs: _Pairs) -> None:
    for position in range(len(seen.requests)):
        request = seen.requests[position]
        for i in range(request.lists):
            answer = seen.lists[unsigned(request.first_list + i)]
            ranker = rankers[unsigned(answer.slot)]
            ranker.listed += 1
            if answer.latency >= 0:
                ranker.timed += 1
                ranker.latency_ms = _moved(ranker.latency_ms, answer.latency, ranker.timed, _MEMORY)
            if answer.length:
                ranker.answers, ranker.unanswered = ranker.answers + 1, -1
                length = 1.0 * answer.length
                ranker.list_length = _moved(ranker.list_length, length, ranker.answers, _MEMORY)
                if request.counts:
                    ranker.counted += 1
                    _compare(seen, request, i, ranker, pairs)
        for slot in range(len(rankers)):
            ranker = rankers[slot]
            if ranker.listed:
                ranker.age, ranker.unanswered = ranker.age + 1, ranker.unanswered + 1
                answered = 1.0 * (ranker.unanswered == 0)
                ranker.answer_rate = _moved(ranker.answer_rate, answered, ranker.age, _MEMORY)


class Figures(Tables):
    """Recent means by ranker, and the recent overlap of each pair."""

    name = "figures"
    TABLES: ClassVar = {"rankers": _RANKERS, "pairs": _PAIRS}
    rankers: Records
    pairs: Records

    def observe(self, seen: Observations) -> None:
        """Take in requests."""
        _observe.run(seen, self.rankers, self.pairs)

    @property
    def is_present(self) -> Flags:
        """By slot, whether the ranker has answered lately."""
        is_present: Flags = (self.rankers["answers"] > 0) & (self.rankers["unanswered"] < _MEMORY)
        return is_present

    @property
    def is_judged(self) -> Flags:
        """By slot, whether it has answered enough different queries to be called healthy."""
        is_judged: Flags = self.rankers["counted"] >= _ENOUGH_TO_JUDGE
        return is_judged

    def current(self) -> Matrix:
        """By slot, the values that `FIGURES` names; NaN where there is nothing to measure."""
        values, counts = (
            np.column_stack([self.rankers[name] for name in names]) for names in (FIGURES, _COUNTS)
        )
        counts[:, FIGURES.index("agreement")] *= self.is_present
        return np.where(counts > 0, values, np.nan)

    def of(self, slot: int) -> dict[str, Any]:
        """One ranker's figures by name."""
        return dict(zip(FIGURES, map(readable, self.current()[slot].tolist()), strict=True))


def terms(values: Matrix) -> Matrices:
    """Values and their counts, which can be weighted and added up; NaN counts for nothing."""
    return np.stack((np.nan_to_num(values), ~np.isnan(values)))


def weighted_means(added: Matrices) -> Matrix:
    """The means of `terms` that were added up."""
    means: Matrix = added[0] / np.where(added[1], added[1], np.nan)
    return means


def readable(value: float) -> float | None:
    """A count as it is, another number to four places, and None for NaN, which JSON lacks."""
    if isinstance(value, int):
        return value
    return None if math.isnan(value) else round(float(value), 4) + 0.0
