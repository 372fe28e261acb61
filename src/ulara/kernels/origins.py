"""Finding which of the caller's own items stands for each fused id.

Of an item's copies the best placed is chosen, and of equally placed ones that of the first ranker
by name.
"""

from math import inf
from typing import Any

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel, inlined, unsigned

NO_HITS = -1


@inlined
def choose(buffers: Buffers, request: Any, count: int, first_id: int) -> None:
    """Give each of the first `count` items in `indexes` the number of its hit, as its `hits`.

    A list's hits are numbered from its `first_hit`, unless that is `NO_HITS`. An item with no hit
    gets its own place, counted from `first_id`.
    """
    items, order = buffers.items, buffers.indexes
    for place in range(count):
        item = items[unsigned(order[unsigned(place)])]
        item.total, item.hits = inf, first_id + place
    for index in range(request.first_list, request.end_list):
        row = buffers.lists[unsigned(index)]
        start = row.first_hit
        for entry in range(row.start, row.start if start == NO_HITS else row.end):
            item = items[unsigned(buffers.item[unsigned(entry)])]
            rank = buffers.rank[unsigned(entry)]
            here, known = start + buffers.position[unsigned(entry)], item.hits
            item.hits = here if rank < item.total else known
            item.total = min(rank, item.total)


@Kernel
def find(buffers: Buffers, position: int, count: int, first_id: int) -> None:
    """Do as `choose` for one request, and put the hits' numbers after the items in `indexes`."""
    choose(buffers, buffers.requests[position], count, first_id)
    order = buffers.indexes
    for place in range(count):
        order[unsigned(count + place)] = buffers.items[unsigned(order[unsigned(place)])].hits
