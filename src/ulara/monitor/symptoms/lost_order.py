"""A ranker finds the right items, but no longer puts the best first.

Other rankers also return a healthy list's first items more often than its last. That holds whatever
their own order is, so it shows which of two rankers has lost its order.
"""

from math import sqrt
from typing import Any

import numpy as np

from ulara.kernels.buffers import HEAD, Buffers
from ulara.kernels.compiled import Kernel, inlined, unsigned
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Numbers, Symptom, record, records_of, register

NAME = "lost-order"
_NO_MEMORY = record()
_FEWEST_ITEMS = 8
"""A shorter list shows no order."""


@inlined
def _count(buffers: Buffers, positions: Any, step: int) -> None:
    """Add `step` to the hits of each listed item, or with a step of 0 clear them."""
    for position in positions:
        own = buffers.lists[max(position, 0)]
        for entry in range(own.start, min(own.end, own.start + HEAD) if position >= 0 else 0):
            item = buffers.items[unsigned(buffers.item[unsigned(entry)])]
            item.hits = step * (item.hits + 1)


@Kernel
def _measure(seen: Seen, buffers: Buffers, memory: records_of(_NO_MEMORY), out: Column) -> None:  # type: ignore[valid-type]
    """Measure the correlation between an item's place and the number of lists that hold it."""
    for row in range(len(out)):
        _count(buffers, seen.positions[row], 0)
        _count(buffers, seen.positions[row], 1)
        for slot in range(out.shape[1]):
            if not seen.lists.length[row, slot] >= _FEWEST_ITEMS:
                continue
            own = buffers.lists[seen.positions[row, slot]]
            length, total, squares, trend = min(own.end - own.start, HEAD), 0, 0, 0
            for place in range(length):
                hits = buffers.items[unsigned(buffers.item[unsigned(own.start + place)])].hits
                total, squares = total + hits, squares + hits * hits
                trend += (2 * place + 1 - length) * hits
            # If all items have the same hits, this is 0 / 0, and the list is not measured.
            spread = (squares * length - total * total) * (length * length - 1) / 3
            out[row, slot] = trend / sqrt(spread)


def _limit(mean: Numbers, deviation: Numbers) -> Numbers:
    """A shuffled list gives 0 on average, so the limit lies between that and the usual value."""
    return np.minimum(mean / 3, 0)


register(
    Symptom(
        NAME,
        "It no longer puts first the items that other rankers return too.",
        _measure,
        _limit,
        sets_apart=False,
    )
)
