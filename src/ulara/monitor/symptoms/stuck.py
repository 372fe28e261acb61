"""A ranker returns the same list for different queries, as one does behind a broken cache."""

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel
from ulara.monitor import heads
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Symptom, record, records_of, register

NAME = "stuck"
_LAST = record(key="u4", head=heads.HEAD)


@Kernel
def _measure(seen: Seen, buffers: Buffers, memory: records_of(_LAST), out: Column) -> None:  # type: ignore[valid-type]
    for row in range(len(out)):
        for slot in range(len(memory)):
            head, last = seen.heads[row, slot], memory[slot]
            if head[0] and last.key != seen.keys[row]:
                if last.head[0]:
                    out[row, slot] = heads.cosine(head, last.head) >= heads.SAME_FROM
                last.key = seen.keys[row]
                heads.copy(last.head, head)


register(
    Symptom(
        NAME,
        "It returns the same list for different queries.",
        _measure,
        memory=_LAST,
        always_from=0.6,
    )
)
