"""Where a fuser's messages go, under which transaction, and how long they took."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from ulara.kafka.cluster import Cluster
from ulara.kafka.group import Membership
from ulara.kafka.transactions import Transactions
from ulara.kafka.writer import RecordWriter
from ulara.telemetry.histogram import Histogram
from ulara.worker.replies import Replies

_IDS_AT_ONCE = 8
_AT_LEAST_ONCE = {"enable_idempotence": False, "max_in_flight": 5}
"""An idempotent producer spins while it waits for the broker, which can double a fuser's CPU time.
Fused messages do not depend on their order, and without a transaction they may come twice."""


class FusedOutput:
    """Holds the fused topic's writer, which is replaced after a failure or a rebalance."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._options: dict[str, Any] = {
            "delivery_report_only_error": True,
            # Scores hardly shrink, and trying takes a tenth of a fuser's time.
            "compression_type": cluster.config.compression or "none",
        }
        self.writer = self._new_writer()
        self.replies = Replies(cluster)
        self.since_first, self.since_last = Histogram(), Histogram()
        """The times to an answer, from its request's first record and from its last."""

    def take_transactional_ids(self, partitions: Sequence[int], group: Membership) -> None:
        """End any transaction that these partitions' former owners left open."""
        in_use = self.writer.partition if isinstance(self.writer, Transactions) else None
        take = partial(Transactions, self._cluster, group=group, **self._options)
        with ThreadPoolExecutor(_IDS_AT_ONCE) as pool:
            for taken in pool.map(take, [each for each in partitions if each != in_use]):
                if not isinstance(self.writer, Transactions):
                    self.writer = taken

    def discard(self) -> None:
        """Give up on the messages that are queued, or not yet committed."""
        self.writer.discard()
        self.writer = self._new_writer()

    def _new_writer(self) -> RecordWriter:
        return RecordWriter(self._cluster, **self._options, **_AT_LEAST_ONCE)
