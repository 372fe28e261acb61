"""How alike each pair of lists is, request by request. The learner and the monitor share it.

Place p of n votes ln((n + 1) / p). That curve has nearly the same shape for every n, so one
threshold serves lists of 10 and of 100, and the same items in another order are no copy.
"""

from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.robust_worth import matched_end
from ulara.kernels import simd
from ulara.kernels.buffers import HEAD, Buffers
from ulara.kernels.compiled import Floats, Indexes, Kernel, Matrix, inlined, signed, unsigned
from ulara.kernels.simd import LANES

_LOG = np.log(np.arange(HEAD + 2.0).clip(1))
_VOTES = [_LOG[length + 1] - _LOG[1 : length + 1] for length in range(1, HEAD + 1)]


def _order_of_equals() -> Matrix:
    votes, centred = np.zeros((2, HEAD + 1, HEAD))
    for length, own in enumerate(_VOTES, 1):
        votes[length, :length], centred[length, :length] = own, own - own.mean()
    ratios = np.ones((HEAD + 1, HEAD + 1))
    scales = np.linalg.norm(votes[2:], axis=1) / np.linalg.norm(centred[2:], axis=1)
    ratios[2:, 1:] = scales[:, None] * (centred[2:] @ votes[1:].T) / (votes[2:] @ votes[1:].T)
    # Rounding keeps the table, and so the kernels' cache, the same on every processor.
    return ratios.round(6)


ORDER_OF_EQUALS = _order_of_equals()
"""The ratio of order agreement to overlap for two lists in the same order, by their lengths."""


class Agreement(NamedTuple):
    """For each request of n lists in turn, n × n values by rows; NaN where there is no evidence."""

    overlap: Floats
    """From 0 to 1: whether the two lists hold the same items near the top."""
    order: Floats
    """From -1 to 1: whether the column's list favours the items that the row's list puts first."""


@inlined
def _cast_votes(buffers: Buffers, request: Any, starts: Indexes) -> None:
    """Lay the heads end to end: each entry's vote in `keys`, and its item's place in `indexes`.

    An item's place is where its eight `votes` begin.
    """
    items, link, places = buffers.items, 0, 0
    for index in range(request.first_list, request.end_list):
        row = buffers.lists[unsigned(index)]
        for entry in range(row.start, min(row.end, row.start + HEAD)):
            items[unsigned(buffers.item[unsigned(entry)])].hits = -1
    for i in range(request.end_list - request.first_list):
        row = buffers.lists[unsigned(request.first_list + i)]
        length, rank, vote = min(matched_end(buffers, row) - row.start, HEAD), 0.0, 0.0
        for place in range(length):
            entry = unsigned(row.start + place)
            if buffers.rank[entry] != rank:
                rank, vote = buffers.rank[entry], _LOG[length + 1] - _LOG[unsigned(place + 1)]
            item = items[unsigned(buffers.item[entry])]
            item.hits = own = signed(min(unsigned(signed(item.hits)), unsigned(places)))
            buffers.keys[unsigned(link)], buffers.indexes[unsigned(link)] = vote, own
            link, places = link + 1, places + LANES * (own == places)
        starts[unsigned(i + 1)] = link


@inlined
def _spread(buffers: Buffers, starts: Indexes, first: int, end: int, factor: float) -> None:
    """Put each list's votes, times the factor, in its own element of the items' vectors."""
    for j in range(first, end):
        for link in range(starts[unsigned(j)], starts[unsigned(j + 1)]):
            lane = unsigned(buffers.indexes[unsigned(link)] + j - first)
            buffers.votes[lane] = factor * buffers.keys[unsigned(link)]


@inlined
def _multiply(
    buffers: Buffers, count: int, starts: Indexes, products: Floats, shared: Floats
) -> None:
    """By pair, over the items of both: the sum of the votes' products, and of the column's.

    The last columns go first, so a vector's unused elements land only on cells not yet written.
    """
    for first in range((count - 1) // LANES * LANES, -1, -LANES):
        end = min(first + LANES, count)
        _spread(buffers, starts, first, end, 1.0)
        for i in range(count):
            product = total = simd.zeros()
            for link in range(starts[unsigned(i)], starts[unsigned(i + 1)]):
                place, vote = buffers.indexes[unsigned(link)], buffers.keys[unsigned(link)]
                product = simd.add_scaled(product, buffers.votes, place, vote)
                total = simd.add_scaled(total, buffers.votes, place, 1.0)
            simd.store(products, i * count + first, product)
            simd.store(shared, i * count + first, total)
        _spread(buffers, starts, first, end, 0.0)


@inlined
def _to_cosines(
    count: int, starts: Indexes, scales: Floats, overlap: Floats, order: Floats
) -> None:
    for i in range(count):
        scales[unsigned(i)] = 1 / sqrt(overlap[unsigned(i * count + i)])
    for i in range(count):
        own, length = unsigned(i * count + i), starts[unsigned(i + 1)] - starts[unsigned(i)]
        mean = order[own] / length
        spread = overlap[own] - length * mean * mean
        scale, centred_scale = scales[unsigned(i)], 1 / sqrt(spread) if spread > 1e-9 else nan
        for j in range(count):
            cell, theirs = unsigned(i * count + j), scales[unsigned(j)]
            order[cell] = (overlap[cell] - mean * order[cell]) * (centred_scale * theirs)
            overlap[cell] *= scale * theirs
        overlap[own], order[own] = 1.0 if length else nan, nan


@Kernel
def _measure(
    buffers: Buffers, first: int, end: int, starts: Indexes, scales: Floats, agreement: Agreement
) -> None:
    base = 0
    for request_index in range(first, end):
        request = buffers.requests[request_index]
        overlap, order = agreement.overlap[base:], agreement.order[base:]
        count = request.end_list - request.first_list
        _cast_votes(buffers, request, starts)
        _multiply(buffers, count, starts, overlap, order)
        _to_cosines(count, starts, scales, overlap, order)
        base += count * count


def measure(requests: Requests, pairs: int) -> Agreement:
    """Compare the lists of each request. `pairs` is the sum over requests of lists squared."""
    agreement = Agreement(np.empty(pairs + LANES), np.empty(pairs + LANES))
    lists = len(requests.rankers)
    scratch = np.zeros(lists + 1, np.int32), np.empty(lists)
    _measure.run(requests.buffers, requests.first, requests.end, *scratch, agreement)
    return Agreement(agreement.overlap[:pairs], agreement.order[:pairs])
