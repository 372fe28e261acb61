"""The latest weights, read from Redis in the background so that no request waits for it."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import Raw
from redis import RedisError
from xxhash import xxh3_64_intdigest

from ulara.controls.override_map import OverrideMap
from ulara.engine.planner import Plan, Planner
from ulara.engine.stream import SUMMARY, StreamLearner
from ulara.feedback.fitting import Fit
from ulara.learning.eviction import narrowed
from ulara.learning.statistics import Statistics
from ulara.monitor.incidents import Record
from ulara.preferences.memory import read_shard
from ulara.preferences.ordering import NO_SHARDS, PREFERENCES, place_of, with_shard
from ulara.schemas.config import Config
from ulara.schemas.errors import StateError, UnavailableError
from ulara.state.format import deserialise
from ulara.state.position import Checkpoint, Position
from ulara.stores.checkpoints import COPY, FIT, INDEX, POSITION, CheckpointStore, redis_cause
from ulara.stores.following import Follower
from ulara.stores.incidents import NumberedRecord
from ulara.stores.overrides import ControlFollower, ControlStore
from ulara.stores.redis_client import check_redis, redis_client

_FOLLOWED = (SUMMARY, FIT, PREFERENCES, COPY)
"""The fields of a checkpoint that the weights depend on begin with these."""
_POLL_SECONDS = 0.1
# Learners mend a rollback of Redis well within this time. After it, readers accept the old state.
_ROLLBACK_SECONDS = 60
# This wait is long enough for a dead learner's partitions to be taken over.
_RESTORE_SECONDS = 15


@dataclass(slots=True)
class _Field:
    """A followed field. It is decoded only if it is used, since that makes it much larger."""

    digest: int
    value: Any

    def read(self, name: str) -> Any:
        """The statistics, the fit, the preferences or the incident record that the field holds."""
        if isinstance(stored := self.value, bytes):
            if name.startswith(SUMMARY):
                self.value = Statistics.from_bytes(stored, name)
            elif name.startswith(PREFERENCES):
                self.value = read_shard(stored, name)
            else:
                self.value = deserialise(
                    stored, Fit if name.startswith(FIT) else NumberedRecord, name
                )
        return self.value


@dataclass
class _Held:
    """What was last read of one partition."""

    version: bytes = b""
    position: Position = field(default_factory=Position)
    fields: dict[str, _Field] = field(default_factory=dict)
    behind_since: float = math.inf


class WeightsReader(Follower):
    """A `Planner` that follows the learners' checkpoints and the controls. Any thread may use it.

    A partition that Redis has lost keeps its last good statistics, and `age` grows.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(_POLL_SECONDS)
        self._store = CheckpointStore(redis_client(config), config.prefix)
        self._held: dict[int, _Held] = {}
        self._most_rankers = config.max_rankers
        self.owned: dict[int, Mapping[str, StreamLearner]] = {}
        """A learner puts its partitions' streams here, since they are newer than Redis's."""
        self.planner = Planner(config, self._parts_of)
        self.lock = threading.Lock()
        """Guards the planner. It is never held while waiting for Redis."""
        self.turn = threading.Lock()
        """Held by the one thread that refreshes, or uses `controls`."""
        store = ControlStore(self._store.redis, config.prefix)
        self.controls = ControlFollower(store, self.planner, self.lock)

    def plan(self, stream: str) -> Plan:
        """The stream's method with its latest weights, which are equal if nothing is learned."""
        with self.lock:
            return self.planner.plan(stream)

    def report(self, method: str | None = None) -> dict[str, Any]:
        """`{stream: {"queries": count, "weights": {ranker: share}}}`"""
        with self.lock:
            return self.planner.report(self.streams(), method)

    def statistics(self) -> dict[str, Statistics]:
        """Return what all the partitions know of each stream."""
        with self.lock:
            return {stream: self.planner.statistics(stream) for stream in sorted(self.streams())}

    def refresh(self) -> None:
        """Fetch what has changed, or raise after taking all that is sound."""
        with self.turn:
            started, failure = time.monotonic(), None
            try:
                for step in self._steps():
                    try:
                        step()
                    except (StateError, UnavailableError) as error:
                        failure = failure or error
            except RedisError as error:
                raise UnavailableError(f"cannot read the weights: {redis_cause(error)}") from None
            if failure:
                raise failure
            self._confirmed = started

    def _steps(self) -> Iterator[Callable[[], None]]:
        """Yield the parts of a refresh, so that bad state in one does not hold up the others."""
        yield self.controls.refresh
        versions = self._store.versions()
        for partition in sorted(versions.keys() | self._held.keys()):
            yield partial(self._refresh, partition, versions.get(partition))

    @contextmanager
    def following(self) -> Iterator[None]:
        """Refresh on a thread of its own for as long as the block lasts."""
        stop = threading.Event()
        threading.Thread(target=self.follow, args=[stop.wait], name="weights", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def streams(self) -> set[str]:
        """Return the streams of which something is learned. Call it under the lock."""
        return {name.partition(":")[2] for held in self._held.values() for name in held.fields}

    def lacking(self) -> list[int]:
        """Return the topic's partitions that have not been read, as just after a wipe."""
        with self.lock:
            count = max((held.position.partitions for held in self._held.values()), default=0)
            return [partition for partition in range(count) if partition not in self._held]

    @property
    def is_complete(self) -> bool:
        """Whether every partition has been read. An empty Redis does not say how many there are."""
        return bool(self._held) and not self.lacking()

    def seed(self, partition: int, checkpoint: Checkpoint) -> None:
        """Start from a backup of a partition, unless Redis has given it meanwhile."""
        fields = {
            name: _Field(xxh3_64_intdigest(value), value)
            for name, value in checkpoint.fields.items()
            if name.startswith(_FOLLOWED)
        }
        with self.turn:
            if partition not in self._held:
                self._hold(partition, _Held(b"", checkpoint.position, fields), fields)

    def seed_controls(self, override_map: OverrideMap) -> None:
        """Start from a backup of the controls."""
        with self.turn:
            self.controls.take(override_map)

    def owners(self) -> dict[int, bytes]:
        """Return the fencing token with which each partition was last written."""
        with self.lock:
            return {each: held.version.partition(b":")[0] for each, held in self._held.items()}

    def _parts_of(self, stream: str) -> list[Statistics]:
        own = [streams[stream].statistics for streams in self.owned.values() if stream in streams]
        return narrowed(own + self._all(SUMMARY + stream), self._most_rankers)

    def _all(self, name: str) -> list[Any]:
        read = self._held.keys() - self.owned.keys() if name.startswith(SUMMARY) else self._held
        found = (self._held[each].fields.get(name) for each in sorted(read))
        return [summary.read(name) for summary in found if summary]

    def _refresh(self, partition: int, version: bytes | None) -> None:
        store, held = self._store, self._held.get(partition) or _Held()
        if version == held.version:
            return
        position, index = store.redis.hmget(store.key(partition), [POSITION, INDEX])
        if version is None or position is None:
            raise UnavailableError(f"Redis has lost partition {partition}; a learner restores it")
        position = deserialise(position, Position, store.place(partition, POSITION))
        digests = deserialise(index or b"", dict[str, int], store.place(partition, INDEX))
        last = held.position
        if position.topic_id == last.topic_id and position.progress < last.progress:
            held.behind_since = min(held.behind_since, time.monotonic())
            if time.monotonic() < held.behind_since + _ROLLBACK_SECONDS:
                raise UnavailableError(f"Redis has an older partition {partition} than it had")

        kept = {name: old for name, old in held.fields.items() if old.digest == digests.get(name)}
        kinds = (FIT, PREFERENCES, COPY) if partition in self.owned else _FOLLOWED
        wanted = [name for name in digests if name not in kept and name.startswith(kinds)]
        fetched = {}
        if wanted:
            still, *values = store.redis.hmget(store.key(partition), [POSITION, *wanted])
            if still is None:
                raise UnavailableError(f"Redis lost partition {partition} as it was being read")
            # A checkpoint may have come in between. Then its version brings us back for the rest.
            for name, value in zip(wanted, values, strict=True):
                if value is not None:
                    deserialise(value, Raw, store.place(partition, name))
                    fetched[name] = _Field(xxh3_64_intdigest(value), value)
        changed = (held.fields.keys() - kept.keys()) | fetched.keys()
        self._hold(partition, _Held(version, position, kept | fetched), changed)

    def _hold(self, partition: int, held: _Held, changed: Iterable[str]) -> None:
        with self.lock:
            self._held[partition] = held
            for name in changed:
                stream = name.partition(":")[2]
                if name.startswith(FIT):
                    self._choose_fit(stream)
                elif name.startswith(PREFERENCES):
                    self._follow_preferences(name)
                elif name.startswith(COPY):
                    self._follow_incidents(stream)
                self.planner.stale(stream)

    def _follow_incidents(self, stream: str) -> None:
        """The incident record decides who is degraded, so weights and alerts always agree."""
        latest = max(self._all(COPY + stream), key=lambda each: each.writes, default=None)
        record = Record.from_bytes(latest and latest.record, stream)
        self.planner.set_incidents(stream, record)

    def _follow_preferences(self, name: str) -> None:
        (stream, number), held = place_of(name), self._all(name)
        shards = self.planner.preferences.get(stream, NO_SHARDS)
        self.planner.set_preferences(stream, with_shard(shards, number, held[0] if held else {}))

    def _choose_fit(self, stream: str) -> None:
        """Use the stream's latest fit. After partitions are added, two may briefly hold one."""
        if fits := self._all(FIT + stream):
            self.planner.fits[stream] = max(fits, key=lambda each: each.revision)
        else:
            self.planner.fits.pop(stream, None)


def latest_weights(config: Config) -> WeightsReader:
    """Return a reader that has read every partition, or an error that says why it could not."""
    check_redis(config).close()
    reader, deadline = WeightsReader(config), time.monotonic() + _RESTORE_SECONDS
    reader.refresh()
    while lacking := reader.lacking():
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"Redis lacks partitions {lacking}, so the weights would be partial; "
                "`ulara learn` restores them"
            )
        time.sleep(_POLL_SECONDS)
        reader.refresh()
    return reader
