"""A ranker's best scores are lower than usual, as they are when it searches the wrong items."""

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Numbers, Records, Symptom, register


def _measure(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    np.negative(seen.lists.level, out)


def _limit(mean: Numbers, deviation: Numbers) -> Numbers:
    """One healthy list in ten is this low. The 1% keeps rounding from counting as a fall."""
    limit: Numbers = mean + np.maximum(1.3 * deviation, abs(mean) / 100)
    return limit


register(Symptom("lower-scores", "Its top scores are lower than they were.", _measure, _limit))
