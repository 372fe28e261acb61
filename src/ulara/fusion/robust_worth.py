"""What one list says to the default method: each entry's worth, and how sure the list is."""

from math import exp, log, nan
from typing import Any

from ulara.fusion.batch import Requests
from ulara.fusion.method import Adjust
from ulara.fusion.weights import Weights
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, inlined, unsigned

_RANK_OFFSET, _SHORT_RANK_OFFSET = 30.0, 10.0
_CAUTIOUS_RANK_OFFSET = 61.0
"""This gives a long list the curve of RRF with k = 60."""
_HALF_BELIEVED = 50
_MOST_BEND = 2.0
_MOST_EXCESS = log(1.5)
_TOP, _DEPTH = 20, 100
_LEAST_MEAN = 0.02
UNMATCHED = 1e-9
"""Items that matched nothing count for this little, so they come last and keep their order."""


@inlined
def matched_end(buffers: Buffers, row: Any) -> int:
    """Return where a list's matches end. A keyword ranker may pad a short answer with scores of 0.

    The one 0 of scores that are scaled from 1 to 0 is not padding.
    """
    end: int = row.end
    if row.scored and end > row.start and buffers.score[row.start] > 0:
        while buffers.score[unsigned(end - 1)] == 0:
            end -= 1
        if end == row.end - 1 and buffers.score[row.start] == 1:
            return end + 1
    return end


@inlined
def _belief(length: int) -> float:
    """How far a list's scores are believed, from 0 to 1. A few scores say little of their scale."""
    return (length - 1) / (length + _HALF_BELIEVED)


@inlined
def _fill_list(buffers: Buffers, row: Any, is_cautious: bool) -> None:
    worth, end = buffers.worth, matched_end(buffers, row)
    length = end - row.start
    for entry in range(end, row.end):
        worth[unsigned(entry)] = UNMATCHED / buffers.rank[unsigned(entry)]
    # On a flat curve, a slightly lower weight would keep all of a short list off the page.
    flattest = _CAUTIOUS_RANK_OFFSET if is_cautious else _RANK_OFFSET
    offset = min(flattest, _SHORT_RANK_OFFSET + buffers.rank[end - 1])
    for entry in range(row.start, end):
        value = offset / (offset - 1 + buffers.rank[unsigned(entry)])
        # With a copy to read from, the last loop can use vector instructions.
        worth[unsigned(entry)] = buffers.keys[unsigned(entry)] = value
    # The rank curve stands in for missing scores, so that sending scores changes nobody's vote.
    has_scores = row.scored and buffers.score[row.start] > buffers.score[end - 1]
    source = buffers.score if has_scores else buffers.keys
    low = source[end - 1]
    span = source[row.start] - low
    if is_cautious or not span > 0:
        return
    above = by_rank = 0.0
    for entry in range(row.start, end):
        above, by_rank = above + (source[unsigned(entry)] - low), by_rank + worth[unsigned(entry)]
    # Rankers' scores fall in very different shapes. Scaling their odds by one factor brings them
    # near the rank curve, and keeps both the ends and the gaps that stand out.
    mean = min(max(above / span / length, _LEAST_MEAN), 1 - _LEAST_MEAN)
    target = min(by_rank / length, 1 - _LEAST_MEAN)
    bend = min((1 - mean) / mean * target / (1 - target), _MOST_BEND)
    part = _belief(length) / 2
    for entry in range(row.start, end):
        scaled = (source[unsigned(entry)] - low) / span
        bent = bend * scaled / (bend * scaled + (1 - scaled))
        worth[unsigned(entry)] += part * (bent - worth[unsigned(entry)])


@Kernel
def _fill_worth(buffers: Buffers, first: int, end: int, is_cautious: bool) -> None:
    for list_index in range(buffers.requests[first].first_list, buffers.requests[end - 1].end_list):
        row = buffers.lists[unsigned(list_index)]
        row.gap = 0.0
        if row.end > row.start:
            _fill_list(buffers, row, is_cautious)


def fill_worth(requests: Requests) -> None:
    """Write each entry's worth to `buffers.worth`: from 1 down, with scores or without them."""
    _fill_worth.run(requests.buffers, requests.first, requests.end, False)


def fill_cautious_worth(requests: Requests) -> None:
    """Do the same by rank alone, on a flatter curve.

    Junk then gets no further ahead of the items that other lists share than it does in RRF.
    """
    _fill_worth.run(requests.buffers, requests.first, requests.end, True)


@inlined
def log_spread(buffers: Buffers, row: Any) -> float:
    """Return how far a list's top scores stand above its later ones; NaN if they do not."""
    if not row.scored or row.end == row.start:
        return nan
    end = matched_end(buffers, row)
    low, top = buffers.score[min(end, row.start + _DEPTH) - 1], min(end - row.start, _TOP)
    above = 0.0
    for entry in range(row.start, row.start + top):
        above += buffers.score[unsigned(entry)] - low
    return log(above / top) if above / top > 0 else nan


@Kernel
def _apply_confidence(
    buffers: Buffers, first: int, usual: Floats, power: float, weights: Floats
) -> None:
    first_list = buffers.requests[first].first_list
    for index in range(len(weights)):
        row = buffers.lists[unsigned(first_list + index)]
        excess = log_spread(buffers, row) - usual[index]
        # NaN fails this test, and a muted list's negative weight is a mark that must stay as it is.
        if abs(excess) > 0 and weights[index] > 0:
            excess = min(max(excess, -_MOST_EXCESS), _MOST_EXCESS)
            weights[index] *= exp(power * _belief(matched_end(buffers, row) - row.start) * excess)


def by_confidence(requests: Requests, weights: Weights, power: float) -> Adjust | None:
    """Return what scales each list's weight by its scores' spread against its ranker's usual."""
    if not weights.spreads:
        return None
    usual = requests.looked_up(weights.spreads, nan, float)
    return lambda lists, by_list: _apply_confidence.run(
        lists.buffers, lists.first, usual, power, by_list
    )
