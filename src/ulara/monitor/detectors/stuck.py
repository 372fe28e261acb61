"""A ranker returns the same list for different queries, as one does behind a broken cache."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, inlined, unsigned
from ulara.monitor import cusum, heads
from ulara.monitor.cusum import CUSUM, Rule
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import CHANGED, DEGRADED
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, by_ranker, for_stream

_RULE = Rule(least_usual=0.01, always_after=20.0, is_paired=True)
_AGAINST_ITS_PAST = _RULE._replace(always_after=np.inf)
_AGREES = 0.25
_SOME_PAST = 16
_ALL_STUCK_AFTER = 16
"""Different queries in a row for which no ranker's list changed. A few may be synonyms."""

_RANKERS = by_ranker(repeated=CUSUM, last=heads.HEAD, is_same="?")
_STREAM = for_stream(echoes="i8", keys=("u4", _ALL_STUCK_AFTER), since="f8", first="i8")
_Rankers = Annotated[Records, _RANKERS.for_kernels]
_Stream = Annotated[Records, _STREAM.for_kernels]


@inlined
def _add_echo(stream: Any, request: Any) -> bool:
    """Count a query that got another's lists. Returns whether an alert is due or near."""
    if stream.echoes == _ALL_STUCK_AFTER:
        return False
    for place in range(stream.echoes):
        if stream.keys[place] == request.key:
            return False
    if not stream.echoes:
        stream.since, stream.first = request.time, request.next
    stream.keys[stream.echoes] = request.key
    stream.echoes += 1
    return bool(stream.echoes > _ALL_STUCK_AFTER - 3)


@inlined
def _agrees_with_a_new_list(seen: Observations, request: Any, i: int, rankers: Records) -> bool:
    for j in range(request.lists):
        peer = rankers[unsigned(seen.lists[unsigned(request.first_list + j)].slot)]
        overlap = seen.overlap[unsigned(request.first_pair + i * request.lists + j)]
        if overlap > _AGREES and not peer.is_same:
            return True
    return False


@inlined
def _compare(seen: Observations, request: Any, rankers: Records, stream: Any) -> bool:
    same, is_due = 0, False
    for index in range(request.first_list, request.first_list + request.lists):
        answer = seen.lists[unsigned(index)]
        ranker = rankers[unsigned(answer.slot)]
        ranker.is_same = answer.length > 0 and heads.same(answer.head, ranker.last)
        same += ranker.is_same
    # With no query text, the same lists from most rankers may just mean the same query.
    is_clear = request.has_query or 2 * same <= request.answers
    for i in range(request.lists):
        answer = seen.lists[unsigned(request.first_list + i)]
        ranker = rankers[unsigned(answer.slot)]
        if stream.echoes == _ALL_STUCK_AFTER:
            # From here on, each ranker must show by itself that it has mended.
            cusum.force_open(ranker.repeated, stream.since, stream.first, stream.echoes)
        may_repeat = ranker.is_same and not request.has_query
        may_repeat = may_repeat and _agrees_with_a_new_list(seen, request, i, rankers)
        test, is_event = ranker.repeated, ranker.is_same and not may_repeat
        if answer.length and ranker.last.length and (is_clear or test.seen >= _SOME_PAST):
            is_due |= cusum.update(
                test, is_event, _RULE if is_clear else _AGAINST_ITS_PAST, request
            )
        if answer.length:
            heads.copy(ranker.last, answer.head)
    return is_due


@Kernel
def _observe(seen: Observations, rankers: _Rankers, streams: _Stream) -> int:
    stream = streams[0]
    for position in range(len(seen.requests)):
        request, is_due = seen.requests[position], False
        if request.is_echo:
            is_due = _add_echo(stream, request)
        elif request.counts and request.answers:
            is_due = _compare(seen, request, rankers, stream)
            stream.echoes = 0
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Stuck(Detector):
    """Compares each list with the one that its ranker gave for the query before."""

    name = "stuck"
    TABLES: ClassVar = {"rankers": _RANKERS, "stream": _STREAM}
    rankers: Records
    stream: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, self.rankers, self.stream)

    def signs(self, review: Review) -> Iterator[Sign]:
        tests, stream = self.rankers["repeated"], self.stream[0]
        reason = "It returns the same list for different queries."
        for slot in slots_where(tests["is_open"]):
            sign = cusum.sign(DEGRADED, slot, reason, tests[slot], "same_list")
            # A fallback list that is served now and then does not make the other lists bad.
            is_mostly = 2 * tests["run_events"][slot] > tests["run"][slot]
            yield (
                sign if is_mostly or review.is_open(DEGRADED, slot) else sign._replace(kind=CHANGED)
            )
        if 1 < stream["echoes"] < _ALL_STUCK_AFTER:
            review.provisional.update(range(len(tests)))
        if stream["echoes"] == _ALL_STUCK_AFTER:
            evidence = {"requests": _ALL_STUCK_AFTER, "same_list": _ALL_STUCK_AFTER}
            for slot in slots_where(self.rankers["last"]["length"]):
                yield Sign(DEGRADED, slot, reason, stream["since"], stream["first"], evidence)

    def suspicion(self) -> Floats:
        everyone = self.stream["echoes"][0] / _ALL_STUCK_AFTER
        return cusum.suspicion(self.rankers["repeated"], _RULE).clip(float(everyone))
