"""What the detectors are shown of each request, and which requests count as new evidence.

A query that is asked many times in a row is one piece of evidence, and not many. A request
therefore counts only if neither its query nor all its lists are among the last few that counted.
"""

from collections.abc import Sequence
from math import log, nan
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from ulara.fusion.batch import Requests
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Flags, Floats, Indexes, Kernel, inlined, unsigned
from ulara.learning.agreement import Agreement
from ulara.learning.distinct import NO_QUERY, DistinctQueries, Keys, query_keys
from ulara.monitor import heads
from ulara.monitor.tables import Records, Table, Tables, for_stream, record
from ulara.schemas.messages import Message

LIKE_A_COPY = 0.75
"""Two rankers whose lists overlap or agree this much count as one when another is judged."""
_RECENT = 8
_FAILED = -1
"""In place of a remembered head's `bits`, it marks a ranker that failed."""
_NOBODY = np.zeros(0, bool)

REQUEST = Table(
    record(
        time="f8",
        count="i8",  # how many requests the stream has had, with this one
        number="i8",  # how many of those counted as evidence
        next="i8",  # `number` if it counts, or else one more; a sign's `first` is one of these
        position="i8",  # its place in the batch
        first_list="i8",
        lists="i8",
        first_pair="i8",  # where its square of pairs starts in `overlap` and `order`
        answers="i8",  # the lists that have items
        key="u4",  # a hash of its query, or of its lists if it has none
        has_query="?",
        counts="?",  # it is new evidence, and not a repeat of one of the last few requests
        is_echo="?",  # all its lists are those of a recent request with another query
        is_distinct="?",  # it counts, and its query is not among the last few thousand
    ),
    (None,),
)
LIST = Table(
    record(
        slot="i8",
        length="i8",
        latency="f8",
        level="f8",  # the top score, or NaN
        spread="f8",  # the logarithm of the fall in score over the head, or NaN
        head=heads.HEAD,
        failed="?",
    ),
    (None,),
)


class Observations(NamedTuple):
    """Consecutive requests of one stream. A request's lists are `lists[first_list:][:lists]`."""

    requests: Annotated[Records, REQUEST.for_kernels]
    lists: Annotated[Records, LIST.for_kernels]
    overlap: Floats
    order: Floats
    """Both are as in `learning.agreement`: list i with list j is at `first_pair + i*lists + j`."""
    is_trusted: Flags
    """By slot, whether the ranker's lists are fit to judge others by."""

    def part(self, first: int, end: int, is_trusted: Flags) -> "Observations":
        """Some of the requests."""
        return Observations(self.requests[first:end], *self[1:4], is_trusted)


_STREAM = for_stream(number="i8", keys=("u4", _RECENT))
_HEADS = Table(record(head=heads.HEAD), (None, _RECENT))
_Stream = Annotated[Records, _STREAM.for_kernels]
_Heads = Annotated[Records, _HEADS.for_kernels]


@inlined
def _describe(buffers: Buffers, row: Any, slot: int, seen: Any) -> None:
    seen.slot, seen.length = slot, row.end - row.start
    seen.latency, seen.failed, seen.level, seen.spread = row.latency, row.failed, nan, nan
    heads.fill(seen.head, buffers, row)
    if row.scored and seen.length:
        seen.level = buffers.score[unsigned(row.start)]
        fall = seen.level - buffers.score[unsigned(row.start + seen.head.length - 1)]
        seen.spread = log(fall) if fall > 0 else nan


@inlined
def _is_among_recent(request: Any, lists: Records, recent: Records, held: int) -> bool:
    """Whether one recent request had the same answer from each of this request's rankers."""
    end = request.first_list + request.lists
    for entry in range(held):
        index = request.first_list
        while index < end:
            seen = lists[unsigned(index)]
            old = recent[unsigned(seen.slot), unsigned(entry)].head
            # A ranker that failed either time says nothing of whether the query is the same.
            if not (seen.failed or old.bits == _FAILED or heads.same(seen.head, old)):
                break
            index += 1
        if index == end:
            return True
    return False


@Kernel
def _observe(
    buffers: Buffers,
    first: int,
    slots: Indexes,
    times: Floats,
    keys: Keys,
    counts: Flags,
    count: int,
    out: Observations,
    streams: _Stream,
    recent: _Heads,
) -> None:
    stream, base, pair = streams[0], buffers.requests[first].first_list, 0
    for position in range(len(times)):
        source, request = buffers.requests[first + position], out.requests[position]
        request.first_list = source.first_list - base
        request.lists, request.first_pair = source.end_list - source.first_list, pair
        request.time, request.position, request.answers = times[position], first + position, 0
        request.has_query = keys[position] != NO_QUERY
        if not request.has_query:
            keys[position] = source.digest
        request.key = keys[position]
        pair += request.lists * request.lists
        for index in range(request.first_list, request.first_list + request.lists):
            seen = out.lists[unsigned(index)]
            _describe(buffers, buffers.lists[unsigned(base + index)], slots[unsigned(index)], seen)
            request.answers += seen.length > 0

        held, is_repeat = min(stream.number, _RECENT), False
        for entry in range(held if request.has_query else 0):
            is_repeat |= stream.keys[entry] == request.key
        is_alike = (
            not is_repeat
            and request.answers > 0
            and _is_among_recent(request, out.lists, recent, held)
        )
        request.counts = counts[position] = not (is_repeat or is_alike)
        request.is_echo = is_alike and request.has_query
        if request.counts:
            entry = unsigned(stream.number % _RECENT)
            stream.keys[entry] = request.key
            stream.number += 1
            for slot in range(len(recent)):
                recent[unsigned(slot), entry].head.length = 0
                recent[unsigned(slot), entry].head.bits = 0
            for index in range(request.first_list, request.first_list + request.lists):
                seen = out.lists[unsigned(index)]
                old = recent[unsigned(seen.slot), entry].head
                heads.copy(old, seen.head)
                old.bits = _FAILED if seen.failed and request.answers else old.bits
        request.count, request.number = count + position + 1, stream.number
        request.next = stream.number + (not request.counts)


class Observer(Tables):
    """Turns requests into observations. It remembers the last few requests that counted."""

    name = "observer"
    TABLES: ClassVar = {"stream": _STREAM, "recent": _HEADS}
    stream: Records
    recent: Records

    def observe(
        self,
        requests: Requests,
        messages: Sequence[Message],
        slots: Indexes,
        agreement: Agreement,
        times: Floats,
        count: int,
        distinct: DistinctQueries,
    ) -> tuple[Observations, Flags]:
        """Describe requests that follow `count` earlier ones, and flag the distinct queries."""
        described = np.empty(len(times), REQUEST.record)
        seen = Observations(described, np.empty(len(slots), LIST.record), *agreement, _NOBODY)
        keys, counts = query_keys(messages), np.empty(len(times), bool)
        batch = requests.buffers, requests.first, slots, times, keys, counts, count
        _observe.run(*batch, seen, self.stream, self.recent)
        described["is_distinct"] = is_distinct = distinct.admit(keys, counts)
        return seen, is_distinct
