"""How alike each pair of lists is, request by request. The learner and the monitor share it.

Place p of n votes ln((n + 1) / p). That curve has nearly the same shape for every n, so one
threshold serves lists of 10 and of 100, and the same items in another order are no copy.
"""

from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.kernels.compiled import Floats, Kernel, inlined, unsigned
from ulara.fusion.kernels.space import Space

HEAD = 100
_LOG = np.log(np.arange(HEAD + 2.0).clip(1))
_VOTES = [_LOG[length + 1] - _LOG[1 : length + 1] for length in range(1, HEAD + 1)]
MASS = np.array([0.0, *(votes.sum() / np.linalg.norm(votes) for votes in _VOTES)])
"""By length: the sum of a list's votes, once scaled to a vector of length 1."""


class Agreement(NamedTuple):
    """For each request of n lists in turn, n × n values by rows; NaN where there is no evidence."""

    overlap: Floats
    """From 0 to 1: whether the two lists hold the same items near the top."""
    order: Floats
    """From -1 to 1: whether the column's list favours the items that the row's list puts first."""


@inlined
def _multiply(space: Space, request: Any, products: Floats, shared: Floats) -> None:
    """By pair, over the items of both: the sum of the votes' products, and of the column's."""
    items, links, vote = space.items, space.indexes, space.keys
    count, link = request.end_list - request.first_list, 0
    for index in range(request.first_item, request.end_item):
        items[unsigned(index)].hits = -1
    # Each item keeps a chain of its entries, so only pairs that share an item cost anything.
    for i in range(count):
        row = space.lists[unsigned(request.first_list + i)]
        length, rank, mine = min(row.end - row.start, HEAD), 0.0, 0.0
        for place in range(length):
            entry = unsigned(row.start + place)
            if space.rank[entry] != rank:
                rank, mine = space.rank[entry], _LOG[length + 1] - _LOG[unsigned(place + 1)]
            item = items[unsigned(space.item[entry])]
            products[unsigned(i * count + i)] += mine * mine
            shared[unsigned(i * count + i)] += mine
            other = item.hits
            vote[link], links[2 * link], links[2 * link + 1], item.hits = mine, i, other, link
            link += 1
            while other >= 0:
                j, theirs = links[unsigned(2 * other)], vote[unsigned(other)]
                products[unsigned(i * count + j)] += mine * theirs
                shared[unsigned(i * count + j)] += theirs
                shared[unsigned(j * count + i)] += mine
                other = links[unsigned(2 * other + 1)]


@inlined
def _to_cosines(space: Space, request: Any, overlap: Floats, order: Floats) -> None:
    count = request.end_list - request.first_list
    for i in range(count):
        row = space.lists[unsigned(request.first_list + i)]
        length = min(row.end - row.start, HEAD)
        mean = order[i * count + i] / length
        spread = overlap[i * count + i] - length * mean * mean
        for j in range(count):
            centred = overlap[max(i, j) * count + min(i, j)] - mean * order[i * count + j]
            norm = sqrt(spread * overlap[j * count + j])
            order[i * count + j] = centred / norm if spread > 1e-9 and j != i else nan
    for i in range(count):
        for j in range(i):
            overlap[i * count + j] /= sqrt(overlap[i * count + i] * overlap[j * count + j])
            overlap[j * count + i] = overlap[i * count + j]
    for i in range(count):
        overlap[i * count + i] = 1.0 if overlap[i * count + i] > 0 else nan


@Kernel
def _measure(space: Space, first: int, end: int, agreement: Agreement) -> None:
    base = 0
    for request_index in range(first, end):
        request = space.requests[request_index]
        overlap, order = agreement.overlap[base:], agreement.order[base:]
        _multiply(space, request, overlap, order)
        _to_cosines(space, request, overlap, order)
        base += (request.end_list - request.first_list) ** 2


def measure(requests: Requests, pairs: int) -> Agreement:
    """Compare the lists of each request. `pairs` is the sum over requests of lists squared."""
    agreement = Agreement(np.zeros(pairs), np.zeros(pairs))
    _measure.run(requests.space, requests.first, requests.end, agreement)
    return agreement
