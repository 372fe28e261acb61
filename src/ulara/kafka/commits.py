"""The fusers' commits: in their group's offsets, and as copies that never expire.

Kafka deletes the offsets of a group that has been empty for a week. Without the copies, a fuser
would then fuse everything again.
"""

import base64
from collections.abc import Iterable

from confluent_kafka import KafkaException, TopicPartition
from msgspec import Struct, field

from ulara.kafka.changelog import Changelog, StatePointer, latest_records
from ulara.kafka.group import Membership
from ulara.kafka.records import place_of
from ulara.state.format import deserialise, serialise
from ulara.state.position import Position

_KEY = "fused:"


class Commit(Struct):
    """What the fusers' group stores for a partition, as the metadata of its offset."""

    position: Position
    # 0.1.0 stored it under this name.
    pointer: StatePointer | None = field(default=None, name="chain")

    def as_offset(self, topic: str, partition: int) -> TopicPartition:
        """Return the form in which the group takes it."""
        metadata = base64.b64encode(serialise(self)).decode()
        # Kafka takes no negative offset. The position in the metadata is the one that is read.
        return TopicPartition(topic, partition, max(self.position.offset, 0), metadata)


def read_commits(partitions: Iterable[int], group: Membership) -> dict[int, Commit]:
    """Return the last commit of each partition that has one. It waits for any open transaction."""
    asked = [TopicPartition(group.topic, partition) for partition in partitions]
    commits = {}
    for place in group.committed(asked):
        if place.error:
            raise KafkaException(place.error)
        if place.metadata:
            name = f"the fusers' offset for {group.topic}[{place.partition}]"
            try:
                serialised = base64.b64decode(place.metadata)
            except ValueError:
                serialised = b""
            commits[place.partition] = deserialise(serialised, Commit, name)
        elif place.offset >= 0:
            # An operator has set this offset with Kafka's tools.
            commits[place.partition] = Commit(Position(offset=place.offset))
    return commits


def copy_partition(changelog: Changelog) -> int:
    """Return where the copies lie.

    They are many and rarely read, so they avoid the first partition.
    """
    return min(1, changelog.cluster.partitions["checkpoints"] - 1)


def save_copy(changelog: Changelog, partition: int, commit: Commit) -> None:
    """Queue a copy of a commit that has succeeded, unless its place is offline."""
    if changelog.is_online(place := copy_partition(changelog)):
        key = f"{_KEY}{partition}"
        changelog.writer.send("checkpoints", serialise(commit), key, partition=place)


def read_copies(changelog: Changelog) -> dict[int, Commit]:
    """Return the last copy of each partition's commit."""
    records = latest_records(changelog.cluster.config, _KEY, copy_partition(changelog))
    return {
        int(key[len(_KEY) :]): deserialise(record.value() or b"", Commit, place_of(record))
        for key, record in records.items()
    }
