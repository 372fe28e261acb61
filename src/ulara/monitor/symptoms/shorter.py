"""A ranker's lists are shorter than they were. A short list may be a good one, so it stays in."""

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.monitor.kinds import CHANGED
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Numbers, Records, Symptom, register

_SHORT_UNDER = 0.75
"""A list is short under this part of the usual length. Dropped duplicates cost less."""


def _measure(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    np.negative(seen.lists.length, out, where=seen.lists.length > 0)


def _limit(mean: Numbers, deviation: Numbers) -> Numbers:
    return _SHORT_UNDER * mean


register(Symptom("shorter", "Its lists are shorter than they were.", _measure, _limit, CHANGED))
