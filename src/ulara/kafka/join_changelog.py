"""A fuser's open joins and its memory of closed ones, kept in step with its committed offset.

The state goes to the changelog, and the offset's metadata points to it. The broker takes the offset
and its metadata together or not at all, and only from the partition's owner.
"""

import logging
import time
from collections.abc import Collection, Iterable

from ulara.kafka.changelog import Changelog, StatePointer, read_state
from ulara.kafka.commits import Commit, copy_partition, read_commits, read_copies, save_copy
from ulara.kafka.group import Membership
from ulara.state.format import Changes, Fields
from ulara.state.position import Position, applied

# To restore a snapshot with changes, a new owner reads all that the topic gained in between, the
# learners' backups too. So a fresh snapshot is written this often, and when a partition is let go.
_SNAPSHOT_SECONDS = 60
_SPARE_BYTES = 2**20

log = logging.getLogger(__name__)


class JoinChangelog:
    """One partition's joins in the changelog, as a snapshot followed by changes."""

    def __init__(self, changelog: Changelog, partition: int, commit: Commit, fields: Fields):
        self._changelog, self.partition = changelog, partition
        self.fields = fields
        self.committed = commit, fields
        """The last commit that is known to have succeeded, with its state."""
        self._recorded = commit
        # The former owner may still be appending to its snapshot, so we write our own.
        self._pointer: StatePointer | None = None
        self._replaced = [commit.pointer] if commit.pointer else []
        self._begun_at = 0.0
        self._has_past = commit.pointer is not None
        """Whether the changelog may hold joins that have closed since, with their texts."""

    @property
    def is_stale(self) -> bool:
        """Whether it is time for a fresh snapshot, even if the partition is idle."""
        return self._has_past and time.monotonic() > self._begun_at + _SNAPSHOT_SECONDS

    def record(self, position: Position, changes: Changes) -> Commit:
        """Queue the changes, and return what to commit once they are confirmed."""
        self.fields = applied(self.fields, changes)
        if self._pointer and self._needs_snapshot(self._pointer, position, changes):
            self._replaced.append(self._pointer)
            self._pointer = None
        self._has_past = self._pointer is not None and (self._has_past or bool(changes))
        if self._pointer is None and self.fields:
            self._pointer, self._begun_at = self._changelog.write(self.fields), time.monotonic()
        elif changes:
            self._pointer = self._changelog.write(changes, self._pointer)
        self._recorded = Commit(position, self._pointer)
        return self._recorded

    def record_as_restored(self, position: Position) -> Commit:
        """Return a commit that points to the former owner's snapshot, and so writes nothing."""
        self._recorded = Commit(position, self._recorded.pointer)
        return self._recorded

    def mark_committed(self) -> None:
        """Copy the commit that `record` last returned, and delete the snapshots before it."""
        changelog = self._changelog
        self.committed = self._recorded, self.fields
        save_copy(changelog, self.partition, self._recorded)
        for pointer in [each for each in self._replaced if changelog.is_online(each.partition)]:
            if pointer != self._recorded.pointer:
                changelog.forget(pointer)
                self._replaced.remove(pointer)

    def _needs_snapshot(self, pointer: StatePointer, position: Position, changes: Changes) -> bool:
        return bool(changes or self._has_past) and (
            not position.is_in_use
            or pointer.size > 2 * sum(map(len, self.fields.values())) + _SPARE_BYTES
            or time.monotonic() > self._begun_at + _SNAPSHOT_SECONDS
            or not self._changelog.is_online(pointer.partition)
        )


class JoinChangelogs:
    """Restores partitions' joins. A partition whose state is offline waits, and others go on."""

    def __init__(self, changelog: Changelog) -> None:
        self._changelog, self._config = changelog, changelog.cluster.config
        self._earlier: dict[int, JoinChangelog] = {}
        """Each partition as it was last opened here, which saves reading it after a failure."""
        self._needs: dict[int, int] = {}
        """For a partition that had to wait, the partition of the checkpoints topic it needs."""

    def worth_trying(self, partitions: Iterable[int]) -> list[int]:
        """Return those of the partitions that are not known to be waiting."""
        is_online, needs = self._changelog.is_online, self._needs
        return [each for each in partitions if each not in needs or is_online(needs[each])]

    def keep_only(self, partitions: Collection[int]) -> None:
        """Let go of the state of all other partitions."""
        self._earlier = {each: kept for each, kept in self._earlier.items() if each in partitions}

    def restore(self, partitions: Collection[int], group: Membership) -> list[JoinChangelog]:
        """Return the joins at each partition's last commit, for those that can be read now."""
        commits = read_commits(partitions, group)
        if lacking := [each for each in partitions if each not in commits]:
            commits |= self._from_copies(lacking)
        restored = []
        for partition, commit in commits.items():
            if (fields := self._fields(partition, commit)) is not None:
                self._earlier[partition] = JoinChangelog(self._changelog, partition, commit, fields)
                self._needs.pop(partition, None)
                restored.append(self._earlier[partition])
        return restored

    def _from_copies(self, partitions: list[int]) -> dict[int, Commit]:
        """Commits for partitions that the group has no offset for, as it is new or has expired."""
        if not self._changelog.is_online(needed := copy_partition(self._changelog)):
            self._needs |= dict.fromkeys(partitions, needed)
            return {}
        copies = read_copies(self._changelog)
        if found := sorted(copies.keys() & set(partitions)):
            log.warning("the group has lost its offsets for partitions %s; using the copies", found)
        return {each: copies.get(each, Commit(Position())) for each in partitions}

    def _fields(self, partition: int, commit: Commit) -> Fields | None:
        if (pointer := commit.pointer) is None:
            return {}
        if (earlier := self._earlier.get(partition)) and earlier.committed[0].pointer == pointer:
            return earlier.committed[1]
        if not self._changelog.is_online(pointer.partition):
            self._needs[partition] = pointer.partition
            return None
        if (fields := read_state(self._config, pointer)) is None:
            topic = self._config.topic("checkpoints")
            log.error("%s has lost the open joins of partition %d", topic, partition)
        return fields or {}
