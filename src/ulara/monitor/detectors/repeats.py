"""A ranker answers a query that it has had before with another list.

Each ranker has its own usual likeness, so one that is personalised or fast-moving does not alert.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, inlined, signed, unsigned
from ulara.monitor import cusum, heads
from ulara.monitor.cusum import CUSUM, Rule
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import CHANGED, DEGRADED
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, Table, by_ranker, for_stream, record

_RULE = Rule(least_usual=0.02, threshold=18.0)
_CHANGED_BELOW = 0.8
"""A list has changed if it keeps less than this part of its ranker's usual cosine."""
_LEAST_USUAL = 0.25
"""A ranker whose usual cosine is under this has no past lists to be held against."""
_UNRELATED, _UNORDERED = 0.05, 0.25
"""Lists are at chance if their cosine with the old ones is under `_UNRELATED`, or if their order
agreement is under `_UNORDERED` times that cosine."""
_ORDER_NOISE = 0.7
"""About three standard deviations of one comparison's order."""
_FADING = 31 / 32
_MOST_QUERIES, _MOST_LISTS = 64, 1024
_OTHERS_BETWEEN = 4
"""A query is compared again only after so many others, so that it cannot raise an alert alone."""
_REFRESH_EVERY = 1024
_LATELY = 128
_PREVIEW_BYTES, _PREVIEW_ITEMS = 120, 5

_RANKERS = by_ranker(
    differs=CUSUM,
    compared="f4",
    usual_cosine="f4",
    order_sum="f4",  # how far the changed lists of the run keep the order of the old ones
    cosine_sum="f4",
    order_count="f4",
    last_number="i8",  # of the latest request that was compared
    last_same="i8",  # and of the latest that was answered as before
    differed="i8",  # a bit for each query whose list differed the last time
)
_STREAM = for_stream(
    keys=("u4", _MOST_QUERIES),
    credit=("u1", _MOST_QUERIES),  # 0 for a free entry
    compared_at=("u4", _MOST_QUERIES),
    comparisons="u4",
    hand="i8",
    is_short="?",  # a query found no free entry
)
_MEMORY = Table(
    record(head=heads.HEAD, period="u2", preview=("u1", _PREVIEW_BYTES)), (None, 0), is_bulky=True
)
_Rankers = Annotated[Records, _RANKERS.for_kernels]
_Stream = Annotated[Records, _STREAM.for_kernels]
_Memory = Annotated[Records, _MEMORY.for_kernels]


@inlined
def _entry_of(stream: Any, memory: Records, request: Any) -> int:
    """The query's entry, or -1. A query that repeats may gain one, by the CLOCK policy."""
    entries = memory.shape[1]
    for entry in range(entries):
        if stream.keys[entry] == request.key and stream.credit[entry]:
            stream.credit[entry] = min(stream.credit[entry] + request.counts, 8)
            return entry
    if request.is_distinct or not request.counts:
        return -1
    entry = stream.hand % max(entries, 1)
    if not entries or stream.credit[entry]:
        stream.is_short = entries < min(_MOST_QUERIES, _MOST_LISTS // len(memory))
        if stream.is_short or not entries:
            return -1
    stream.hand += 1
    if stream.credit[entry] > 1:
        stream.credit[entry] -= 1
        return -1
    stream.keys[entry], stream.credit[entry] = request.key, 2
    for slot in range(len(memory)):
        memory[slot, entry].head.length = 0
    return signed(entry)


@inlined
def _remember(old: Any, answer: Any, buffers: Buffers, row: Any, period: int) -> None:
    """Keep a list's head, and as text as many of its first ids as fit, each after its size."""
    heads.copy(old.head, answer.head)
    old.period, at = period, 0
    for entry in range(row.start, min(row.end, row.start + _PREVIEW_ITEMS)):
        item = buffers.items[unsigned(buffers.item[unsigned(entry)])]
        size = min(signed(item.size), _PREVIEW_BYTES - 1)
        if at + size >= _PREVIEW_BYTES:
            break
        old.preview[at] = size + 1
        for byte in range(size):
            old.preview[at + 1 + byte] = buffers.text[unsigned(item.at + byte)]
        at += size + 1
    if at < _PREVIEW_BYTES:
        old.preview[at] = 0


@inlined
def _compare(ranker: Any, answer: Any, old: Any, request: Any) -> bool:
    cosine, order = heads.compare(answer.head, old.head)
    test = ranker.differs
    is_tested = ranker.usual_cosine >= _LEAST_USUAL or test.is_open
    differs = is_tested and cosine < _CHANGED_BELOW * ranker.usual_cosine
    if not (test.severe or test.is_open):
        ranker.order_sum = ranker.cosine_sum = ranker.order_count = 0
    # An open test follows the latest lists, since a ranker may change again before it mends.
    if differs:
        ranker.order_sum = ranker.order_sum * _FADING + order
        ranker.cosine_sum = ranker.cosine_sum * _FADING + cosine
        ranker.order_count = ranker.order_count * _FADING + 1
    if not is_tested:
        cusum.end_run(test)
    if test.severe < 8 and not test.is_open:
        ranker.compared = min(ranker.compared + 1, 256)
        ranker.usual_cosine += (cosine - ranker.usual_cosine) / ranker.compared
    ranker.last_number = request.number
    ranker.last_same = ranker.last_same if differs else request.number
    return is_tested and cusum.update(test, differs, _RULE, request)


@Kernel
def _observe(
    seen: Observations, buffers: Buffers, rankers: _Rankers, streams: _Stream, memory: _Memory
) -> int:
    stream = streams[0]
    for position in range(len(seen.requests)):
        request, is_due = seen.requests[position], False
        entry = _entry_of(stream, memory, request) if request.has_query else -1
        if stream.is_short:
            return position + 1
        if entry < 0:
            continue
        waited = (stream.comparisons - stream.compared_at[entry]) & 0xFFFFFFFF
        may_compare = waited >= _OTHERS_BETWEEN or not stream.compared_at[entry]
        is_compared, bit = False, 1 << entry
        period = request.count // _REFRESH_EVERY & 0xFFFF
        first = buffers.requests[unsigned(request.position)].first_list
        for i in range(request.lists):
            answer = seen.lists[unsigned(request.first_list + i)]
            slot = unsigned(answer.slot)
            ranker, old = rankers[slot], memory[slot, unsigned(entry)]
            is_stale = old.head.length == 0
            if answer.length and old.head.length and may_compare:
                is_due |= _compare(ranker, answer, old, request)
                is_compared, differs = True, ranker.last_same != ranker.last_number
                # The first odd list may be the start of a fault, so it does not replace the old.
                is_stale = ranker.differed & bit != 0 if differs else old.period != period
                ranker.differed = ranker.differed | bit if differs else ranker.differed & ~bit
            is_well = seen.is_trusted[slot] and ranker.differs.severe < 8
            if answer.length and is_stale and is_well:
                _remember(old, answer, buffers, buffers.lists[unsigned(first + i)], period)
                ranker.differed &= ~bit
        if is_compared:
            stream.comparisons += 1
            stream.compared_at[entry] = stream.comparisons
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Repeats(Detector):
    """Remembers what each ranker returned for frequent queries while it was well."""

    name = "repeats"
    TABLES: ClassVar = {"rankers": _RANKERS, "stream": _STREAM, "memory": _MEMORY}
    rankers: Records
    stream: Records
    memory: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, buffers, self.rankers, self.stream, self.memory)

    def _grow(self) -> None:
        """The memory starts empty, so that a stream whose queries never repeat does not pay."""
        rankers, entries = self.memory.shape
        most = min(_MOST_QUERIES, _MOST_LISTS // rankers)
        more = np.zeros((rankers, max(min(entries + 16, most) - entries, 0)), _MEMORY.record)
        self.memory = np.hstack((self.memory, more))
        self.stream["hand"], self.stream["is_short"] = entries, False

    def signs(self, review: Review) -> Iterator[Sign]:
        if self.stream["is_short"][0]:
            self._grow()
        rankers, tests = self.rankers, self.rankers["differs"]
        # A ranker that seldom repeats itself cannot be cleared by doing so.
        is_telling = (rankers["usual_cosine"] > 0.5) & (
            rankers["last_number"] > review.number - _LATELY
        )
        # Healthy lists wobble, so an odd one or two do not undo the earlier comparisons.
        is_steady = (rankers["last_same"] == rankers["last_number"]) | (self.suspicion() < 0.5)
        latest = rankers["last_same"] * is_steady
        review.steady_since = np.where(is_telling, latest, np.nan)
        for slot in slots_where(tests["is_open"]):
            reason = "It returns other results than before for the same queries."
            sign = cusum.sign(CHANGED, slot, reason, tests[slot], "changed")
            order, cosine, count = rankers[["order_sum", "cosine_sum", "order_count"]][slot].item()
            is_degraded = review.is_open(DEGRADED, slot)
            yield sign._replace(is_at_chance=_is_at_chance(order, cosine, count, is_degraded))

    def suspicion(self) -> Floats:
        return cusum.suspicion(self.rankers["differs"], _RULE)

    def remembered(self, key: int) -> dict[int, list[str]]:
        stream = self.stream[0]
        entries = slots_where((stream["keys"] == key) & (stream["credit"] > 0))
        lists = self.memory[:, entries[0]] if entries else self.memory[:0, :0].ravel()
        return {slot: _ids(lists["preview"][slot]) for slot in slots_where(lists["head"]["length"])}


def _is_at_chance(order: float, cosine: float, count: float, is_degraded: bool) -> bool | None:
    """Whether changed lists are unrelated to the old ones or out of order, or None if unsure."""
    slack = 2 if is_degraded else 1
    if cosine <= slack * _UNRELATED * count:
        return True
    if order >= slack * _UNORDERED * cosine:
        return False
    # A new model keeps about half of the order, but over a few lists it can look like a shuffle.
    return True if order + _ORDER_NOISE * count**0.5 < cosine / 2 else None


def _ids(preview: Records) -> list[str]:
    text, ids = preview.tobytes(), []
    while text and text[0]:
        ids.append(text[1 : text[0]].decode(errors="ignore"))
        text = text[text[0] :]
    return ids
