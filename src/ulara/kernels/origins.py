"""Finding which of the caller's own items stands for each fused id."""

from math import inf

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Indexes, Kernel, unsigned

NO_HITS = -1


@Kernel
def find(buffers: Buffers, request: int, count: int, starts: Indexes) -> None:
    """For each of the `count` items that `rank` just chose, find the copy with the best rank.

    The caller has put the fused ids and each list's hits end to end. `starts` says where each
    list's hits begin there, or is `NO_HITS`. The places found follow the items in `indexes`. An
    item with no hit gets its own place, and of equal ranks the first ranker by name wins.
    """
    items, order, first_list = buffers.items, buffers.indexes, buffers.requests[request].first_list
    for place in range(count):
        item = items[unsigned(order[unsigned(place)])]
        item.total, item.hits = inf, place
    for index in range(len(starts)):
        row, start = buffers.lists[unsigned(first_list + index)], starts[index]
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
