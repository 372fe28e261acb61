"""One stream's state, read from every partition's checkpoint in Redis when it is asked for."""

from collections.abc import Iterator, Sequence

from ulara.engine.health import restored
from ulara.engine.stream import SUMMARY, StreamLearner, field_names
from ulara.experiments.counting import TALLY
from ulara.experiments.verdict import Tally
from ulara.feedback.example import Example
from ulara.feedback.training_set import EXAMPLE, REVISION, stored_examples
from ulara.learning.eviction import narrowed, surplus
from ulara.learning.statistics import Statistics
from ulara.monitor.monitor import Monitor
from ulara.monitor.recorder import MEMORY
from ulara.schemas.limits import Limits
from ulara.state.format import Fields, deserialise
from ulara.stores.checkpoints import INDEX, CheckpointStore

# Redis serves nobody else while it answers, and an example may be large.
_FIELDS_AT_ONCE = 64


class LiveState:
    """Reads learners' checkpoints. Any thread may use it, and Redis's errors pass through."""

    def __init__(self, store: CheckpointStore, limits: Limits) -> None:
        self._store, self._most_rankers = store, limits.max_rankers

    def parts(self, stream: str) -> list[StreamLearner]:
        """Return the stream as each partition last saved it."""
        names = field_names(stream)
        parts = restored(stream, [self._fields(each, names) for each in self._partitions()])
        if unwanted := surplus([part.statistics for part in parts], self._most_rankers):
            for part in parts:
                part.drop_rankers([ranker for ranker in part.slots if ranker in unwanted])
        return parts

    def monitors(self, stream: str, partitions: Sequence[int]) -> dict[int, Monitor]:
        """Return what these partitions last saved of their rows, names and examples."""
        monitors = {partition: Monitor() for partition in partitions}
        names = [prefix + stream for prefix in Monitor().prefixes if not prefix.endswith(MEMORY)]
        pipeline = self._store.redis.pipeline(transaction=False)
        for partition in partitions:
            pipeline.hmget(self._store.key(partition), names)
        for monitor, values in zip(monitors.values(), pipeline.execute(), strict=True):
            monitor.restore(stream, {n: v for n, v in zip(names, values, strict=True) if v})
        return monitors

    def statistics(self, stream: str) -> list[Statistics]:
        """Return each partition's sums."""
        parts = [
            Statistics.from_bytes(value, self._store.place(partition, name))
            for partition in self._partitions()
            for name, value in self._fields(partition, [SUMMARY + stream]).items()
        ]
        return narrowed(parts, self._most_rankers)

    def tallies(self, stream: str) -> list[Tally]:
        """Each partition's counts in the stream's experiment."""
        return [
            deserialise(value, Tally, self._store.place(partition, name))
            for partition in self._partitions()
            for name, value in self._fields(partition, [TALLY + stream]).items()
        ]

    def samples(self, stream: str) -> Iterator[list[Example]]:
        """Yield each partition's labelled requests, one partition at a time."""
        store = self._store
        for partition in self._partitions():
            held = (
                name.decode(errors="replace") for name in store.redis.hkeys(store.key(partition))
            )
            own = [n for n in held if n.startswith(EXAMPLE) and n.split(":", 2)[2:] == [stream]]
            yield stored_examples(self._fields(partition, own)).get(stream, [])

    def revisions(self, at_least: int = 0) -> dict[str, int] | None:
        """Return how many times each stream's labels have changed, over all the partitions.

        It is None if Redis lacks one of the first `at_least` partitions, as just after a wipe.
        """
        store = self._store
        revisions: dict[str, int] = {}
        for partition in sorted({*range(at_least), *store.versions()}):
            if (index := store.redis.hget(store.key(partition), INDEX)) is None:
                return None
            listed = deserialise(index, dict[str, int], store.place(partition, INDEX))
            names = [name for name in listed if name.startswith(REVISION)]
            for name, value in self._fields(partition, names).items():
                stream = name.removeprefix(REVISION)
                count = deserialise(value, int, store.place(partition, name))
                revisions[stream] = revisions.get(stream, 0) + count
        return revisions

    def _partitions(self) -> list[int]:
        return sorted(self._store.versions())

    def _fields(self, partition: int, names: Sequence[str]) -> Fields:
        fields: Fields = {}
        for start in range(0, len(names), _FIELDS_AT_ONCE):
            some = names[start : start + _FIELDS_AT_ONCE]
            values = self._store.redis.hmget(self._store.key(partition), some)
            fields |= {name: value for name, value in zip(some, values, strict=True) if value}
        return fields
