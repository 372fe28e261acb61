"""How far two lists of one request agree. The monitor and the fuser must measure it alike."""

from typing import Any

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import inlined, unsigned

OVERLAP_DEPTH = 20
"""So many of a list's first items count: two pages, which most callers' lists reach."""


@inlined
def overlap(buffers: Buffers, one: Any, other: Any) -> float:
    """Return the part of the shorter head that both lists' heads hold, or 0 if one is empty.

    The lists are records of `buffers.lists`. Their items' scratch field `hits` is overwritten.
    """
    one_end = min(one.end, one.start + OVERLAP_DEPTH)
    other_end = min(other.end, other.start + OVERLAP_DEPTH)
    items, item, shared = buffers.items, buffers.item, 0
    for entry in range(other.start, other_end):
        items[unsigned(item[unsigned(entry)])].hits = 0
    for entry in range(one.start, one_end):
        items[unsigned(item[unsigned(entry)])].hits = 1
    for entry in range(other.start, other_end):
        shared += items[unsigned(item[unsigned(entry)])].hits
    return shared / max(1, min(one_end - one.start, other_end - other.start))
