"""Noticing the parts that are on the wrong partition, and the joins that they leave incomplete.

A producer with another partitioner misplaces parts, and so does one that has yet to hear of new
partitions. The request then has a fragment on two partitions, and each lacks the other's lists
through no fault of their rankers.
"""

import logging
from collections.abc import Collection

from confluent_kafka import murmur2

from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.messages import Message

# By default, Kafka's clients take up to five minutes to notice new partitions.
_NOTICE_SECONDS = 360
_REMEMBER_SECONDS = 60
_MOST_RANKERS = 1000

log = logging.getLogger(__name__)


class MisplacedParts:
    """Watches one partition. Its task keeps `partitions` and `now` current."""

    def __init__(self, partition: int, counts: OutcomeCounts) -> None:
        self._partition, self._counts = partition, counts
        self.partitions, self.now = 1, 0.0
        self.added_at: float | None = None
        """When the partition was first seen, if it was added to a topic in use."""
        self._last_seen: dict[str, float] = {}

    def check(self, message: Message) -> None:
        """Count a part or feedback that belongs elsewhere, and remember its rankers."""
        if (proper := self._proper(message.request_id)) == self._partition:
            return
        if len(self._last_seen) > _MOST_RANKERS:
            self._last_seen.clear()
        self._last_seen |= {each.ranker: self.now for each in message.rankings}
        if self._counts.is_worth_logging("misplaced_parts"):
            log.warning(
                "part of request %r is on partition %d, not %d, and may miss its other parts "
                "(%d such so far). Unless partitions were just added, key it by request_id with "
                "the murmur2 partitioner.",
                *(message.request_id, self._partition, proper, self._counts["misplaced_parts"]),
            )

    def is_fragment(self, request_id: str, missing: Collection[str]) -> bool:
        """Whether the lists that a join lacks may have gone to another partition."""
        if self._proper(request_id) != self._partition:
            return True
        # A producer that does not know of this partition sends it nothing that would show that.
        if self.added_at is not None and self.now < self.added_at + _NOTICE_SECONDS:
            return True
        return any(self._last_seen.get(each, 0) > self.now - _REMEMBER_SECONDS for each in missing)

    def _proper(self, request_id: str) -> int:
        return int(murmur2(request_id.encode(), self.partitions))
