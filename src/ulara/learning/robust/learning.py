"""The default method's sums: how the rankers have agreed lately."""

from typing import Any

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.robust_worth import log_spread
from ulara.kernels.buffers import HEAD, Buffers
from ulara.kernels.compiled import Indexes, Kernel, Matrix, inlined, unsigned
from ulara.learning.agreement import MASS, Agreement
from ulara.learning.sums import Shape, Sums

SHAPE = Shape(own=3, pairs=5)
ENTRIES, SPREAD, SPREAD_COUNT = range(3)
"""By ranker: the entries that were evidence of order, and the log spreads of its scores."""
MET, OVERLAP, ORDER, ORDER_COUNT, BEYOND_CHANCE = range(5)
"""By pair, over the requests that both answered. `MET` counts them, and a ranker's own answers."""
DECAY = 0.5 ** (1 / 30)
"""What is left of old evidence after one more request of the stream."""
FORGOTTEN = 1e-3
"""With fewer answers than this left, about 460 requests after its last, a ranker is new again."""
_SHORT_LIST = 10


@inlined
def _fade(values: Any, decay: float) -> None:
    for index in range(len(values)):
        # Left to fade for ever, a sum would become subnormal, which is slow.
        value = values[index]
        values[index] = value * decay if abs(value) > 1e-30 else 0.0


@Kernel
def _add(
    buffers: Buffers,
    first: int,
    end: int,
    slots: Indexes,
    agreement: Agreement,
    decay: float,
    sums: Sums,
) -> None:
    overlap, order = agreement
    own, pairs, base, cell = sums.own, sums.pairs, buffers.requests[first].first_list, 0
    for request_index in range(first, end):
        _fade(own.flat, decay)
        _fade(pairs.flat, decay)
        request = buffers.requests[request_index]
        for i in range(request.first_list, request.end_list):
            row, mine = buffers.lists[unsigned(i)], unsigned(slots[i - base])
            length = min(row.end - row.start, HEAD)
            if length and buffers.rank[row.start + length - 1] > buffers.rank[row.start]:
                own[mine, ENTRIES] += length - 1
            spread = log_spread(buffers, row)
            if spread > -np.inf:
                own[mine, SPREAD] += spread
                own[mine, SPREAD_COUNT] += 1
            shortness = 1 / (1 + (length / _SHORT_LIST) ** 4)
            chance = MASS[unsigned(length)] / (request.end_item - request.first_item)
            for j in range(request.first_list, request.end_list):
                other, theirs = buffers.lists[unsigned(j)], unsigned(slots[unsigned(j - base)])
                if length and other.end > other.start:
                    by_chance = chance * MASS[min(other.end - other.start, HEAD)]
                    pairs[MET, mine, theirs] += 1
                    pairs[OVERLAP, mine, theirs] += overlap[cell]
                    if order[cell] > -2:
                        pairs[ORDER, mine, theirs] += order[cell]
                        pairs[ORDER_COUNT, mine, theirs] += 1
                    pairs[BEYOND_CHANCE, mine, theirs] += shortness * (overlap[cell] - by_chance)
                cell += 1


def learn(
    requests: Requests, slots: Indexes, agreement: Agreement, partitions: int, sums: Sums
) -> None:
    """Fade the old evidence and add the new. `slots` is by list.

    For each request that one partition sees, the stream has had about `partitions`.
    """
    decay = DECAY**partitions
    _add.run(requests.buffers, requests.first, requests.end, slots, agreement, decay, sums)


def order_agreement(sums: Sums) -> Matrix:
    """Recent means by pair, NaN without evidence. Feedback tells by them who has changed."""
    counts = sums.pairs[ORDER_COUNT]
    means: Matrix = sums.pairs[ORDER] / np.where(counts > FORGOTTEN, counts, np.nan)
    return means
