"""Sorting a request's items by score, in linear time for any usual spread of scores."""

from ulara.kernels import ids
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import inlined, signed, unsigned
from ulara.kernels.words import bits_of

# This is a bucket sort. Fused scores crowd at the low end, so a score's bucket comes from the bits
# of its float: buckets halve in width each time the score halves, for `_OCTAVES` halvings.
_OCTAVES = 7
_MOST_FOR_INSERTION = 16
"""Insertion alone sorts a bucket of up to so many items quickly."""


@inlined
def _insertion_pass(buffers: Buffers, count: int, stride: int) -> None:
    keys, order, items = buffers.keys, buffers.indexes, buffers.items
    for place in range(stride, count):
        key, item, hole = keys[unsigned(place)], order[unsigned(place)], place
        while hole >= stride:
            ahead = unsigned(hole - stride)
            if keys[ahead] > key:
                break
            if keys[ahead] == key:
                a, b = items[unsigned(order[ahead])], items[unsigned(item)]
                spans = signed(a.at), signed(a.size), signed(b.at), signed(b.size)
                if ids.compare(buffers.text, *spans) > 0:
                    break
            keys[unsigned(hole)], order[unsigned(hole)] = keys[ahead], order[ahead]
            hole -= stride
        keys[unsigned(hole)], order[unsigned(hole)] = key, item


@inlined
def sort_best(buffers: Buffers, first: int, end: int, top: int, low: float, high: float) -> int:
    """Order the items that have `hits` by `total`, which lies from `low` to `high`.

    The best `top` end up at the start of `indexes`, and their scores of `keys`. Equal scores put
    the greater id first. Returns how many there are.
    """
    items, keys, order = buffers.items, buffers.keys, buffers.indexes
    lift = (high - low) / 2**_OCTAVES
    best = bits_of(high - low + lift)
    bins = end - first  # Where the buckets' counts start in `indexes`, after the result.
    shift = 56
    while shift > 0 and (_OCTAVES + 1 << 52) >> (shift - 1) < 3 * bins:
        shift -= 1
    buckets = ((best - bits_of(lift)) >> shift) + 1 if lift > 1e-300 else 1
    for bucket in range(bins, bins + buckets):
        order[unsigned(bucket)] = 0
    for index in range(first, end):
        item = items[unsigned(index)]
        if item.hits:
            item.hits = bins + min((best - bits_of(item.total - low + lift)) >> shift, buckets - 1)
            order[unsigned(item.hits)] += 1
    count, fullest, last = 0, 0, bins
    while count < top and last < bins + buckets:
        size = order[unsigned(last)]
        order[unsigned(last)] = count
        count, fullest, last = count + size, max(fullest, size), last + 1
    for index in range(first, end):
        item = items[unsigned(index)]
        if 0 < item.hits < last:
            place = unsigned(order[unsigned(item.hits)])
            keys[place], order[place] = item.total, index
            order[unsigned(item.hits)] += 1

    # Items are now out of order only within a bucket. Shellsort keeps a crowded bucket cheap.
    stride = 1
    while stride * _MOST_FOR_INSERTION < fullest:
        stride = 3 * stride + 1
    while stride > 0:
        _insertion_pass(buffers, count, stride)
        stride //= 3
    return min(count, top)
