"""Reading the requests topic from given positions, and asking where its partitions end."""

import re
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from ulara.kafka.clients import KAFKA_TIMEOUT, kafka_options
from ulara.kafka.cluster import Cluster, TopicIdentity
from ulara.schemas.config import Config
from ulara.schemas.topics import record_bytes
from ulara.state.position import Position

METADATA_REFRESH_MS = 3000
_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
# So many small records make one batch, and are still in the cache when they are handled.
_MOST_RECORDS = 500
# librdkafka decompresses a whole fetch at once, so it is small. A larger batch still comes, alone.
_FETCH_BYTES = 2**18
LARGEST_FETCH_BYTES = 2**22
_QUEUE_KILOBYTES = 4096
# After a truncation, librdkafka gives the broker's new end offset only in the error's text.
_TRUNCATED = re.compile(r"truncation.*broker end offset is (\d+)")


def largest_response(config: Config) -> int:
    """librdkafka's limit on a fetch of requests.

    It also caps the buffer for a zstd batch, which librdkafka grows until the batch fits.
    """
    return 3 * record_bytes(config, "requests") + LARGEST_FETCH_BYTES


class RequestConsumer:
    """Reads the partitions that it is told to.

    It joins no group, so that a partition can wait for its state without being read. `Membership`
    is the group's member.
    """

    def __init__(self, cluster: Cluster, group: str, fetching: dict[str, Any]) -> None:
        self._cluster, config = cluster, cluster.config
        self.name = config.topic("requests")
        self._options = kafka_options(config) | {
            "group.id": group,
            "log_level": 0,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "fetch.queue.backoff.ms": 10,
            "fetch.error.backoff.ms": 100,
            "topic.metadata.refresh.interval.ms": METADATA_REFRESH_MS,
            "fetch.max.bytes": _FETCH_BYTES,
            "message.max.bytes": _FETCH_BYTES,
            "queued.max.messages.kbytes": _QUEUE_KILOBYTES,
            "queued.min.messages": 10 * _MOST_RECORDS,
            "receive.message.max.bytes": largest_response(config),
        }
        self._options |= fetching
        # Freeing one large block makes glibc keep twice that much memory for reuse. Otherwise each
        # fetch would land in fresh pages, whose faults cost more than decompressing it.
        bytes(4 * 1024 * _QUEUE_KILOBYTES)
        self._consumer = Consumer(self._options)
        self.identity = TopicIdentity("", 0)
        self.is_same_topic()

    def is_same_topic(self) -> bool:
        """Whether the topic still has the same id. If not, reading stops on every partition."""
        self._cluster.refresh()
        known, self.identity = self.identity.id, self._cluster.requests
        if known in ("", self.identity.id):
            return True
        self._consumer.close()
        self._consumer = Consumer(self._options)
        return False

    def ask_ends(
        self, partitions: Iterable[int], level: IsolationLevel = IsolationLevel.READ_COMMITTED
    ) -> dict[int, Future[Any]]:
        """Ask where partitions end, without waiting. Each result has an `offset`."""
        return self._ask(partitions, _LATEST, level)

    def _ask(
        self, partitions: Iterable[int], which: Any, level: IsolationLevel
    ) -> dict[int, Future[Any]]:
        places = {TopicPartition(self.name, partition): which for partition in partitions}
        asked = self._cluster.admin.list_offsets(
            places, isolation_level=level, request_timeout=KAFKA_TIMEOUT
        )
        return {place.partition: answer for place, answer in asked.items()}

    def _offset(self, partition: int, which: Any) -> int:
        asked = self._ask([partition], which, IsolationLevel.READ_UNCOMMITTED)
        return int(asked[partition].result().offset)

    def end(self, partition: int) -> int:
        """Return the offset that a partition's next record will get."""
        return self._offset(partition, _LATEST)

    def nearest(self, partition: int, offset: int, error: KafkaError) -> int:
        """Return where to go on, after the broker has said that it does not have this offset."""
        first, end = self._offset(partition, _EARLIEST), self.end(partition)
        if truncated := _TRUNCATED.search(error.str()):
            offset = int(truncated[1])
        return min(max(offset, first), end)

    def start(self, partition: int, position: Position) -> None:
        """Start reading a partition. The broker checks the leader epoch for a truncated log."""
        # Left to find the beginning by itself, librdkafka takes half a second.
        offset = position.offset if position.offset >= 0 else self._offset(partition, _EARLIEST)
        place = TopicPartition(self.name, partition, offset, "", position.leader_epoch)
        self._consumer.incremental_assign([place])
        # An assignment alone has the epoch checked only if the partition's leader is news.
        if position.leader_epoch >= 0:
            self._consumer.seek(place)

    def connect(self) -> None:
        """Find the partitions' leaders now, or the first reading would wait up to a second."""
        self._consumer.list_topics(self.name, KAFKA_TIMEOUT)

    def stop(self, partitions: Iterable[int]) -> None:
        """Stop reading these partitions, and drop what was fetched of them."""
        unwanted = set(partitions)
        places = [place for place in self._consumer.assignment() if place.partition in unwanted]
        self._consumer.incremental_unassign(places)

    def poll(self, timeout: float) -> list[Message]:
        """Return the records and events at hand. `consume` alone would wait for a full batch."""
        if (first := self._consumer.poll(timeout)) is None:
            return []
        return [first, *self._consumer.consume(_MOST_RECORDS, 0)]

    def close(self) -> None:
        """Disconnect."""
        self._consumer.close()
