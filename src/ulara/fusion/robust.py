"""The default method: trust rankers that agree with the pool, and let copies share one vote."""

from collections.abc import Sequence

import numpy as np

from ulara.fusion.agreement import Agreement
from ulara.fusion.batch import Requests
from ulara.fusion.kernels.compiled import Indexes, Kernel, Matrix, unsigned
from ulara.fusion.kernels.space import Space
from ulara.fusion.sums import Shape, Sums
from ulara.fusion.weights import Weights

SHAPE = Shape(pairs=4)
_OVERLAP, _OVERLAP_COUNT, _ORDER, _ORDER_COUNT = range(4)
DECAY = 0.5 ** (1 / 30)
"""What is left of old evidence after one more request."""


@Kernel
def _fill_worth(space: Space, first: int, end: int) -> None:
    for list_index in range(space.requests[first].first_list, space.requests[end - 1].end_list):
        row = space.lists[list_index]
        row.gap = 0.0
        if row.end == row.start:
            continue
        low = space.score[row.end - 1]
        span = space.score[row.start] - low
        for entry in range(row.start, row.end):
            by_rank = 31 / (30 + space.rank[unsigned(entry)])
            by_score = (space.score[unsigned(entry)] - low) / span
            space.worth[unsigned(entry)] = by_rank + (
                by_score if row.scored and span > 0 else by_rank
            )


def fill_worth(requests: Requests) -> None:
    """Write each entry's worth to `space.worth`."""
    _fill_worth.run(requests.space, requests.first, requests.end)


@Kernel
def _add(
    space: Space, first: int, end: int, slots: Indexes, agreement: Agreement, sums: Sums
) -> None:
    pairs = sums.pairs
    cell = offset = 0
    for request_index in range(first, end):
        for layer in range(pairs.shape[0]):
            for i in range(pairs.shape[1]):
                for j in range(pairs.shape[2]):
                    pairs[layer, i, j] *= DECAY
        count = space.requests[request_index].end_list - space.requests[request_index].first_list
        for i in range(offset, offset + count):
            for j in range(offset, offset + count):
                if agreement.overlap[cell] > -2:
                    pairs[_OVERLAP, slots[i], slots[j]] += agreement.overlap[cell]
                    pairs[_OVERLAP_COUNT, slots[i], slots[j]] += 1
                if agreement.order[cell] > -2:
                    pairs[_ORDER, slots[i], slots[j]] += agreement.order[cell]
                    pairs[_ORDER_COUNT, slots[i], slots[j]] += 1
                cell += 1
        offset += count


def learn(requests: Requests, slots: Indexes, agreement: Agreement, sums: Sums) -> None:
    """Fade the old evidence and add the new. `slots` is by list."""
    _add.run(requests.space, requests.first, requests.end, slots, agreement, sums)


def order_agreement(sums: Sums) -> Matrix:
    """Recent means by pair, NaN without evidence. Feedback tells by them who has changed."""
    counts = sums.pairs[_ORDER_COUNT]
    means: Matrix = sums.pairs[_ORDER] / np.where(counts > 1e-3, counts, np.nan)
    return means


def weights(rankers: Sequence[str], sums: Sums) -> Weights:
    """Share times trust."""
    if len(rankers) <= 2:
        return Weights(dict.fromkeys(rankers, 1.0))
    alike = (sums.pairs[_OVERLAP] / (sums.pairs[_OVERLAP_COUNT] + 1e-9)) ** 4
    np.fill_diagonal(alike, 1)
    order = sums.pairs[_ORDER] / (sums.pairs[_ORDER_COUNT] + 1e-9)
    share, trust = 1 / alike.sum(1), np.ones(len(rankers))
    for _ in range(5):
        voice = (1 - alike) * share * trust
        agreement = ((order * voice).sum(1) / (voice.sum(1) + 1e-12)).clip(0)
        if agreement.max() > 0:
            trust = np.minimum(1, agreement / (0.8 * agreement.max()))
    return Weights.relative(rankers, share * trust, float((share * trust).mean()))
