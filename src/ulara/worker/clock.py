"""The time by which a partition's joins close."""

import time
from itertools import groupby

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

_MOST_SKEW = 5.0


class PartitionClock:
    """Follows the records' time stamps, so that a backlog joins as it would have live."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._read_at = time.monotonic()
        self._is_brokers = False

    def read(self, stamps: list[tuple[int, int]]) -> list[float]:
        """Return the times of consecutive records, from Kafka's (kind, milliseconds).

        They never fall.
        """
        times: list[float] = []
        now, wall = self.now, time.time()
        # The broker gives a whole batch one stamp.
        for (kind, milliseconds), same in groupby(stamps):
            stamp = milliseconds / 1000
            if stamp > wall and kind != TIMESTAMP_LOG_APPEND_TIME:
                # A producer's stamp from the future would close every open join at once.
                stamp = min(wall, self._run_on(time.monotonic())) if self.now else now or wall
            now = max(now, stamp)
            times += [now] * len(list(same))
        self.now, self._read_at = now, time.monotonic()
        self._is_brokers = stamps[-1][0] == TIMESTAMP_LOG_APPEND_TIME
        return times

    def when_idle(self, moment: float) -> float:
        """Return the partition's time at a monotonic moment when it had no unread record.

        It counts on from the last record, so that a local clock that is ahead of the broker's
        closes no join early.
        """
        wall = time.time() - (time.monotonic() - moment)
        return max(self._run_on(moment), wall - _MOST_SKEW if self._is_brokers else 0)

    def _run_on(self, moment: float) -> float:
        return self.now + max(0, moment - self._read_at)
