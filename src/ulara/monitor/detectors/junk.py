"""A ranker has agreed with the others no better than chance over many distinct queries.

This finds one that was broken from its first request, and so has no past to fall from. An unusual
ranker is often a good one, so the verdict waits until even its upper bound is next to nothing.
"""

from collections.abc import Iterator
from math import sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel, inlined, unsigned
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import DEGRADED, DRIFTED_APART, NO_OVERLAP
from ulara.monitor.observations import LIKE_A_COPY, Observations
from ulara.monitor.tables import Records, by_pair, by_ranker, record

_OFF_TOPIC = 0.05
"""A ranker is junk if its order agreement is surely under this part of the best ranker's."""
_UNORDERED, _OF_OVERLAP = 0.2, 0.25
"""A ranker is also junk if its order agreement is surely under both `_UNORDERED` times the best
ranker's and `_OF_OVERLAP` times its own overlap."""
_MENDED = 0.25
_ORDINARY, _LEAST_WEIGHT = 0.3, 0.005
"""Agreement counts as at most `_ORDINARY`, since similar rankers would raise the standard."""
_ERRORS = 2.5
_SURE = 4.0
_FEWEST, _FEWEST_IN_ORDER = 8, 8
"""A verdict takes `_FEWEST` queries, and a list shows an order from `_FEWEST_IN_ORDER` items."""
_MEMORY, _SHORT_MEMORY = 512, 48
_NEVER_OVERLAPPED, _OVERLAPS_TO_CLEAR = 48, 5
_LONG_ENOUGH_ALONE = 160

_MEAN = record(count="f8", total="f8", squares="f8")
_RANKERS = by_ranker(
    order=_MEAN,  # over distinct queries
    recent=_MEAN,  # over the requests that counted since it was found to be junk
    weight="f8",  # how far it counts as a peer, so that other junk does not lower the standard
    overlap="f8",
    length="f8",
    last="i8",  # the `bits` of its latest list
    compared="i8",
    overlapping="i8",
    since="f8",
    is_junk="?",
    is_disjoint="?",
)
_PAIRS = by_pair(met="f4", overlap="f4")
_Rankers = Annotated[Records, _RANKERS.for_kernels]
_Pairs = Annotated[Records, _PAIRS.for_kernels]


@inlined
def _add(mean: Any, value: float, memory: int) -> None:
    kept = 1 - 1 / memory
    mean.count, mean.total = kept * mean.count + 1, kept * mean.total + value
    mean.squares = kept * mean.squares + value * value


@inlined
def _bound(mean: Any, errors: float) -> float:
    """The mean, plus so many of its standard errors."""
    spread = max(mean.squares - mean.total**2 / mean.count, 0.0)
    return float((mean.total + errors * sqrt(spread)) / mean.count)


@inlined
def _measure(seen: Observations, request: Any, i: int, rankers: Records, pairs: Records) -> None:
    own = seen.lists[unsigned(request.first_list + i)]
    ranker = rankers[unsigned(own.slot)]
    # With no query text, only its list can show that a ranker was asked something new.
    if own.head.bits == ranker.last and not request.has_query:
        return
    ranker.last = own.head.bits
    overlap, order, peers, shares_an_item = 0.0, 0.0, 0.0, False
    for j in range(request.lists):
        peer = seen.lists[unsigned(request.first_list + j)]
        cell = unsigned(request.first_pair + i * request.lists + j)
        if j != i and peer.length and seen.is_trusted[unsigned(peer.slot)]:
            pair = pairs[unsigned(own.slot), unsigned(peer.slot)]
            if request.is_distinct:
                pair.met = min(pair.met + 1, _SHORT_MEMORY)
                pair.overlap += (seen.overlap[cell] - pair.overlap) / pair.met
            shares_an_item |= seen.overlap[cell] > 0
            # Near-copies are one system, whose agreement with itself sets no standard.
            if pair.overlap > LIKE_A_COPY:
                continue
            weight = rankers[unsigned(peer.slot)].weight + _LEAST_WEIGHT
            peers, overlap = peers + weight, overlap + weight * seen.overlap[cell]
            # A list of a few items, or of ties, shows no order, and is judged by its overlap.
            has_order = seen.order[cell] > -2 and own.length >= _FEWEST_IN_ORDER
            order += weight * (seen.order[cell] if has_order else seen.overlap[cell] / 2)
    if not peers:
        return
    if not ranker.compared:
        ranker.since = request.time
    if ranker.is_junk:
        _add(ranker.recent, order / peers, _SHORT_MEMORY)
    if request.is_distinct or shares_an_item:
        ranker.compared += 1
        ranker.overlapping += shares_an_item
    if request.is_distinct:
        _add(ranker.order, order / peers, _MEMORY)
        ranker.overlap += (overlap / peers - ranker.overlap) / ranker.order.count
        ranker.length += (own.length - ranker.length) / ranker.order.count


@inlined
def _judge(ranker: Any, best: float, may_accuse: bool) -> bool:
    """Bring a ranker's flags up to date. Returns whether one changed."""
    was = ranker.is_junk, ranker.is_disjoint
    if ranker.is_junk:
        recent = ranker.recent
        if recent.count > 8 and _bound(recent, -_SURE) > 0 and _bound(recent, 0.0) > _MENDED * best:
            # The ranker has mended, so its agreement while it was broken is forgotten.
            ranker.order.count, ranker.order.total = recent.count, recent.total
            ranker.order.squares, ranker.is_junk = recent.squares, False
    elif may_accuse and ranker.order.count > _FEWEST - 1:
        limit = max(_OFF_TOPIC * best, min(_UNORDERED * best, _OF_OVERLAP * ranker.overlap))
        # Short lists often share nothing by chance, so one good answer is assumed to be due.
        due = best * min(max(10 / ranker.length, 0.4), 1.0) / ranker.order.count
        if _bound(ranker.order, 0.0) < limit and _bound(ranker.order, _ERRORS) + due < limit:
            ranker.is_junk = True
            ranker.recent.count = ranker.recent.total = ranker.recent.squares = 0
    if ranker.overlapping >= (_OVERLAPS_TO_CLEAR if ranker.is_disjoint else 1):
        ranker.is_disjoint = False
    elif ranker.is_junk or ranker.compared >= _NEVER_OVERLAPPED:
        ranker.is_disjoint = True
    return bool(was != (ranker.is_junk, ranker.is_disjoint))


@Kernel
def _observe(seen: Observations, rankers: _Rankers, pairs: _Pairs) -> int:
    for position in range(len(seen.requests)):
        request = seen.requests[position]
        if not request.counts or request.answers < 2:
            continue
        best, sure = 0.0, 0
        for i in range(request.lists):
            answer = seen.lists[unsigned(request.first_list + i)]
            ranker = rankers[unsigned(answer.slot)]
            # A ranker that is reported for another reason keeps its healthy past.
            if answer.length and (seen.is_trusted[unsigned(answer.slot)] or ranker.is_junk):
                _measure(seen, request, i, rankers, pairs)
            order = ranker.order
            is_sure = order.count > 3 and _bound(order, -2.0) > 0
            if is_sure and seen.is_trusted[unsigned(answer.slot)]:
                best, sure = max(best, min(order.total / order.count, _ORDINARY)), sure + 1
        is_due = False
        for index in range(request.first_list, request.first_list + request.lists):
            answer = seen.lists[unsigned(index)]
            ranker = rankers[unsigned(answer.slot)]
            if answer.length and (seen.is_trusted[unsigned(answer.slot)] or ranker.is_junk):
                is_due |= _judge(ranker, best, sure > 1)
                ranker.weight = min(
                    max(ranker.order.total / (ranker.order.count + 1), 0), _ORDINARY
                )
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Junk(Detector):
    """Keeps each ranker's long-run agreement with its trusted peers."""

    name = "junk"
    TABLES: ClassVar = {"rankers": _RANKERS, "pairs": _PAIRS}
    compares_rankers = True
    rankers: Records
    pairs: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, self.rankers, self.pairs)

    def signs(self, review: Review) -> Iterator[Sign]:
        rankers, order = self.rankers, self.rankers["order"]
        means = order["total"] / order["count"].clip(1)
        for slot in slots_where(rankers["is_junk"] & ~review.is_exempt):
            evidence = {"agreement": means[slot], "peers_agreement": means.max()}
            reason = "It agrees with the other rankers no better than chance."
            yield self._sign(DEGRADED, [slot], reason, evidence)
        is_judged = (
            review.is_present
            & ~review.is_exempt
            & (review.suspicion < 1)
            & (review.is_trusted | rankers["is_junk"])
        )
        judged = review.by_name(slots_where(is_judged & ~rankers["is_junk"]))
        disjoint = slots_where(rankers["is_disjoint"] & is_judged)
        is_pair = len(judged) == 2
        for slots in [judged] if is_pair and sorted(judged) == disjoint else zip(disjoint):
            reason = "It shares no item with any other ranker, so its ids may differ in form."
            yield self._sign(NO_OVERLAP, list(slots), reason, {"overlapping": 0})
        if is_pair and not disjoint and order["count"][judged].min() >= _LONG_ENOUGH_ALONE:
            errors = (order["total"] / np.sqrt(order["squares"] + 1e-300))[judged].min()
            if errors < (_SURE if review.is_open(DRIFTED_APART, judged[0]) else 1):
                reason = "It has never agreed with the only other ranker better than chance."
                yield self._sign(DRIFTED_APART, judged, reason, {"agreement": means[judged].min()})

    def _sign(self, kind: str, slots: list[int], reason: str, evidence: dict[str, Any]) -> Sign:
        ranker = self.rankers[slots[0]]
        evidence = {"requests": int(ranker["compared"]), **evidence}
        return Sign(kind, slots[0], reason, ranker["since"], 0, evidence, slots[1:])
