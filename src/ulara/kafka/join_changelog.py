"""A fuser's open joins and its memory of closed ones, kept in step with its committed offset.

The state goes to the changelog, and the offset's metadata points to it. The broker takes the two
together or not at all, and only from the partition's owner.
"""

import base64
import logging
import time
from collections.abc import Iterable

from confluent_kafka import KafkaException, TopicPartition
from msgspec import Struct, field

from ulara.kafka.changelog import Changelog, StatePointer
from ulara.kafka.clients import KAFKA_TIMEOUT
from ulara.kafka.group import Membership
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.state.position import BEGINNING, Position, applied

# To restore a snapshot, a new owner reads all that the topic has gained since it was written. So a
# fresh snapshot is written this often.
_SNAPSHOT_SECONDS = 60
_SPARE_BYTES = 2**20

log = logging.getLogger(__name__)


class Commit(Struct):
    """What the fusers' group stores for a partition, as the metadata of its offset."""

    position: Position
    pointer: StatePointer | None = field(default=None, name="chain")


def read_commits(partitions: Iterable[int], group: Membership) -> dict[int, Commit]:
    """Each partition's last commit. It waits for any transaction that holds a later one."""
    asked = [TopicPartition(group.topic, partition) for partition in partitions]
    commits = {}
    for place in group.consumer.committed(asked, KAFKA_TIMEOUT):
        if place.error:
            raise KafkaException(place.error)
        if place.metadata:
            name = f"the fusers' offset for {group.topic}[{place.partition}]"
            try:
                serialised = base64.b64decode(place.metadata)
            except ValueError:
                serialised = b""
            commits[place.partition] = deserialise(serialised, Commit, name)
        else:
            # A new group, or an offset that an operator has set with Kafka's tools.
            offset = place.offset if place.offset >= 0 else BEGINNING
            commits[place.partition] = Commit(Position(offset=offset))
    return commits


class JoinChangelog:
    """One partition's joins in the changelog, as a snapshot followed by changes."""

    def __init__(self, changelog: Changelog, partition: int, commit: Commit) -> None:
        self._changelog, self.partition, self.position = changelog, partition, commit.position
        fields = changelog.read(commit.pointer) if commit.pointer else {}
        if fields is None:
            log.error("%s has lost the open joins of partition %d", changelog.topic, partition)
        self.fields: Fields = fields or {}
        # The former owner may still be appending to its snapshot, so we write our own.
        self._pointer: StatePointer | None = None
        self._replaced = [commit.pointer] if commit.pointer else []
        self._begun_at = 0.0

    def record(self, topic: str, position: Position, changes: Changes) -> TopicPartition:
        """Queue the changes, and return the offset to commit once they are confirmed."""
        self.fields = applied(self.fields, changes)
        if self._pointer and changes and self._is_long(self._pointer):
            self._replaced.append(self._pointer)
            self._pointer = None
        if self._pointer is None and self.fields:
            self._pointer, self._begun_at = self._changelog.write(self.fields), time.monotonic()
        elif changes:
            self._pointer = self._changelog.write(changes, self._pointer)
        metadata = base64.b64encode(serialise(Commit(position, self._pointer))).decode()
        # Kafka takes no negative offset. The position in the metadata is the one that we read.
        return TopicPartition(topic, self.partition, max(position.offset, 0), metadata)

    def forget_replaced(self) -> None:
        """Delete older snapshots. Call it once the last offset from `record` is committed."""
        while self._replaced:
            self._changelog.forget(self._replaced.pop())

    def _is_long(self, pointer: StatePointer) -> bool:
        most = 2 * sum(map(len, self.fields.values())) + _SPARE_BYTES
        return pointer.size > most or time.monotonic() > self._begun_at + _SNAPSHOT_SECONDS
