"""A list's texts are not about its query. `monitor/topics.py` reads them, where they are."""

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Numbers, Records, Symptom, register
from ulara.schemas.messages import NO_TOPIC, OTHER_TOPICS


def _measure(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    out[:] = seen.lists.off_topic


def _limit(mean: Numbers, deviation: Numbers) -> Numbers:
    """Texts that match no query may be in another language, so they count only as a change."""
    return np.where(mean < NO_TOPIC / 2, NO_TOPIC, OTHER_TOPICS) - 0.5


# By chance four lists in five are off topic, and of a healthy ranker's at most three in ten.
register(
    Symptom(
        "off-topic",
        "Its texts match other queries as well as they match their own.",
        _measure,
        _limit,
        always_from=0.6,
    )
)
