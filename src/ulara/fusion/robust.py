"""The default method: trust rankers that agree with the pool, and let copies share one vote."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulara.fusion.agreement import Agreement
from ulara.fusion.batch import Requests
from ulara.fusion.kernels.compiled import Floats, Indexes, Kernel, Matrix, inlined, unsigned
from ulara.fusion.kernels.space import Space
from ulara.fusion.robust_pairs import HEAD, MASS, measure
from ulara.fusion.robust_trust import Record, weigh
from ulara.fusion.robust_worth import apply_confidence, fill_worth, log_spread
from ulara.fusion.sums import Shape, Sums
from ulara.fusion.weights import Weights

__all__ = [
    "DECAY",
    "SHAPE",
    "apply_confidence",
    "fill_worth",
    "learn",
    "order_agreement",
    "weights",
]

SHAPE = Shape(own=3, pairs=6)
_ENTRIES, _SPREAD, _SPREAD_COUNT = range(3)
_MET, _OVERLAP, _ORDER, _BEYOND_CHANCE, _WATCHED, _WATCHED_COUNT = range(6)
DECAY = 0.5 ** (1 / 30)
"""What is left of old evidence after one more request."""
_FORGOTTEN = 1e-3
"""With fewer answers than this left, about 460 requests after its last, a ranker is new again."""
_SHORT_LIST = 10
_FEWEST_TO_JUDGE = 3
_DIGITS = 12


@inlined
def _faded(value: float) -> float:
    # Left to fade for ever, a sum would become subnormal, which is slow.
    return value * DECAY if abs(value) > 1e-30 else 0.0


@inlined
def _fade(sums: Sums) -> None:
    own, pairs = sums.own, sums.pairs
    for i in range(len(own)):
        for column in range(own.shape[1]):
            own[i, column] = _faded(own[i, column])
    for layer in range(len(pairs)):
        for i in range(len(own)):
            for j in range(len(own)):
                pairs[layer, i, j] = _faded(pairs[layer, i, j])


@inlined
def _add_list(
    space: Space, request: Any, i: int, slots: Indexes, overlap: Floats, order: Floats, sums: Sums
) -> None:
    """Add what list i shows, given its row of each matrix."""
    row, mine, pairs = space.lists[unsigned(request.first_list + i)], unsigned(slots[i]), sums.pairs
    length = min(row.end - row.start, HEAD)
    if length == 0:
        return
    if space.rank[row.start + length - 1] > space.rank[row.start]:
        sums.own[mine, _ENTRIES] += length - 1
    spread = log_spread(space, row)
    if spread > -np.inf:
        sums.own[mine, _SPREAD] += spread
        sums.own[mine, _SPREAD_COUNT] += 1
    shortness = 1 / (1 + (length / _SHORT_LIST) ** 4)
    chance = MASS[unsigned(length)] / (request.end_item - request.first_item)
    for j in range(len(slots)):
        other, theirs = space.lists[unsigned(request.first_list + j)], unsigned(slots[j])
        if other.end > other.start:
            by_chance = chance * MASS[min(other.end - other.start, HEAD)]
            pairs[_MET, mine, theirs] += 1
            pairs[_OVERLAP, mine, theirs] += overlap[j]
            if order[j] > -2:
                pairs[_ORDER, mine, theirs] += order[j]
            pairs[_BEYOND_CHANCE, mine, theirs] += shortness * (overlap[j] - by_chance)


@Kernel
def _add(
    space: Space,
    first: int,
    end: int,
    slots: Indexes,
    agreement: Agreement,
    watched: Floats,
    sums: Sums,
) -> None:
    cell = offset = 0
    for request_index in range(first, end):
        _fade(sums)
        request = space.requests[request_index]
        count = request.end_list - request.first_list
        present = slots[offset : offset + count]
        for i in range(count):
            overlap, order = agreement.overlap[cell:], agreement.order[cell:]
            _add_list(space, request, i, present, overlap, order, sums)
            for j in range(count):
                if watched[cell + j] > -2:
                    sums.pairs[_WATCHED, present[i], present[j]] += watched[cell + j]
                    sums.pairs[_WATCHED_COUNT, present[i], present[j]] += 1
            cell += count
        offset += count


def learn(requests: Requests, slots: Indexes, agreement: Agreement, sums: Sums) -> None:
    """Fade the old evidence and add the new. `slots` is by list."""
    own = measure(requests, len(agreement.order))
    _add.run(requests.space, requests.first, requests.end, slots, own, agreement.order, sums)


def order_agreement(sums: Sums) -> Matrix:
    """Recent means by pair, NaN without evidence. Feedback tells by them who has changed."""
    counts = sums.pairs[_WATCHED_COUNT]
    means: Matrix = sums.pairs[_WATCHED] / np.where(counts > _FORGOTTEN, counts, np.nan)
    return means


def weights(rankers: Sequence[str], sums: Sums) -> Weights:
    """The rankers' weights, and the usual spread of the scores of those that send any."""
    spreads = {
        ranker: spread / count
        for ranker, (_, spread, count) in zip(rankers, sums.own.tolist(), strict=True)
        if count > _FORGOTTEN
    }
    known = np.flatnonzero(sums.pairs[_MET].diagonal() > _FORGOTTEN).astype(np.int32)
    if len(known) < _FEWEST_TO_JUDGE:
        return Weights(dict.fromkeys(rankers, 1.0), spreads=spreads)
    _, own, pairs = sums if len(known) == len(rankers) else sums.only(known)
    record = Record(
        pairs[_MET], pairs[_OVERLAP], pairs[_ORDER], pairs[_BEYOND_CHANCE], own[:, _ENTRIES]
    )
    learned, fair = weigh(record)
    values, largest = np.full(len(rankers), fair), learned.max()
    values[known] = learned
    # Rankers with the same record get the same weight, whatever the order of their slots.
    values = (values / largest).round(_DIGITS)
    return Weights.relative(rankers, values, round(fair / largest, _DIGITS))._replace(
        spreads=spreads
    )
