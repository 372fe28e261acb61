"""What one list says to the default method: each entry's worth, and how sure the list is."""

from math import exp, log, nan
from typing import Any

from ulara.fusion.batch import Requests
from ulara.fusion.method import Adjust
from ulara.fusion.weights import Weights
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, inlined, unsigned

RANK_OFFSET = 30.0
MOST_CONFIDENCE = 3.0
_LEAST_EXCESS = log(1 / 2)
"""A wide spread is a surer sign of a good list than a narrow one is of a poor list."""
_TOP, _DEPTH = 20, 100
_FEWEST_TO_STRETCH = 6
_HIGHEST_MEAN = 1 / 3
_LEAST_MEAN = 0.02


@inlined
def _fill_list(buffers: Buffers, row: Any, offset: float) -> None:
    worth, length = buffers.worth, row.end - row.start
    for entry in range(row.start, row.end):
        value = (offset + 1) / (offset + buffers.rank[unsigned(entry)])
        # With a copy to read from, the last loop can use vector instructions.
        worth[unsigned(entry)] = buffers.keys[unsigned(entry)] = value
    has_scores = row.scored and buffers.score[row.start] > buffers.score[row.end - 1]
    source = buffers.score if has_scores else buffers.keys
    low = source[row.end - 1]
    span = source[row.start] - low
    if not span > 0:
        return
    above = by_rank = 0.0
    for entry in range(row.start, row.end):
        above, by_rank = above + (source[unsigned(entry)] - low), by_rank + worth[unsigned(entry)]
    # Rankers' scores fall in very different shapes. Scaling their odds by one factor brings them
    # near the rank curve, and keeps both the ends and the gaps that stand out.
    mean = min(max(above / span / length, _LEAST_MEAN), 1 - _LEAST_MEAN)
    target = min(by_rank / length, _HIGHEST_MEAN)
    bend = (1 - mean) / mean * target / (1 - target)
    # Min-max would stretch any difference between two or three items over the whole range.
    part = min(1.0, (length - 1) / (_FEWEST_TO_STRETCH - 1)) / 2
    for entry in range(row.start, row.end):
        scaled = (source[unsigned(entry)] - low) / span
        bent = bend * scaled / (bend * scaled + (1 - scaled))
        worth[unsigned(entry)] += part * (bent - worth[unsigned(entry)])


@Kernel
def _fill_worth(buffers: Buffers, first: int, end: int, offset: float) -> None:
    for list_index in range(buffers.requests[first].first_list, buffers.requests[end - 1].end_list):
        row = buffers.lists[unsigned(list_index)]
        row.gap = 0.0
        if row.end > row.start:
            _fill_list(buffers, row, offset)


def fill_worth(requests: Requests) -> None:
    """Write each entry's worth to `buffers.worth`: from 1 down, with scores or without them."""
    _fill_worth.run(requests.buffers, requests.first, requests.end, RANK_OFFSET)


@inlined
def log_spread(buffers: Buffers, row: Any) -> float:
    """How far a list's top scores stand above its later ones; NaN if they do not."""
    if not row.scored or row.end == row.start:
        return nan
    low, top = buffers.score[min(row.end, row.start + _DEPTH) - 1], min(row.end - row.start, _TOP)
    above = 0.0
    for entry in range(row.start, row.start + top):
        above += buffers.score[unsigned(entry)] - low
    return log(above / top) if above / top > 0 else nan


@Kernel
def _apply_confidence(
    buffers: Buffers, first: int, usual: Floats, most: float, power: float, weights: Floats
) -> None:
    first_list, limit = buffers.requests[first].first_list, log(most)
    for index in range(len(weights)):
        row = buffers.lists[unsigned(first_list + index)]
        excess = log_spread(buffers, row) - usual[index]
        # NaN fails this test, and a muted list's negative weight is a mark that must stay as it is.
        if abs(excess) > 0 and weights[index] > 0:
            belief = min(1.0, (row.end - row.start - 1) / (_TOP - 1))
            weights[index] *= exp(power * belief * min(max(excess, -limit, _LEAST_EXCESS), limit))


def by_confidence(requests: Requests, weights: Weights, power: float) -> Adjust | None:
    """Return what scales each list's weight by its scores' spread against its ranker's usual."""
    if not weights.spreads:
        return None
    usual = requests.looked_up(weights.spreads, nan, float)
    return lambda lists, by_list: _apply_confidence.run(
        lists.buffers, lists.first, usual, MOST_CONFIDENCE, power, by_list
    )
