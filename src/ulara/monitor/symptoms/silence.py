"""A ranker fails, or finds nothing."""

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.monitor.kinds import SILENT
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Records, Symptom, register


def _failed(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    out[:] = seen.lists.failed


def _empty(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    np.copyto(out, seen.lists.length == 0, where=seen.lists.failed == 0)


register(
    Symptom(
        "failed",
        "It fails or times out.",
        _failed,
        kind=SILENT,
        always_from=0.7,
        counts_repeats=True,
    )
)
# A ranker for one kind of query, such as product codes, is rightly empty most of the time.
register(Symptom("empty", "Its lists are empty.", _empty, kind=SILENT, always_from=0.9))
