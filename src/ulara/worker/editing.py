"""Changing every partition's checkpoint from outside, with or without running learners."""

from collections.abc import Callable

from msgspec.structs import replace

from ulara.kafka.changelog import Changelog
from ulara.kafka.checkpoint_backups import Backups
from ulara.kafka.cluster import Cluster
from ulara.kafka.errors import server_errors
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.state.format import Changes, Fields
from ulara.state.position import Checkpoint, applied
from ulara.stores.checkpoints import CheckpointStore, FencedError
from ulara.stores.redis_client import check_redis

ATTEMPTS = 10


class Editor:
    """Takes each partition over as a new learner would.

    Its own learner finds itself fenced out, and goes on from the edited checkpoint.
    """

    def __init__(self, config: Config) -> None:
        self.store = CheckpointStore(check_redis(config), config.prefix)
        self.cluster, self._backups = Cluster(config), Backups(config)
        self.count = self.cluster.topics["requests"].partitions
        self._changelog = Changelog(RecordWriter(self.cluster))
        with server_errors():
            self._backups.scan()
            known = {*range(self.count), *self.store.versions(), *self._backups.partitions}
            # State that has to be refused must stop us before anything has changed.
            for partition in known:
                self.store.read(partition)
        # The first partition comes last, since it is the one that an import gives whole streams.
        self._partitions = sorted(known, reverse=True)

    def edit(self, change: Callable[[int, Fields], Changes], then: Callable[[], object]) -> None:
        """Apply `change` to each partition's fields, and call `then` after each.

        `then` is for the keys that all partitions share, to which a learner that is not yet fenced
        out may still write.
        """
        with server_errors():
            for partition in self._partitions:
                for _ in range(ATTEMPTS):
                    try:
                        edited = self._edit(partition, change)
                        break
                    except FencedError:
                        continue
                else:
                    raise UnavailableError(f"partition {partition} keeps changing hands; try again")
                then()
                self._backups.save(self._changelog, partition, edited)

    def _edit(self, partition: int, change: Callable[[int, Fields], Changes]) -> Checkpoint:
        writer = self.store.take_over(partition)
        position, fields = self._backups.best(partition, writer.stored)
        position = replace(position, edits=position.edits + 1, partitions=self.count)
        edited = Checkpoint(position, applied(fields, change(partition, fields)))
        writer.replace(edited)
        return edited
