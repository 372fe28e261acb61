"""How alike each pair of lists is, request by request. The learner and the monitor share it."""

from math import nan, sqrt
from typing import NamedTuple

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.kernels.compiled import Floats, Kernel, unsigned
from ulara.fusion.kernels.space import Space

_HEAD = 100


class Agreement(NamedTuple):
    """For each request of n lists in turn, n × n values by rows; NaN where there is no evidence."""

    overlap: Floats
    """From 0 to 1: whether the two lists hold the same items near the top."""
    order: Floats
    """From -1 to 1: whether the column's list favours the items that the row's list puts first."""


@Kernel
def _measure(space: Space, first: int, end: int, agreement: Agreement) -> None:
    items, lists, links, vote = space.items, space.lists, space.indexes, space.keys
    overlap, order = agreement
    base = 0
    for request_index in range(first, end):
        request = space.requests[request_index]
        count = request.end_list - request.first_list
        for index in range(request.first_item, request.end_item):
            items[unsigned(index)].hits = -1
        # Each item keeps a chain of its entries, so only pairs that share an item cost anything.
        link = 0
        for i in range(count):
            row = lists[request.first_list + i]
            for entry in range(row.start, min(row.end, row.start + _HEAD)):
                item = items[unsigned(space.item[unsigned(entry)])]
                mine = 1 / (60 + space.rank[unsigned(entry)])
                overlap[base + i * count + i] += mine * mine
                order[base + i * count + i] += mine
                other = item.hits
                vote[link], links[2 * link], links[2 * link + 1], item.hits = mine, i, other, link
                link += 1
                while other >= 0:
                    j, theirs = links[unsigned(2 * other)], vote[unsigned(other)]
                    overlap[unsigned(base + i * count + j)] += mine * theirs
                    order[unsigned(base + i * count + j)] += theirs
                    order[unsigned(base + j * count + i)] += mine
                    other = links[unsigned(2 * other + 1)]
        for i in range(count):
            row = lists[request.first_list + i]
            length = min(row.end - row.start, _HEAD)
            mean = order[base + i * count + i] / length
            spread = overlap[base + i * count + i] - length * mean * mean
            for j in range(count):
                if j != i:
                    product = overlap[base + max(i, j) * count + min(i, j)]
                    centred = product - mean * order[base + i * count + j]
                    norm = sqrt(spread * overlap[base + j * count + j])
                    order[base + i * count + j] = centred / norm if spread > 1e-15 else nan
        for i in range(count):
            for j in range(i):
                norm = sqrt(overlap[base + i * count + i] * overlap[base + j * count + j])
                overlap[base + i * count + j] /= norm
                overlap[base + j * count + i] = overlap[base + i * count + j]
        for i in range(count):
            row = lists[request.first_list + i]
            overlap[base + i * count + i] = 1.0 if row.end > row.start else nan
            order[base + i * count + i] = nan
        base += count * count


def measure(requests: Requests, pairs: int) -> Agreement:
    """Compare the lists of each request. `pairs` is the sum over requests of lists squared."""
    agreement = Agreement(np.zeros(pairs), np.zeros(pairs))
    _measure.run(requests.space, requests.first, requests.end, agreement)
    return agreement
