"""The default method's learner: how the rankers have agreed over thousands of distinct queries.

Each sum is kept twice. The running sums take in every distinct query. Weights come from the sums
in force, which are a copy of them that is renewed only when the weights have really moved. Since
that copy is stored, a repeated query gets the same page from every reader and after a restart.
"""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ulara.fusion.method import DEFAULT_LEARNER
from ulara.fusion.robust_worth import log_spread, matched_end
from ulara.fusion.weights import Weights
from ulara.kernels.buffers import HEAD, Buffers
from ulara.kernels.compiled import Flags, Indexes, Kernel, Matrices, Matrix, inlined, unsigned
from ulara.learning.agreement import ORDER_OF_EQUALS, Agreement
from ulara.learning.learner import Learned, Learner, Step, Upgrade, register
from ulara.learning.peers import (
    COLUMNS,
    FORGOTTEN,
    MET,
    ORDER,
    OVERLAP,
    WEIGHT,
    fullness,
    is_known,
    weigh,
)
from ulara.learning.sums import Shape, Sums

_SPREAD, _SPREAD_COUNT, _OWN = range(3)
"""The sums by ranker: the log spreads of its scores, and how many there were."""
_PAIRS = 3
_RUNNING, _IN_FORCE = range(2)
SHAPE = Shape(totals=1, own=2 * _OWN, pairs=2 * _PAIRS)
"""The total counts distinct queries. The running sums come first, and then those in force."""

HALF_LIFE = 2000
"""Evidence halves in this many of a partition's distinct queries."""
_STRIDE = 16
"""The running sums fade, and are compared with those in force, once in this many queries."""
_DECAY = 0.5 ** (_STRIDE / HALF_LIFE)
_FEW_ANSWERS = 32
"""Until a ranker has given this many answers, the sums are compared after each one."""
_WEIGHT_TOLERANCE, _SPREAD_TOLERANCE = 0.05, 0.15
_IDLE_AFTER = 100_000
_GRAIN = 2.0**-40


@inlined
def _length(buffers: Buffers, row: Any) -> int:
    """How many entries are evidence. A ranker that says that nothing matched has given none."""
    return unsigned(0 if row.matched_nothing else min(matched_end(buffers, row) - row.start, HEAD))


@inlined
def _add_query(buffers: Buffers, request: Any, base: int, cell: int, lists: Any, sums: Any) -> bool:
    """Add one request to the running sums, and say whether a ranker in it has few answers."""
    slots, (overlap, order), is_trusted = lists
    has_newcomer, first = False, request.first_list
    for i in range(request.first_list, request.end_list):
        row, mine = buffers.lists[unsigned(i)], unsigned(slots[unsigned(i - base)])
        length = _length(buffers, row)
        if length and is_trusted[mine]:
            has_newcomer |= sums.pairs[MET, mine, mine] < _FEW_ANSWERS
            spread = log_spread(buffers, row)
            if spread > -np.inf:
                sums.own[mine, _SPREAD] += spread
                sums.own[mine, _SPREAD_COUNT] += 1
            for j in range(request.first_list, request.end_list):
                other, theirs = buffers.lists[unsigned(j)], unsigned(slots[unsigned(j - base)])
                other_length = _length(buffers, other)
                if other_length and is_trusted[theirs]:
                    at = unsigned(cell + (i - first) * (request.end_list - first) + j - first)
                    best = ORDER_OF_EQUALS[length, other_length]
                    sums.pairs[MET, mine, theirs] += 1
                    sums.pairs[OVERLAP, mine, theirs] += fullness(length) if i == j else overlap[at]
                    # A list that gives no order, only ties or one item, is taken to be in order.
                    in_order = order[at] / best if order[at] > -2 else overlap[at]
                    sums.pairs[ORDER, mine, theirs] += in_order
    return has_newcomer


@inlined
def _faded(value: float) -> float:
    # Left to fade for ever, a sum would become subnormal, which is slow.
    return value * _DECAY if abs(value) > 1e-30 else 0.0


@inlined
def _fade(sums: Any) -> None:
    for i in range(len(sums.own)):
        for column in range(_OWN):
            sums.own[i, column] = _faded(sums.own[i, column])
        for layer in range(_PAIRS):
            for j in range(len(sums.own)):
                sums.pairs[layer, i, j] = _faded(sums.pairs[layer, i, j])


@inlined
def _has_spread_moved(own: Matrix, slot: int) -> bool:
    count, count_in_force = own[slot, _SPREAD_COUNT], own[slot, _OWN + _SPREAD_COUNT]
    if min(count, count_in_force) <= FORGOTTEN:
        return bool(max(count, count_in_force) > FORGOTTEN)
    change = own[slot, _SPREAD] / count - own[slot, _OWN + _SPREAD] / count_in_force
    return bool(abs(change) > _SPREAD_TOLERANCE)


@inlined
def _has_moved(sums: Any, is_trusted: Flags, tables: Matrices) -> bool:
    """Whether the running sums would give other weights or usual spreads than those in force."""
    for half in range(2):
        weigh(sums.pairs[half * _PAIRS : (half + 1) * _PAIRS], is_trusted, tables[half])
    running, in_force = tables[_RUNNING], tables[_IN_FORCE]
    for slot in range(len(running)):
        change = abs(running[slot, WEIGHT] - in_force[slot, WEIGHT])
        if (
            change > _WEIGHT_TOLERANCE * max(in_force[slot, WEIGHT], 1.0)
            or is_known(running, slot) != is_known(in_force, slot)
            or _has_spread_moved(sums.own, slot)
        ):
            return True
    return False


@inlined
def _bring_into_force(sums: Any) -> None:
    for i in range(len(sums.own)):
        for column in range(_OWN):
            sums.own[i, _OWN + column] = sums.own[i, column]
        for layer in range(_PAIRS):
            for j in range(len(sums.own)):
                sums.pairs[_PAIRS + layer, i, j] = sums.pairs[layer, i, j]


@Kernel
def _learn(
    buffers: Buffers,
    first: int,
    end: int,
    slots: Indexes,
    agreement: Agreement,
    is_distinct: Flags,
    is_trusted: Flags,
    sums: Sums,
    tables: Matrices,
) -> None:
    base, cell, lists = buffers.requests[first].first_list, 0, (slots, agreement, is_trusted)
    for index in range(first, end):
        request = buffers.requests[index]
        if is_distinct[index - first]:
            has_newcomer = _add_query(buffers, request, base, cell, lists, sums)
            sums.totals[0] += 1
            is_stride = int(sums.totals[0]) % _STRIDE == 0
            if is_stride:
                _fade(sums)
            if (is_stride or has_newcomer) and _has_moved(sums, is_trusted, tables):
                _bring_into_force(sums)
        cell += (request.end_list - request.first_list) ** 2


def learn(step: Step, sums: Sums) -> None:
    """Add the trusted lists of distinct queries, and renew the sums in force if they have moved."""
    requests, tables = step.requests, np.empty((2, len(sums.own), COLUMNS))
    _learn.run(
        requests.buffers,
        requests.first,
        requests.end,
        step.slots,
        step.agreement,
        step.is_distinct,
        step.is_trusted,
        sums,
        tables,
    )


@Kernel
def _weigh_in_force(pairs: Matrices, is_included: Flags, table: Matrix) -> float:
    """Fill the table with weights of which the largest is 1, and return a newcomer's weight."""
    weigh(pairs[_PAIRS:], is_included, table)
    largest = 1.0
    for slot in range(len(table)):
        largest = max(largest, table[slot, WEIGHT])
    # Rounding gives rankers with the same record the same weight, whatever their slots.
    for slot in range(len(table)):
        table[slot, WEIGHT] = int(table[slot, WEIGHT] / largest / _GRAIN + 0.5) * _GRAIN
    return int(1 / largest / _GRAIN + 0.5) * _GRAIN


def weights(learned: Learned) -> Weights:
    """The rankers' weights, and the usual spread of the scores of those that send any."""
    rankers, sums = learned.rankers, learned.sums
    spreads = {
        ranker: spread / count
        for ranker, (_, _, spread, count) in zip(rankers, sums.own.tolist(), strict=True)
        if count > FORGOTTEN
    }
    is_included = np.array([ranker not in learned.left_out for ranker in rankers], bool)
    table = np.empty((len(rankers), COLUMNS))
    newcomer = _weigh_in_force.run(sums.pairs, is_included, table)
    return Weights(dict(zip(rankers, table[:, WEIGHT].tolist(), strict=True)), newcomer, spreads)


def _digest(sums: Sums) -> int:
    own = xxh3_64_intdigest(sums.own[:, _OWN:].tobytes())
    return xxh3_64_intdigest(sums.pairs[_PAIRS:].data, own)


def _from_version_1(old: Sums) -> Sums:
    """Version 1 had one copy, of about its last 40 requests, and did not scale order agreement."""
    met, overlap, order, order_count, _ = old.pairs
    unordered = overlap * (1 - order_count / np.where(met > 0, met, 1))
    pairs = np.stack((met, overlap, order / ORDER_OF_EQUALS[20, 20] + unordered))
    return Sums(np.zeros(1), np.tile(old.own[:, 1:], 2), np.tile(pairs, (2, 1, 1)))


register(
    Learner(
        DEFAULT_LEARNER,
        SHAPE,
        learn,
        {DEFAULT_LEARNER: weights},
        idle_after=_IDLE_AFTER,
        upgrades=[Upgrade(Shape(own=3, pairs=5), _from_version_1)],
        digest=_digest,
    )
)
