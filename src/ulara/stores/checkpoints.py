"""Learners' checkpoints in Redis: one hash for each partition, written by one owner at a time."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, Self

from msgspec import Raw
from redis import Redis, RedisError, ResponseError
from redis.sentinel import MasterNotFoundError
from xxhash import xxh3_64_intdigest

from ulara.engine.stream import SUMMARY
from ulara.feedback.training_set import REVISION
from ulara.preferences.ordering import PREFERENCES
from ulara.schemas.errors import StateError, UnavailableError
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.state.position import Checkpoint, Position, applied
from ulara.stores.redis_client import key

POSITION = "@position"
INDEX = "@index"
"""This field lists a digest of each field that readers follow, so they fetch only changes."""
FIT = "fit:"
"""Followed by a stream's name, the field that holds the fit of all its labels."""
COPY = "incidents:"
"""Followed by a stream's name, the field that holds a copy of its incident record."""
_INDEXED = (SUMMARY, FIT, REVISION, PREFERENCES, COPY)
_VERSION = "@version"

_TAKE_OVER = """
redis.call('HSET', KEYS[1], '@version', ARGV[1])
return redis.call('HGETALL', KEYS[1])
"""
# The version holds its writer's random token, so one comparison fences out a former owner and
# notices a wipe or a rollback. Finding the new version there means that only a reply was lost.
# A script is not undone when it fails, so the one command that can be refused comes first.
_WRITE = """
local expected, new, partition, deleted = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local stored = redis.call('HGET', KEYS[1], '@version')
if stored ~= expected and stored ~= new then return 0 end
if stored ~= new or redis.call('HGET', KEYS[2], partition) ~= new then
    redis.call('HSET', KEYS[2], partition, new)
end
if stored == new then return 1 end
for i = 5, 4 + deleted do redis.call('HDEL', KEYS[1], ARGV[i]) end
for i = 5 + deleted, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
redis.call('HSET', KEYS[1], '@version', new)
return 1
"""


class FencedError(UnavailableError):
    """Redis no longer holds what we last wrote: another owner took over, or it lost data."""

    @classmethod
    def of(cls, name: str) -> Self:
        """Return the error for the partition that has this Redis key."""
        return cls(f"{name} has another owner, or Redis has lost our last write")


def redis_cause(error: RedisError) -> str:
    """Return an error's cause.

    Sentinel's errors hold a dump of their options, which is left out.
    """
    if isinstance(error, MasterNotFoundError):
        return "Redis: no Sentinel knows the master"
    return f"Redis: {error}"


def raise_if_foreign(error: ResponseError, name: str) -> None:
    """Raise a `StateError` if the error says that the key holds another type of value."""
    if str(error).startswith("WRONGTYPE"):
        raise StateError(f"Redis key {name} is not ulara's state") from None


@contextmanager
def redis_errors() -> Iterator[None]:
    """Turn the Redis client's errors into an `UnavailableError`."""
    try:
        yield
    except RedisError as error:
        raise UnavailableError(redis_cause(error)) from None


class CheckpointStore:
    """One deployment's checkpoints."""

    def __init__(self, redis: Redis, prefix: str) -> None:
        self.redis: Any = redis
        self.prefix = prefix
        self.versions_key = key(prefix, "versions")
        self._take_over = redis.register_script(_TAKE_OVER)
        self.write_script = redis.register_script(_WRITE)

    def key(self, partition: int) -> str:
        """Return the name of a partition's hash."""
        return key(self.prefix, "partition", partition)

    def versions(self) -> dict[int, bytes]:
        """Return each partition that has a checkpoint, with a value that changes when that does."""
        stored = self._hash(self.versions_key)
        if not all(name.isdigit() for name in stored):
            raise StateError(f"Redis key {self.versions_key} is not ulara's state")
        return {int(partition): version for partition, version in stored.items()}

    def positions(self, partitions: Iterable[int]) -> dict[int, Position]:
        """Return how far each of these partitions is checkpointed, if it is."""
        stored = {number: self.redis.hget(self.key(number), POSITION) for number in partitions}
        return {
            number: deserialise(serialised, Position, self.place(number, POSITION))
            for number, serialised in stored.items()
            if serialised is not None
        }

    def place(self, partition: int, field: str) -> str:
        """Return a field's name in an error."""
        return f"field {field} of Redis key {self.key(partition)}"

    def read(self, partition: int) -> Checkpoint | None:
        """Return a partition's checkpoint, or `StateError` if any of it is corrupt or too new."""
        return self._checked(partition, self._hash(self.key(partition)))

    def take_over(self, partition: int) -> "FencedWriter":
        """Fence out the partition's earlier writers, and read its checkpoint in the same step."""
        # Reading first means that corrupt or newer state is refused before anything is written.
        self.read(partition)
        token = secrets.token_hex(8)
        flat = self._take_over([self.key(partition)], [f"{token}:0"])
        stored = self._checked(partition, dict(zip(flat[::2], flat[1::2], strict=True)))
        return FencedWriter(self, partition, token, stored)

    def _hash(self, name: str) -> dict[bytes, bytes]:
        try:
            stored: dict[bytes, bytes] = self.redis.hgetall(name)
        except ResponseError as error:
            raise_if_foreign(error, name)
            raise
        return stored

    def _checked(self, partition: int, stored: dict[bytes, bytes]) -> Checkpoint | None:
        fields = {name.decode(errors="replace"): value for name, value in stored.items()}
        fields.pop(_VERSION, None)
        if not fields:
            return None
        position = deserialise(fields.pop(POSITION, b""), Position, self.place(partition, POSITION))
        for name, value in fields.items():
            deserialise(value, Raw, self.place(partition, name))
        fields.pop(INDEX, None)
        return Checkpoint(position, fields)


class FencedWriter:
    """Writes one partition's checkpoints until another writer takes over, or Redis loses one."""

    def __init__(
        self, store: CheckpointStore, partition: int, token: str, stored: Checkpoint | None
    ) -> None:
        self._store, self.partition, self._token = store, partition, token
        self.stored = stored
        self._writes = 0
        self._digests = _digests(stored.fields if stored else {})

    @property
    def version(self) -> str:
        """The version that the partition's hash holds, unless this writer has been fenced out."""
        return f"{self._token}:{self._writes}"

    def replace(self, checkpoint: Checkpoint) -> None:
        """Make Redis hold exactly this checkpoint, by writing what differs."""
        held = self.stored.fields if self.stored else {}
        changes: Changes = dict.fromkeys(held.keys() - checkpoint.fields.keys())
        changes |= {name: new for name, new in checkpoint.fields.items() if new != held.get(name)}
        self.write(checkpoint.position, changes)

    def write(self, position: Position, changes: Changes) -> None:
        """Store the changes and the position, all or nothing."""
        deleted = [name for name, value in changes.items() if value is None]
        written = applied({}, changes)
        self._digests |= _digests(written)
        for name in deleted:
            self._digests.pop(name, None)
        values = written | {POSITION: serialise(position), INDEX: serialise(self._digests)}
        self._run(self._writes + 1, len(deleted), *deleted, *chain(*values.items()))
        self._writes += 1
        fields = applied(self.stored.fields if self.stored else {}, changes)
        self.stored = Checkpoint(position, fields)

    def verify(self) -> None:
        """Raise unless Redis still holds our last write."""
        self._run(self._writes, 0)

    def _run(self, writes: int, *arguments: Any) -> None:
        keys = [self._store.key(self.partition), self._store.versions_key]
        versions = self.version, f"{self._token}:{writes}"
        if not self._store.write_script(keys, [*versions, self.partition, *arguments]):
            raise FencedError.of(keys[0])


def _digests(fields: Fields) -> dict[str, int]:
    return {
        name: xxh3_64_intdigest(value)
        for name, value in fields.items()
        if name.startswith(_INDEXED)
    }
