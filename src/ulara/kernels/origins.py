"""Finding which of the caller's own items stands for each fused id."""

from math import inf

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel, unsigned

NO_HITS = -1


@Kernel
def find(buffers: Buffers, position: int, count: int, first_id: int) -> None:
    """For each of the `count` items that `rank` just chose, find the copy with the best rank.

    The caller has put each list's hits end to end, and set its `first_hit` to where they begin or
    to `NO_HITS`. An item with no hit gets the place of its fused id, and those begin at `first_id`.
    The places follow the items in `indexes`. Of equal ranks, the first ranker by name wins.
    """
    items, order, request = buffers.items, buffers.indexes, buffers.requests[position]
    for place in range(count):
        item = items[unsigned(order[unsigned(place)])]
        item.total, item.hits = inf, first_id + place
    for index in range(request.first_list, request.end_list):
        row = buffers.lists[unsigned(index)]
        start = row.first_hit
        for entry in range(row.start, row.start if start == NO_HITS else row.end):
            item, rank = (
                items[unsigned(buffers.item[unsigned(entry)])],
                buffers.rank[unsigned(entry)],
            )
            here, known = start + buffers.position[unsigned(entry)], item.hits
            item.hits = here if rank < item.total else known
            item.total = min(rank, item.total)
    for place in range(count):
        order[unsigned(count + place)] = items[unsigned(order[unsigned(place)])].hits
