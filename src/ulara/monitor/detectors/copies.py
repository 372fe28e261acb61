"""A ranker returns nearly the same lists as another, and so adds nothing but a second vote."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel, inlined, unsigned
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import NEAR_COPY
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, by_pair, by_ranker

_COPY_FROM, _COPY_UNTIL = 0.8, 0.5
_LEAST_OVERLAP = 0.9
"""Below this overlap, two lists are too far apart for their places to be worth comparing."""
_MEMORY = 32
_AS_CLOSE = 0.02

_RANKERS = by_ranker(is_copy="?", since="f8", first="i8")
_PAIRS = by_pair(same="f4")
"""The recent share of the top that is in the same places. It is kept in the later name's row."""
_Rankers = Annotated[Records, _RANKERS.for_kernels]
_Pairs = Annotated[Records, _PAIRS.for_kernels]


@inlined
def _same_places(mine: Any, theirs: Any, length: int) -> float:
    same = 0
    for place in range(length):
        slack = (place + 2) >> 2
        for near in range(place - slack, min(place + slack + 1, length)):
            same += mine.hashes[unsigned(place)] == theirs.hashes[unsigned(near)]
    return same / length


@Kernel
def _observe(seen: Observations, rankers: _Rankers, pairs: _Pairs) -> int:
    for position in range(len(seen.requests)):
        request, is_due = seen.requests[position], False
        for i in range(request.lists if request.counts else 0):
            mine = seen.lists[unsigned(request.first_list + i)]
            slot, closest = unsigned(mine.slot), 0.0
            # Rankers that have broken in the same way are reported for that, and not as copies.
            for j in range(i if mine.length >= 3 and seen.is_trusted[slot] else 0):
                theirs = seen.lists[unsigned(request.first_list + j)]
                if theirs.length >= 3:
                    same, pair = 0.0, pairs[slot, unsigned(theirs.slot)]
                    if (
                        seen.overlap[unsigned(request.first_pair + i * request.lists + j)]
                        > _LEAST_OVERLAP
                    ):
                        length = min(mine.head.length, theirs.head.length)
                        same = _same_places(mine.head, theirs.head, length)
                    pair.same += (same - pair.same) / _MEMORY if pair.same > 1e-6 or same else 0
                    closest = max(closest, pair.same)
            ranker = rankers[slot]
            for other in range(len(rankers) if ranker.is_copy else 0):
                closest = max(closest, pairs[slot, unsigned(other)].same)
            if closest < _COPY_UNTIL if ranker.is_copy else closest > _COPY_FROM:
                ranker.is_copy, is_due = not ranker.is_copy, True
                ranker.since, ranker.first = request.time, request.number
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Copies(Detector):
    """Compares the places of the top items in lists that overlap almost wholly."""

    name = "copies"
    TABLES: ClassVar = {"rankers": _RANKERS, "pairs": _PAIRS}
    rankers: Records
    pairs: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, self.rankers, self.pairs)

    def signs(self, review: Review) -> Iterator[Sign]:
        for slot in slots_where(self.rankers["is_copy"]):
            same, since = self.pairs["same"][slot], self.rankers["since"][slot]
            # Of several that are as close, the oldest is taken to be the original.
            other = int((same > same.max() - _AS_CLOSE).argmax())
            if same[other] >= _COPY_UNTIL:
                reason = "Its top results are nearly the same as another ranker's."
                evidence = {"same_places": same[other], "overlap": review.overlap[slot, other]}
                yield Sign(NEAR_COPY, slot, reason, since, 0, evidence, [other])

    def accept(self, slot: int) -> None:
        """Whether a ranker is a copy is measured on its recent lists alone."""
