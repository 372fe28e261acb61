"""A ranker fails, returns nothing or is left out, far more often than it used to."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel, inlined, unsigned
from ulara.learning.presence import ABSENT_AFTER
from ulara.monitor import cusum
from ulara.monitor.cusum import CUSUM, Rule
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import SILENT
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, by_ranker, for_stream

# Failures and queries with no results come in bursts, so the threshold is high.
_FAILED = Rule(threshold=30.0, always_after=32.0)
_EMPTY = Rule(threshold=30.0, always_after=100.0, always_share=0.99)
_ESTABLISHED = 32
"""A ranker that was listed fewer times than this is not missed when it goes."""
_BACK_AFTER = 5

_RANKERS = by_ranker(
    failed=CUSUM,
    empty=CUSUM,
    listed="i8",
    last_count="i8",
    last_time="f8",
    longest_absence="i8",
    listings_owed="i8",  # above 0 while it counts as absent
)
_STREAM = for_stream(all_empty=CUSUM)
_Rankers = Annotated[Records, _RANKERS.for_kernels]
_Stream = Annotated[Records, _STREAM.for_kernels]


@inlined
def _absent_after(longest_absence: int) -> int:
    """A user who deselects a ranker does so for a whole visit, so its past sets the limit."""
    return max(ABSENT_AFTER, 4 * longest_absence)


@inlined
def _attend(ranker: Any, request: Any) -> bool:
    """Note that a ranker is listed. Returns whether it is back from an absence."""
    if ranker.listed and not ranker.listings_owed:
        ranker.longest_absence = max(ranker.longest_absence, request.count - ranker.last_count - 1)
    ranker.listed, ranker.last_count, ranker.last_time = (
        ranker.listed + 1,
        request.count,
        request.time,
    )
    is_back = ranker.listings_owed == 1
    ranker.listings_owed = max(ranker.listings_owed - 1, 0)
    return bool(is_back)


@Kernel
def _observe(seen: Observations, rankers: _Rankers, stream: _Stream) -> int:
    for position in range(len(seen.requests)):
        request, is_due, working = seen.requests[position], False, 0
        for index in range(request.first_list, request.first_list + request.lists):
            answer = seen.lists[unsigned(index)]
            ranker = rankers[unsigned(answer.slot)]
            is_due |= _attend(ranker, request)
            is_due |= cusum.update(ranker.failed, answer.failed, _FAILED, request)
            working += not answer.failed
            # A query that nobody can answer says nothing of any one ranker.
            if request.counts and request.answers and not answer.failed:
                is_due |= cusum.update(ranker.empty, answer.length == 0, _EMPTY, request)
        # Once all have been empty, any answer is news, even to a query that repeats.
        if working and (request.counts or (request.answers and stream[0].all_empty.run)):
            is_due |= cusum.update(stream[0].all_empty, request.answers == 0, _EMPTY, request)
        for slot in range(len(rankers) if request.lists < len(rankers) else 0):
            ranker = rankers[slot]
            limit = _absent_after(ranker.longest_absence)
            if ranker.listed >= _ESTABLISHED and request.count - ranker.last_count == limit:
                ranker.listings_owed, is_due = _BACK_AFTER, True
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Silence(Detector):
    """Holds each ranker's failures, empty lists and absences against its own usual rates."""

    name = "silence"
    TABLES: ClassVar = {"rankers": _RANKERS, "stream": _STREAM}
    rankers: Records
    stream: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, self.rankers, self.stream)

    def signs(self, review: Review) -> Iterator[Sign]:
        rankers, all_empty = self.rankers, self.stream["all_empty"][0]
        for slot in slots_where(rankers["listings_owed"]):
            missed = _absent_after(int(rankers["longest_absence"][slot]))
            evidence = {"requests": missed, "unanswered": missed, "absent": True}
            since = rankers["last_time"][slot]
            yield Sign(SILENT, slot, "It is no longer in any request.", since, 0, evidence)
        for name, reason in ("failed", "It fails or times out."), ("empty", "Its lists are empty."):
            for slot in slots_where(rankers[name]["is_open"]):
                yield cusum.sign(SILENT, slot, reason, rankers[name][slot], "unanswered")
        if all_empty["is_open"]:
            is_current = rankers["last_count"] > rankers["last_count"].max() - ABSENT_AFTER
            for slot in slots_where(is_current):
                yield cusum.sign(
                    SILENT, slot, "Every ranker's lists are empty.", all_empty, "unanswered"
                )

    def accept(self, slot: int) -> None:
        """How often a ranker answers does not depend on what it returns."""
