"""From the kernel's counts to conditions that open and end. It runs rarely."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ulara.kernels.compiled import Floats, Indexes
from ulara.learning.sums import Sums
from ulara.monitor import state as at
from ulara.monitor.figures import FIGURES, figures, readable
from ulara.monitor.findings import DEGRADED, DRIFTED_APART, NEAR_COPY, NO_OVERLAP, SILENT, Condition
from ulara.monitor.kernel import (
    COPY_FROM,
    COPY_UNTIL,
    ESTABLISHED,
    SIGNS_OF_LIFE,
    SILENCE_BAR,
    agrees_lately,
)
from ulara.monitor.symptom import BAR

WATCH_OF = {DEGRADED: at.ORDER, NO_OVERLAP: at.ORDER, DRIFTED_APART: at.PAIR, SILENT: at.ANSWER}
_NEVER_OVERLAPPED = 48
_LONG_ENOUGH_ALONE = 200
"""Requests after which nothing at all is a fault, where no peers show what to expect."""
_DISMISSED, _UPHELD = 1.5, 3.3
_CONSISTENT, _DOUBT = 0.6, 1.1
"""Where the peers' own agreement is less steady, a weak ranker cannot be told from rubbish. A few
requests can look steady by chance, so the bar is higher by `_DOUBT` over their square root."""
_NEXT_TO_NOTHING = 0.1
_AS_CLOSE = 0.02


class Review:
    """One look at a stream. It changes the watches' states and `conditions` in place."""

    def __init__(
        self, sums: Sums, rankers: Sequence[str], conditions: dict[str, Condition], time: float
    ) -> None:
        self._sums, self._own, self._pairs, self._rankers = sums, sums.own, sums.pairs, rankers
        self._conditions, self._time = conditions, time
        self._established = sums.own[:, at.LISTED] >= ESTABLISHED
        self.opened: list[Condition] = []
        self.ended: list[Condition] = []
        for condition in list(conditions.values()):
            self._end_if_over(condition)
        self._find_silence()
        self._find_no_overlap()
        self._find_disagreement()
        self._find_never_agreed()
        self._find_copies()

    def _well(self, watch: int) -> Any:
        return self._established & (self._own[:, watch + at.STATE] == at.WELL)

    def _alarmed(self, watch: int, bar: float) -> Indexes:
        evidence = np.maximum(self._own[:, watch + at.MILD], self._own[:, watch + at.SEVERE])
        return _slots(self._well(watch) & (evidence > bar))

    def _live(self) -> list[int]:
        """The rankers that could bear witness, in the order of their names."""
        live = self._well(at.ORDER) & self._well(at.ANSWER) & (self._own[:, at.ANSWERS] > 0)
        return sorted(_slots(live).tolist(), key=self._rankers.__getitem__)

    def _open(self, kind: str, slots: Sequence[int], since: float, **evidence: Any) -> None:
        ranker, *others = (self._rankers[slot] for slot in slots)
        evidence = {name: readable(value) for name, value in evidence.items()}
        evidence |= {"other": others[0]} if others else {}
        condition = Condition(kind, ranker, float(since), float(since), evidence)
        self._conditions[condition.key] = condition
        self.opened.append(condition)

    def _open_watch(self, kind: str, slots: Sequence[int], row: Floats, symptom: str) -> None:
        watch = WATCH_OF[kind]
        own = row[watch : watch + at.WATCH_SIZE].copy()
        evidence = {"requests": int(own[at.RUN]), symptom: int(own[at.RUN_MISSED])}
        usual = own[at.MISSED] / max(own[at.SEEN], 1)
        self._open(kind, slots, own[at.SINCE], **evidence, usual_share=usual)
        own[at.STATE] = at.OPEN
        self._own[slots, watch : watch + at.WATCH_SIZE] = own

    def _find_silence(self) -> None:
        own = self._own
        for slot in self._alarmed(at.ANSWER, SILENCE_BAR):
            self._open_watch(SILENT, [slot], own[slot], "unanswered")
        never = (own[:, at.ANSWERS] == 0) & (own[:, at.LISTED] >= _LONG_ENOUGH_ALONE)
        for slot in _slots(never & self._well(at.ANSWER)):
            asked = int(own[slot, at.LISTED])
            self._open(SILENT, [slot], own[slot, at.FIRST_TIME], requests=asked, unanswered=asked)
            own[slot, at.ANSWER + at.STATE] = at.NEVER_MATCHED

    def _find_no_overlap(self) -> None:
        own = self._own
        never = (own[:, at.OVERLAPS] == 0) & (own[:, at.COMPARED] >= _NEVER_OVERLAPPED)
        if not len(slots := _slots(never & self._well(at.ORDER))):
            return
        live = self._live()
        is_pair = len(live) == 2 and sorted(live) == slots.tolist()
        for each in [live] if is_pair else slots[:, None].tolist():
            compared, since = int(own[each[0], at.COMPARED]), own[each[0], at.FIRST_TIME]
            self._open(NO_OVERLAP, each, since, requests=compared, overlapping=0)
            own[each, at.ORDER + at.STATE] = at.NEVER_MATCHED

    def _find_disagreement(self) -> None:
        for slot in self._alarmed(at.ORDER, BAR):
            row = self._own[slot]
            if (gap := _singled_out(row)) > _UPHELD:
                self._open_watch(DEGRADED, [slot], row, "out_of_step")
            elif gap < _DISMISSED:
                release(self._sums, DEGRADED, [slot])
        for slot in self._alarmed(at.PAIR, BAR):
            if slot in (pair := self._pair()):
                self._open_watch(DRIFTED_APART, pair, self._own[slot], "out_of_step")
            elif self._own[slot, at.PAIR + at.STATE] == at.WELL:
                self._own[slot, at.PAIR : at.PAIR + at.WATCH_SIZE] = 0

    def _pair(self) -> list[int]:
        """The two live rankers, if there are just two and they are not already reported."""
        live = self._live()
        return live if len(live) == 2 and self._well(at.PAIR)[live].all() else []

    def _find_never_agreed(self) -> None:
        """A ranker that was always rubbish has no past to fall from, so hold it to its peers."""
        count, total, squares = self._own[:, at.LONG_COUNT : at.LONG_SQUARES + 1].T
        above_chance = total / np.sqrt(squares + 1e-300)
        well = self._well(at.ORDER) & self._well(at.PAIR) & (count >= _NEVER_OVERLAPPED)
        if not len(suspects := _slots(well & (above_chance < 1))):
            return
        mean, pair = total / count.clip(1), self._pair()
        # Peers count by how clearly they agree, so that other rubbish does not lower the standard.
        agrees = (self._own[:, at.ORDER + at.STATE] == at.WELL) & (above_chance >= 1)
        clarity = agrees * above_chance / np.sqrt(count.clip(1))
        voice = well * clarity / (well @ clarity or 1)
        # All of them show how steady the pool is, or its steadiest few would speak for it.
        bar = _CONSISTENT + _DOUBT / np.sqrt(count.max())
        is_outvoted = np.count_nonzero(voice) >= 2 and clarity[agrees].mean() >= bar
        for slot in suspects:
            row = self._own[slot]
            evidence = {"requests": int(row[at.COMPARED]), "agreement": mean[slot]}
            if slot in pair and count[slot] >= _LONG_ENOUGH_ALONE:
                self._open(DRIFTED_APART, pair, row[at.FIRST_TIME], **evidence)
                row[at.PAIR + at.STATE] = at.NEVER_AGREED
                return
            if is_outvoted and mean[slot] < _NEXT_TO_NOTHING * (peers := voice @ mean):
                self._open(DEGRADED, [slot], row[at.FIRST_TIME], **evidence, peers_agreement=peers)
                row[at.ORDER + at.STATE] = at.NEVER_AGREED

    def _find_copies(self) -> None:
        same = self._pairs[at.SAME]
        for slot in _slots((same.max(1, initial=0) > COPY_FROM) & (self._own[:, at.IS_COPY] == 0)):
            # Of several that are as close, the oldest is the original.
            other = int((same[slot] > same[slot].max() - _AS_CLOSE).argmax())
            overlap = self._pairs[at.ALIKE, slot, other]
            self._open(
                NEAR_COPY, [slot, other], self._time, same_places=same[slot, other], overlap=overlap
            )
            self._own[slot, at.IS_COPY] = 1

    def _end_if_over(self, condition: Condition) -> None:
        slots = [self._rankers.index(ranker) for ranker in condition.rankers]
        if condition.kind == NEAR_COPY:
            is_over = self._pairs[at.SAME, slots[0]].max() < COPY_UNTIL
        else:
            is_over = any(_has_mended(self._own[slot], WATCH_OF[condition.kind]) for slot in slots)
        if is_over:
            now = zip(FIGURES, figures(self._own)[slots[0]].tolist(), strict=True)
            evidence: dict[str, Any] = {name: readable(value) for name, value in now}
            self.ended.append(replace(self._conditions.pop(condition.key), evidence=evidence))
            release(self._sums, condition.kind, slots)


def _slots(mask: Any) -> Indexes:
    slots: Indexes = mask.nonzero()[0]
    return slots


def _singled_out(row: Floats) -> float:
    """How far a suspect fell behind its own witnesses over its run, in standard errors.

    Short lists often agree by chance, so hard queries or a broken peer can make a suspect too.
    """
    count, total, variance = row[at.RUN_GAP_COUNT : at.RUN_GAP_SQUARES + 1]
    if total > count / 2:
        # A gap this wide is the fault itself, and would pass for noise in a short run.
        variance = min(variance, count * row[at.GAP_SQUARES] / row[at.GAP_COUNT])
    return float(total / np.sqrt(variance + 1e-300))


def _has_mended(row: Floats, watch: int) -> bool:
    match int(row[watch + at.STATE]):
        case at.NEVER_AGREED:
            return agrees_lately(row)
        case at.NEVER_MATCHED:
            return bool(row[at.ANSWERS if watch == at.ANSWER else at.OVERLAPS] >= SIGNS_OF_LIFE)
        case _:
            return bool(row[watch + at.MENDING] > BAR)


def release(sums: Sums, kind: str, slots: Sequence[int]) -> None:
    """Put a condition's rankers back under ordinary watch."""
    own = sums.own
    if kind == NEAR_COPY:
        own[slots[0], at.IS_COPY] = 0
        # Their agreement as copies is no measure for their future.
        sums.pairs[at.MET, slots, slots[::-1]] = 0
        return
    watch = WATCH_OF[kind]
    if own[slots, watch + at.STATE].max() > at.OPEN:
        # Its past was all fault, and is no measure for its future.
        own[slots, watch : watch + at.WATCH_SIZE] = 0
        own[slots, at.LONG_COUNT : at.LONG_SQUARES + 1] = 0
        sums.pairs[at.MET, slots] = sums.pairs[at.MET][:, slots] = 0
    own[slots, watch + at.STATE] = at.WELL
    own[slots, watch + at.RUN : watch + at.WATCH_SIZE] = 0
