"""What became of the messages that this process has read."""

import threading
from collections import Counter

from ulara.ingest.counts import Counts

# Prometheus sees no increase in a series that begins at its first event.
_FROM_ZERO = (
    *("requests", "feedback", "dead_letters", "joins_timed_out", "late_parts"),
    *("misplaced_parts", "records_lost", "unmatched_feedback"),
)


class Totals:
    """A partition's own counts go with it from owner to owner. These hold only our share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals = Counter(dict.fromkeys(_FROM_ZERO, 0))
        self._watched: dict[int, tuple[Counts, Counter[str]]] = {}

    def watch(self, partition: int, counts: Counts) -> None:
        """Add what is counted here from now on."""
        with self._lock:
            self._collect()
            self._watched[partition] = counts, Counter(counts)

    def read(self) -> dict[str, int]:
        """By outcome. Any thread may ask."""
        with self._lock:
            self._collect()
            return dict(self._totals)

    def _collect(self) -> None:
        for partition, (counts, before) in list(self._watched.items()):
            now = Counter(dict(counts))
            self._totals.update(now - before)
            self._watched[partition] = counts, now
