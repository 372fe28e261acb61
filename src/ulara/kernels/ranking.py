"""The one kernel of every method: combine weighted worths, sort, and write the result."""

from math import inf
from typing import Any

from ulara.kernels import origins, wire
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, inlined, signed, unsigned
from ulara.kernels.sorting import sort_best
from ulara.kernels.words import bits_of, load, store, swapped

MUTED = -1.0
"""The weight of a list that is left out, as opposed to one that counts for nothing."""
BEFORE_FIRST = 2 * wire.WIDE
"""How many bytes of headers `rank` writes before the first request's result."""
_KEYS = b"\xa5items", b"\xa6scores", b"\xa4hits"
_ITEMS_WORD, _SCORES_WORD, _HITS_WORD = (int.from_bytes(key, "little") for key in _KEYS)
_ITEMS_SIZE, _SCORES_SIZE, _HITS_SIZE = map(len, _KEYS)


@inlined
def _add_exactly(total: float, residue: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum. Equal terms then give equal scores, in whatever order they are added."""
    rounded = total + term
    absorbed = rounded - total
    return rounded, residue + ((total - (rounded - absorbed)) + (term - absorbed))


@inlined
def _settle_weights(
    lists: Any, first: int, end: int, weights: Floats, offset: int, unmatched: float
) -> float:
    """Give each list its weight and return their sum. If every weight is 0, each becomes 1."""
    total = voters = 0.0
    for index in range(first, end):
        row = lists[index]
        row.weight = MUTED if row.failed else weights[index - offset]
        if row.weight != MUTED:
            row.weight *= unmatched if row.matched_nothing else 1.0
            total, voters = total + row.weight, voters + 1
    if total > 0:
        return total
    for index in range(first, end):
        if lists[index].weight != MUTED:
            lists[index].weight = 1.0
    return voters


@inlined
def _combine(buffers: Buffers, request: Any, take_max: bool) -> float:
    """Add up each item's weighted worths, and return the weighted sum of the lists' gaps.

    A list's gap is the worth of an item that it left out. Every item starts from that sum, so an
    entry adds only its worth above its list's gap, and items left out need no visit.
    """
    items = buffers.items
    for index in range(request.first_item, request.end_item):
        item = items[unsigned(index)]
        item.total, item.residue, item.hits = -inf if take_max else 0.0, 0.0, 0
    gaps = 0.0
    for list_index in range(request.first_list, request.end_list):
        row = buffers.lists[unsigned(list_index)]
        weight, gap = row.weight, row.gap
        if weight == MUTED:
            continue
        gaps += weight * gap
        # `hits` counts weighted lists in twos. Its lowest bit says that any list had the item.
        hit = 2 if weight > 0 else 0
        for entry in range(row.start, row.end):
            item = items[unsigned(buffers.item[unsigned(entry)])]
            term = weight * (buffers.worth[unsigned(entry)] - gap)
            if take_max:
                item.total = max(item.total, term)
            else:
                item.total, item.residue = _add_exactly(item.total, item.residue, term)
            item.hits = (item.hits | 1) + hit
    return gaps


@inlined
def _write(buffers: Buffers, at: int, count: int) -> int:
    """Write the sorted items and their scores as two entries of a map. Returns where they end."""
    output = buffers.output
    store(output, at, _ITEMS_WORD)
    at = wire.write_header(output, at + _ITEMS_SIZE, count, wire.ARRAY)
    for place in range(count):
        item = buffers.items[unsigned(buffers.indexes[unsigned(place)])]
        at = wire.write_text(output, at, buffers.text, signed(item.at), signed(item.size))
    store(output, at, _SCORES_WORD)
    at = wire.write_header(output, at + _SCORES_SIZE, count, wire.ARRAY)
    for place in range(count):
        output[unsigned(at)] = wire.FLOAT64
        store(output, at + 1, swapped(bits_of(buffers.keys[unsigned(place)])))
        at += 9
    return at


@inlined
def _write_hits(buffers: Buffers, request: Any, at: int, count: int) -> int:
    """Write the sorted items' maps as an entry of a map, and return where it ends.

    Nothing is written for plain ids. Lists that are all empty may have been meant to hold maps.
    """
    output, text, has_maps = buffers.output, buffers.text, False
    for index in range(request.first_list, request.end_list):
        row = buffers.lists[unsigned(index)]
        row.first_hit, has_maps = row.maps or origins.NO_HITS, has_maps or row.maps != 0
    if count and not has_maps:
        return at
    origins.choose(buffers, request, count, -count)
    store(output, at, _HITS_WORD)
    at = wire.write_header(output, at + _HITS_SIZE, count, wire.ARRAY)
    for place in range(count):
        item = buffers.items[unsigned(buffers.indexes[unsigned(place)])]
        start, size = signed(item.at), signed(item.size)
        if item.hits < 0:
            at = wire.write_header(output, at, size, wire.TEXT)
        else:
            start = load(text, 8 * item.hits)
            size = load(text, 8 * item.hits + 8) - start
        at = wire.copy(output, at, text, start, size)
    return at


@Kernel
def rank(
    buffers: Buffers,
    first: int,
    end: int,
    weights: Floats,
    by_hits: Floats,
    take_max: bool,
    averaged: bool,
    unmatched: float,
    top: int,
    more_entries: int,
) -> int:
    """Write an array with a byte string for each request, with a map of `items` and `scores`.

    With `more_entries` the map begins a fused message: it has any `hits` too, and its header counts
    so many entries that the caller will add.

    Returns the bytes written. `weights` has one value for each list of these requests. An item's
    combined worth is multiplied by `by_hits[n]` when n rankers with a weight returned it.
    A list that matched nothing has its weight multiplied by `unmatched`.
    Afterwards `indexes` starts with the last request's items, in their fused order.
    """
    offset = buffers.requests[first].first_list
    at = wire.write_wide(buffers.output, 0, wire.ARRAY32, end - first)
    for request_index in range(first, end):
        request = buffers.requests[unsigned(request_index)]
        total_weight = _settle_weights(
            buffers.lists, request.first_list, request.end_list, weights, offset, unmatched
        )
        gaps, scale = _combine(buffers, request, take_max), 1 / total_weight if averaged else 1.0
        low, high = inf, -inf
        for index in range(request.first_item, request.end_item):
            item = buffers.items[unsigned(index)]
            if item.hits:
                factor = by_hits[unsigned(item.hits >> 1)]
                # Adding zero turns a negative zero into a plain one.
                item.total = score = (item.total + item.residue + gaps) * factor * scale + 0.0
                low, high = min(low, score), max(high, score)
        count = sort_best(buffers, request.first_item, request.end_item, top, low, high)
        start, scores_end = at, _write(buffers, at + wire.WIDE + 1, count)
        at = _write_hits(buffers, request, scores_end, count) if more_entries else scores_end
        entries = 2 + (at > scores_end) + more_entries
        buffers.output[unsigned(start + wire.WIDE)] = wire.FIXMAP + entries
        wire.write_wide(buffers.output, start, wire.BINARY32, at - start - wire.WIDE)
    return at
