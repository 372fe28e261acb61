"""Reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009)."""

from ulara.fusion.method import Method, register
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel, unsigned


@Kernel
def fill_worth(buffers: Buffers, first: int, end: int, k: float) -> None:
    """Give each entry its worth. On a small request, NumPy would double the cost of fusing."""
    for index in range(buffers.requests[first].first_list, buffers.requests[end - 1].end_list):
        row = buffers.lists[unsigned(index)]
        row.gap = 0.0
        for entry in range(row.start, row.end):
            buffers.worth[unsigned(entry)] = 1 / (k + buffers.rank[unsigned(entry)])


@register("rrf")
def rrf(k: float = 60) -> Method:
    """An item is worth 1 / (k + rank). A larger `k` makes the top ranks count for less."""
    if k < 0:
        raise ValueError("k must not be negative")
    return Method(
        lambda lists: fill_worth.run(lists.buffers, lists.first, lists.end, k), in_place=True
    )
