"""A ranker answers the request before, as one does when replies on a connection get out of step.

It shows only where consecutive requests reach the same partition.
"""

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel
from ulara.monitor import heads
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Symptom, record, records_of, register

_LAST = record(head=heads.HEAD)
_LEAST_LEAD = 0.1
"""A list is late if it is this much more like a peer's last list than like its present one."""


@Kernel
def _measure(seen: Seen, buffers: Buffers, memory: records_of(_LAST), out: Column) -> None:  # type: ignore[valid-type]
    for row in range(len(out)):
        for slot in range(len(memory)):
            head, is_late = seen.heads[row, slot], False
            for peer in range(len(seen.overlaps) if head[0] else 0):
                shared, last = seen.overlaps[peer, row, slot], memory[peer].head
                if shared < _LEAST_LEAD and last[0] and not is_late:
                    is_late = heads.cosine(head, last) > shared + _LEAST_LEAD
                if shared == shared:
                    out[row, slot] = is_late
        for slot in range(len(memory)):
            heads.copy(memory[slot].head, seen.heads[row, slot])


register(Symptom("lag", "It returns the results of the request before.", _measure, memory=_LAST))
