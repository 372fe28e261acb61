"""The incident records that all learners share, and the alerts that their changes raise.

An incident that is in the record raises no second alert, so a lost alert would be lost for good.
Alerts are therefore stored in the same write that changes the record, and stay in Redis until their
topic and the webhook have them.
"""

from collections.abc import Collection, Container, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct

from ulara.engine.stream import SUMMARY
from ulara.monitor.incidents import Record
from ulara.schemas.messages import CLOSED, Alert
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.stores.checkpoints import COPY, CheckpointStore, FencedError, FencedWriter
from ulara.stores.redis_client import key
from ulara.telemetry.webhook_bodies import closings

MOST_RECENT = 1000

_FENCED = -1
_FENCE = f"if redis.call('HGET', KEYS[1], '@version') ~= ARGV[1] then return {_FENCED} end"
_SWAP = f"""{_FENCE}
if (redis.call('HGET', KEYS[3], ARGV[2]) or '') ~= ARGV[3] then return 0 end
redis.call('HSET', KEYS[3], ARGV[2], ARGV[4])
for i = 5, #ARGV do
    redis.call('RPUSH', KEYS[2], ARGV[i])
    redis.call('LPUSH', KEYS[4], ARGV[i])
end
redis.call('LTRIM', KEYS[4], 0, {MOST_RECENT - 1})
return 1
"""
# In a partition's list of unsent alerts, an empty entry means that the topic has all the alerts
# before it, though the webhook may not.
_SENT = f"""{_FENCE}
if ARGV[2] == '1' then return redis.call('DEL', KEYS[2]) end
redis.call('RPUSH', KEYS[2], '')
redis.call('LTRIM', KEYS[2], -{2 * MOST_RECENT}, -1)
return 1
"""
_FORGET = f"""
local dropped = {{}}
for _, stream in ipairs(ARGV) do
    local held = 1 - redis.call('HEXISTS', KEYS[1], stream)
    for i = 2, #KEYS do
        if held == 1 then break end
        held = redis.call('HEXISTS', KEYS[i], '{SUMMARY}' .. stream)
    end
    if held == 0 then
        table.insert(dropped, {{stream, redis.call('HGET', KEYS[1], stream)}})
        redis.call('HDEL', KEYS[1], stream)
    end
end
return dropped
"""


class NumberedRecord(Struct, array_like=True):
    """A stream's incident record. Of two copies, the one with more writes is the later."""

    writes: int = 0
    record: bytes | None = None


def open_alerts(record: bytes | None, stream: str) -> list[Alert]:
    """Return the alerts that opened a stored record's open incidents."""
    return Record.from_bytes(record, stream).alerts(stream)


class IncidentStore:
    """One deployment's records and recent alerts."""

    def __init__(self, store: CheckpointStore) -> None:
        self.checkpoints, self.redis = store, store.redis
        self.records_key = key(store.prefix, "incidents")
        self.recent_key = key(store.prefix, "alerts")
        self.swap, self.sent, self._forget = map(
            self.redis.register_script, (_SWAP, _SENT, _FORGET)
        )

    def read(self, stream: str) -> tuple[bytes, NumberedRecord]:
        """A stream's entry as it is stored, which is empty if there is none, and what it holds."""
        stored = self.redis.hget(self.records_key, stream) or b""
        return stored, self._entry(stream, stored)

    def record(self, stream: str) -> bytes | None:
        """Return the stream's record of incidents, if it has one."""
        return self.read(stream)[1].record

    def records_of(self, streams: Sequence[str]) -> list[bytes | None]:
        """Return the same for several streams."""
        stored = self.redis.hmget(self.records_key, streams) if streams else []
        return [self._entry(*each).record for each in zip(streams, stored, strict=True)]

    def records(self) -> dict[str, bytes | None]:
        """Return the same for all streams."""
        stored = {
            name.decode(): each for name, each in self.redis.hgetall(self.records_key).items()
        }
        return {stream: self._entry(stream, each).record for stream, each in stored.items()}

    def _entry(self, stream: str, stored: bytes | None) -> NumberedRecord:
        place = f"field {stream} of Redis key {self.records_key}"
        return deserialise(stored, NumberedRecord, place) if stored else NumberedRecord()

    def recent(self, limit: int) -> list[Alert]:
        """Return the latest alerts, newest first."""
        place, stored = f"Redis key {self.recent_key}", self.redis.lrange(self.recent_key, 0, -1)
        alerts = (deserialise(each, Alert, place) for each in stored)
        return list(islice((each for each in alerts if each.kind != CLOSED), limit))

    def drop_if_unheld(self, streams: Collection[str]) -> list[Alert]:
        """Delete the records of those streams that no partition's checkpoint holds.

        Returns the alerts that close their incidents.
        """
        partitions = map(self.checkpoints.key, self.checkpoints.versions())
        alerts = []
        for name, stored in self._forget([self.records_key, *partitions], list(streams)):
            record = deserialise(stored, NumberedRecord, f"Redis key {self.records_key}").record
            alerts += closings(open_alerts(record, name.decode()))
        return alerts


class Incidents:
    """One partition's access to the records. It changes nothing once its writer is fenced out."""

    def __init__(self, store: IncidentStore, writer: FencedWriter, fields: Fields) -> None:
        """Restore lost records from the checkpoint, and take on a former owner's unsent alerts."""
        self._store, self._writer = store, writer
        self._unsent_key = key(store.checkpoints.prefix, "unsent", writer.partition)
        self._copies = {
            name.removeprefix(COPY): copy for name, copy in fields.items() if name.startswith(COPY)
        }
        self._changed: Changes = {}
        for stream, copy in self._copies.items():
            self._mend(stream, copy)
        # Release 0.1.0 kept no copies.
        held = (name.removeprefix(SUMMARY) for name in fields if name.startswith(SUMMARY))
        uncopied = [stream for stream in held if stream not in self._copies]
        for stream, record in zip(uncopied, store.records_of(uncopied), strict=True):
            if record:
                self._keep_copy(stream, store.read(stream)[1])
        self.unsent: list[Alert] = []
        self.unposted: list[Alert] = []
        """The alerts that the topic has, but perhaps not the webhook."""
        for entry in store.redis.lrange(self._unsent_key, 0, -1):
            if entry:
                self.unsent.append(deserialise(entry, Alert, f"Redis key {self._unsent_key}"))
            else:
                self.unposted, self.unsent = self.unposted + self.unsent, []

    def _mend(self, stream: str, copy: bytes) -> None:
        place = self._store.checkpoints.place(self._writer.partition, COPY + stream)
        writes = deserialise(copy, NumberedRecord, place).writes
        while True:
            stored, entry = self._store.read(stream)
            if entry.writes >= writes or self._run(self._store.swap, stream, stored, copy):
                return

    def replace(
        self, stream: str, before: bytes | None, record: bytes, alerts: list[Alert]
    ) -> bytes | None:
        """Store a record and add its alerts to `unsent`, if the stream's record is still `before`.

        Returns the record that Redis then has.
        """
        while True:
            stored, entry = self._store.read(stream)
            if entry.record != before:
                break
            entry = NumberedRecord(entry.writes + 1, record)
            if self._run(
                self._store.swap, stream, stored, serialise(entry), *map(serialise, alerts)
            ):
                self.unsent += alerts
                break
        self._keep_copy(stream, entry)
        return entry.record

    def _keep_copy(self, stream: str, entry: NumberedRecord) -> None:
        """Put a record in the checkpoint, which is where readers and backups find it."""
        if entry.record and (stored := serialise(entry)) != self._copies.get(stream):
            self._changed[COPY + stream] = self._copies[stream] = stored

    @property
    def has_changes(self) -> bool:
        """Whether the checkpoint lacks a copy."""
        return bool(self._changed)

    def add(self, alerts: list[Alert]) -> None:
        """Add alerts to `unsent` that come from no change of a record."""
        if alerts:
            self._store.redis.rpush(self._unsent_key, *map(serialise, alerts))
            self.unsent += alerts

    def mark_sent(self, *, is_posted: bool) -> None:
        """Note that the topic has every alert so far, and whether the webhook has too."""
        if self.unsent or (self.unposted and is_posted):
            self._run(self._store.sent, int(is_posted))
            self.unposted = [] if is_posted else (self.unposted + self.unsent)[-MOST_RECENT:]
            self.unsent = []

    def changes(self, streams: Container[str]) -> Changes:
        """Return what the checkpoint must write, given the streams that the partition still has."""
        changed, self._changed = self._changed, {}
        for stream in [stream for stream in self._copies if stream not in streams]:
            del self._copies[stream]
            changed[COPY + stream] = None
        return changed

    def _run(self, script: Any, *arguments: Any) -> bool:
        store, writer = self._store, self._writer
        own = store.checkpoints.key(writer.partition)
        keys = [own, self._unsent_key, store.records_key, store.recent_key]
        if (result := script(keys, [writer.version, *arguments])) == _FENCED:
            raise FencedError.of(own)
        return bool(result)
