"""A list's texts are not about its query. `monitor/topics.py` reads them, where they are."""

from ulara.kernels.buffers import Buffers
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Records, Symptom, register


def _measure(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    out[:] = seen.lists.off_topic


# By chance four lists in five are off topic, and of a healthy ranker's at most three in ten.
register(
    Symptom(
        "off-topic",
        "Its texts match other queries as well as they match their own.",
        _measure,
        always_from=0.6,
    )
)
