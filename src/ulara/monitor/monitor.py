"""The health of one stream's rankers, as one partition sees it."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Floats, Indexes
from ulara.learning.agreement import Agreement
from ulara.learning.sums import Sums
from ulara.monitor import kernel
from ulara.monitor import state as at
from ulara.monitor.findings import CHECKUP, Condition, Finding
from ulara.monitor.review import WATCH_OF, Review, release
from ulara.schemas.messages import Message

_FIRST_REVIEWS = 16


class Notes(Struct):
    """What a monitor keeps beside its sums."""

    conditions: dict[str, Condition] = {}
    time: float = 0.0
    """Of the latest review. It never goes back, though the requests' times may."""
    checkup_time: float = 0.0
    checkup_count: int = 0


class Monitor:
    """Watches rankers by slot. Whoever gives out the slots keeps `sums` in step with them."""

    def __init__(self, sums: Sums | None = None, notes: Notes | None = None) -> None:
        self.sums, self.notes = sums or Sums.zeros(at.SHAPE), notes or Notes()
        self._scratch = np.zeros((0, kernel.SCRATCH_SIZE))

    def observe(
        self,
        requests: Requests,
        slots: Indexes,
        agreement: Agreement,
        times: Floats,
        messages: Sequence[Message],
        rankers: Sequence[str],
    ) -> list[Finding]:
        """Take in requests. `slots` is by list, and `rankers` by slot."""
        if len(self._scratch) < len(rankers):
            self._scratch = np.zeros((len(rankers), kernel.SCRATCH_SIZE))
        sums, findings, done = self.sums, [], 0
        while done < len(times):
            done = kernel.observe.run(
                requests.buffers, requests.first, done, slots, times, agreement, sums, self._scratch
            )
            if sums.totals[at.DUE] == sums.totals[at.COUNT]:
                findings += self._review(messages[done - 1], float(times[done - 1]), rankers)
        return findings

    def forget(self, ranker: str, slots: dict[str, int]) -> None:
        """Drop the conditions of a ranker that is about to lose its slot."""
        for key, condition in list(self.notes.conditions.items()):
            if ranker in condition.rankers:
                del self.notes.conditions[key]
                release(self.sums, condition.kind, [slots[each] for each in condition.rankers])

    def _review(self, message: Message, arrival: float, rankers: Sequence[str]) -> list[Finding]:
        totals, own, notes = self.sums.totals, self.sums.own, self.notes
        count, notes.time = int(totals[at.COUNT]), max(notes.time, arrival)
        # Reviews come thick while a ranker is new, and thin out to the checkups.
        pause = max((count - totals[at.NEWEST]) // 2, _FIRST_REVIEWS)
        review = Review(self.sums, rankers, notes.conditions, notes.time)
        if is_checkup := count >= notes.checkup_count + CHECKUP:
            self._renew(rankers)
            notes.checkup_count, notes.checkup_time = count, notes.time
        totals[at.DUE] = min(count + pause, notes.checkup_count + CHECKUP)
        if not (is_checkup or review.opened or review.ended):
            return []
        return [
            Finding(
                stream=message.stream,
                request_id=message.request_id,
                event_time=arrival if message.time is None else message.time,
                time=notes.time,
                requests=count,
                rankers=list(compress(rankers, own[:, at.FIRST_COUNT])),
                holding=list(notes.conditions.values()),
                ended=review.ended,
            )
        ]

    def _renew(self, rankers: Sequence[str]) -> None:
        """A condition that has lasted from one checkup to the next, and is not mending, is news."""
        notes = self.notes
        for key, condition in notes.conditions.items():
            watch, row = (
                WATCH_OF.get(condition.kind),
                self.sums.own[rankers.index(condition.ranker)],
            )
            if watch is None or row[watch + at.MENDING] < 1:
                as_of = max(condition.as_of, notes.checkup_time)
                notes.conditions[key] = replace(condition, as_of=as_of)
