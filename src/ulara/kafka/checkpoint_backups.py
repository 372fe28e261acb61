"""Copies of the learners' checkpoints in Kafka, from which Redis can be filled again."""

import logging
from collections import defaultdict

from msgspec import Struct, field

from ulara.kafka.changelog import Changelog, StatePointer, latest_records, read_state
from ulara.kafka.records import place_of
from ulara.schemas.config import Config
from ulara.state.format import deserialise, serialise
from ulara.state.position import Checkpoint, Position

_KEY = "learned:"

log = logging.getLogger(__name__)


class _Backup(Struct):
    partition: int
    position: Position
    pointer: StatePointer = field(name="chain")  # 0.1.0 stored it under this name.


class Backups:
    """The backups that were there at the last `scan`, and those that we have made since."""

    def __init__(self, config: Config) -> None:
        self._config, self._topic = config, config.topic("checkpoints")
        self._known: defaultdict[int, list[_Backup]] = defaultdict(list)

    @property
    def partitions(self) -> set[int]:
        """The partitions that have a backup."""
        return {partition for partition, backups in self._known.items() if backups}

    @property
    def pointers(self) -> list[StatePointer]:
        """Where all the backups lie."""
        return [backup.pointer for backups in self._known.values() for backup in backups]

    def scan(self) -> None:
        """Find out which backups there are, without reading them."""
        records = latest_records(self._config, _KEY).values()
        self.clear()
        for record in records:
            backup = deserialise(record.value() or b"", _Backup, place_of(record))
            self._known[backup.partition].append(backup)

    def clear(self) -> None:
        """Know of no backup until the next `scan`, so that none is read."""
        self._known.clear()

    def has(self, partition: int, position: Position) -> bool:
        """Whether the partition has a backup at this position or later."""
        return any(each.position.progress >= position.progress for each in self._known[partition])

    def best(self, partition: int, *others: Checkpoint | None) -> Checkpoint:
        """Return the most advanced of these checkpoints and the partition's backups."""
        candidates = [*filter(None, others), Checkpoint(Position(), {})]
        best = max(candidates, key=lambda each: each.position.progress)
        backups = self._known[partition]
        for backup in sorted(backups, key=lambda each: each.position.progress, reverse=True):
            if backup.position.progress <= best.position.progress:
                break
            if (fields := read_state(self._config, backup.pointer)) is not None:
                log.info("partition %d is restored from %s", partition, self._topic)
                return Checkpoint(backup.position, fields)
            log.error("%s has lost part of partition %d's backup", self._topic, partition)
            backups.remove(backup)
        return best

    def save(self, changelog: Changelog, partition: int, checkpoint: Checkpoint) -> None:
        """Store a checkpoint, and then delete the backups that it replaces."""
        position = checkpoint.position
        backup = _Backup(partition, position, changelog.write(checkpoint.fields))
        # `deliver` confirms the pieces before it sends the record that points to them.
        changelog.writer.deliver("checkpoints", serialise(backup), _KEY + backup.pointer.name, 0)
        known, self._known[partition] = self._known[partition], [backup]
        for old in known:
            if old.position.progress <= position.progress:
                changelog.delete(_KEY + old.pointer.name)
                changelog.forget(old.pointer)
        changelog.writer.confirm()
