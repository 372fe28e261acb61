"""What became of the messages that this process has read."""

import threading
from collections import Counter

from ulara.schemas.counts import OutcomeCounts


class Totals:
    """Adds up what this process has counted. A partition's counts include earlier owners'."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        self._tracked: dict[int, tuple[OutcomeCounts, Counter[str]]] = {}

    def track(self, partition: int, counts: OutcomeCounts) -> None:
        """Include whatever a partition counts from now on."""
        with self._lock:
            self._collect()
            self._tracked[partition] = counts, Counter(counts)

    def read(self) -> dict[str, int]:
        """Return the totals by outcome. Any thread may call it."""
        with self._lock:
            self._collect()
            return dict(self._totals)

    def _collect(self) -> None:
        for partition, (counts, before) in list(self._tracked.items()):
            now = Counter(dict(counts))
            self._totals.update(now - before)
            self._tracked[partition] = counts, now
