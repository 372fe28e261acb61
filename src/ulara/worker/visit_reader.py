"""Taking every partition's new visits from Redis, for the partition that adds them up."""

from collections.abc import Collection

from ulara.preferences.memory import QueryMemory
from ulara.preferences.visit_log import LOGGED, Block, blocks_between
from ulara.preferences.visits import Visit
from ulara.state.format import deserialise
from ulara.stores.checkpoints import CheckpointStore

HOME = 0
"""This partition holds the `QueryMemory`. Every topic has it, however many are added."""
_MOST_BLOCKS = 64
"""About so many blocks are read at a time, so that the learner's own partitions do not wait."""


class VisitReader:
    """Follows the partitions' logs of visits. It may start from their beginning at any time."""

    def __init__(self, store: CheckpointStore, memory: QueryMemory) -> None:
        self._store, self._memory = store, memory
        self._read: dict[int, int] = {}

    def read(self, partitions: int, frozen: Collection[str]) -> bool:
        """Add some of the new visits to the memory, oldest first. Returns whether any were new."""
        store, found = self._store, list[tuple[Visit, int, int]]()
        counts = {
            partition: deserialise(stored, int, store.place(partition, LOGGED))
            for partition in range(partitions)
            if (stored := store.redis.hget(store.key(partition), LOGGED))
        }
        behind = {each: count for each, count in counts.items() if count != self._read.get(each)}
        for partition, count in behind.items():
            # A log that has gone back was restored from a backup, or made anew.
            first = read if (read := self._read.get(partition, 0)) < count else 0
            names = blocks_between(first, count)[: max(1, _MOST_BLOCKS // len(behind))]
            values = store.redis.hmget(store.key(partition), names)
            for name, stored in zip(names, values, strict=True):
                if stored:
                    block = deserialise(stored, Block, store.place(partition, name))
                    found += [(each, partition, n) for n, each in block.numbered() if n >= first]
                    self._read[partition] = block.first + len(block.visits)
        for visit, partition, number in sorted(found, key=lambda each: each[0].time):
            self._memory.add(visit, frozen, (partition, number))
        return bool(behind)
