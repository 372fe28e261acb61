"""A ranker draws on fewer items than it did, as it does with a wrong filter or a wrong model."""

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel
from ulara.monitor.heads import TOP
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Numbers, Symptom, record, records_of, register

_QUERIES = 32
_RECENT = record(count="i8", keys=("u4", _QUERIES), items=("u2", _QUERIES * TOP))


@Kernel
def _measure(seen: Seen, buffers: Buffers, memory: records_of(_RECENT), out: Column) -> None:  # type: ignore[valid-type]
    """Measure the share of a list's head that was in its ranker's heads for the last queries."""
    for row in range(len(out)):
        for slot in range(len(memory)):
            head, recent, is_known = seen.heads[row, slot], memory[slot], False
            for entry in range(_QUERIES):
                is_known |= recent.keys[entry] == seen.keys[row]
            if is_known or not head[0]:
                continue
            length = again = 0
            for place in range(TOP):
                # Only an equal hash gives 0. With no early exit, many are compared at once.
                least = np.uint16(1)
                for at in range(_QUERIES * TOP):
                    least = min(least, np.uint16(recent.items[at] ^ head[place]))
                length, again = length + (head[place] > 0), again + (head[place] > 0 and not least)
            if recent.count >= _QUERIES:
                out[row, slot] = again / length
            entry = recent.count % _QUERIES
            recent.keys[entry], recent.count = seen.keys[row], recent.count + 1
            for place in range(TOP):
                recent.items[entry * TOP + place] = head[place]


def _limit(mean: Numbers, deviation: Numbers) -> Numbers:
    """In a large index items hardly ever come again, and one that does is still no sign."""
    return mean + np.maximum(deviation, 1 / TOP)


register(
    Symptom(
        "less-variety",
        "It returns the same items for different queries more often than it did.",
        _measure,
        _limit,
        memory=_RECENT,
    )
)
