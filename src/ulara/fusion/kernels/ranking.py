"""The one kernel of every method: combine weighted worths, sort, and write the result."""

from math import inf
from typing import Any

from ulara.fusion.kernels import ids, wire
from ulara.fusion.kernels.compiled import Bytes, Floats, Indexes, Kernel, inlined, signed, unsigned
from ulara.fusion.kernels.space import Space
from ulara.fusion.kernels.words import bits_of, load, store, swapped

MUTED = -1.0


@inlined
def _add_exactly(total: float, residue: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum. Equal terms then give equal scores, in whatever order they are added."""
    rounded = total + term
    absorbed = rounded - total
    return rounded, residue + ((total - (rounded - absorbed)) + (term - absorbed))


@inlined
def _settle_weights(lists: Any, first: int, end: int, weights: Floats, offset: int) -> float:
    """Give each list its weight and return their sum. If nobody has any, all count alike."""
    total = voters = 0.0
    for index in range(first, end):
        row = lists[index]
        row.weight = MUTED if row.failed else weights[index - offset]
        if row.weight != MUTED:
            total, voters = total + row.weight, voters + 1
    if total > 0:
        return total
    for index in range(first, end):
        if lists[index].weight != MUTED:
            lists[index].weight = 1.0
    return voters


@inlined
def _sort_best(keys: Floats, order: Indexes, count: int, top: int, items: Any, text: Bytes) -> int:
    """Merge sort that keeps `top` of each run. Returns where the result starts in the arrays."""
    source, target, width = 0, count, 1
    while width < count:
        kept, low = min(width, top), 0
        while low < count:
            left, right, out = source + low, source + low + width, target + low
            left_end = min(left + kept, source + count)
            right_end = max(right, min(right + kept, source + count))
            out_end = out + min(top, left_end - left + right_end - right)
            while out < out_end:
                if left < left_end and right < right_end:
                    left_key, right_key = keys[unsigned(left)], keys[unsigned(right)]
                    right_wins = right_key > left_key
                    if right_key == left_key:
                        a, b = items[order[right]], items[order[left]]
                        right_wins = ids.compare(text, a.at, a.size, b.at, b.size) > 0
                else:
                    right_wins = left == left_end
                step = signed(right_wins)
                taken = unsigned(left + (right - left) * step)
                keys[unsigned(out)], order[unsigned(out)] = keys[taken], order[taken]
                left, right, out = left + 1 - step, right + step, out + 1
            low += 2 * width
        source, target, width = target, source, 2 * width
    return source


@Kernel
def rank(
    space: Space,
    first: int,
    end: int,
    weights: Floats,
    by_hits: Floats,
    take_max: bool,
    averaged: bool,
    top: int,
) -> int:
    """Write each request's items and scores as two MessagePack arrays. Returns the bytes written.

    `weights` has one value for each list of these requests. An item's combined worth is multiplied
    by `by_hits[n]` when n rankers with a weight returned it. Afterwards `indexes` starts with the
    last request's items, in their fused order.
    """
    items, keys, order, output = space.items, space.keys, space.indexes, space.output
    at = 0
    for request_index in range(first, end):
        request = space.requests[request_index]
        offset = space.requests[first].first_list
        total_weight = _settle_weights(
            space.lists, request.first_list, request.end_list, weights, offset
        )
        for index in range(request.first_item, request.end_item):
            item = items[unsigned(index)]
            item.total, item.residue, item.hits = -inf if take_max else 0.0, 0.0, 0
        gaps = 0.0
        for list_index in range(request.first_list, request.end_list):
            row = space.lists[list_index]
            weight, gap = row.weight, row.gap
            if weight == MUTED:
                continue
            gaps += weight * gap
            # The lowest bit of `hits` says that the item was returned at all.
            hit = 2 if weight > 0 else 0
            for entry in range(row.start, row.end):
                item = items[unsigned(space.item[unsigned(entry)])]
                term = weight * (space.worth[unsigned(entry)] - gap)
                if take_max:
                    item.total = max(item.total, term)
                else:
                    item.total, item.residue = _add_exactly(item.total, item.residue, term)
                item.hits = (item.hits | 1) + hit

        count, divisor = 0, total_weight if averaged else 1.0
        for index in range(request.first_item, request.end_item):
            item = items[unsigned(index)]
            combined = item.total + item.residue + gaps
            keys[unsigned(count)] = combined * by_hits[unsigned(item.hits >> 1)] / divisor + 0.0
            order[unsigned(count)] = index
            count += item.hits & 1
        best = _sort_best(keys, order, count, top, items, space.text)
        count = min(count, top)

        at = wire.write_header(output, at, count, wire.ARRAY)
        for place in range(count):
            order[unsigned(place)] = index = order[unsigned(best + place)]
            item = items[unsigned(index)]
            at = wire.write_header(output, at, signed(item.size), wire.TEXT)
            done = 0
            while done < item.size:
                store(output, at + done, load(space.text, item.at + done))
                done += 8
            at += item.size
        space.output_ends[2 * (request_index - first)] = at
        at = wire.write_header(output, at, count, wire.ARRAY)
        for place in range(best, best + count):
            output[unsigned(at)] = wire.FLOAT64
            store(output, at + 1, swapped(bits_of(keys[unsigned(place)])))
            at += 9
        space.output_ends[2 * (request_index - first) + 1] = at
    return at
