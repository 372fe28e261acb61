"""Reading, replacing and erasing all the incident records and alerts that learners share."""

from collections.abc import Mapping

from ulara.monitor.incidents import Record
from ulara.schemas.messages import Alert
from ulara.state.erasure import Unwanted, erased_alert, with_hidden_segment
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.stores.checkpoints import COPY
from ulara.stores.incidents import IncidentStore, NumberedRecord, open_alerts
from ulara.stores.redis_client import key
from ulara.telemetry.webhook_bodies import closings

# Both scripts replace a value only where it is still held, since learners go on writing.
_REPLACE_FIELD = """
if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return 1
"""
_REPLACE_ELEMENTS = """
local new = {}
for i = 1, #ARGV, 2 do new[ARGV[i]] = ARGV[i + 1] end
for i, old in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
    if new[old] then redis.call('LSET', KEYS[1], i - 1, new[old]) end
end
"""


def all_records(store: IncidentStore) -> dict[str, NumberedRecord]:
    """Return each stream's incident record."""
    place, stored = f"Redis key {store.records_key}", store.redis.hgetall(store.records_key)
    return {n.decode(): deserialise(each, NumberedRecord, place) for n, each in stored.items()}


def open_incidents(store: IncidentStore) -> list[Alert]:
    """Return every open incident, as the alert that opened it."""
    return [each for name, own in store.records().items() for each in open_alerts(own, name)]


def put_records(store: IncidentStore, entries: Mapping[str, bytes | None]) -> None:
    """Replace these streams' serialised `NumberedRecord`s. None deletes one."""
    for stream, entry in entries.items():
        if entry:
            store.redis.hset(store.records_key, stream, entry)
        else:
            store.redis.hdel(store.records_key, stream)


def leave_for_learner(store: IncidentStore, alerts: list[Alert]) -> None:
    """Have the first partition's next owner deliver these alerts."""
    if alerts:
        store.redis.rpush(_unsent_key(store, 0), *map(serialise, alerts))


def erased_copies(fields: Fields, is_unwanted: Unwanted) -> Changes:
    """Return the changes that erase texts from a checkpoint's copies of the records."""
    copies = {name: stored for name, stored in fields.items() if name.startswith(COPY)}
    erased = {n: _erased(each, n.removeprefix(COPY), is_unwanted) for n, each in copies.items()}
    return {name: new for name, new in erased.items() if new != copies[name]}


def erase_shared(store: IncidentStore, is_unwanted: Unwanted) -> tuple[int, list[Alert]]:
    """Erase texts from the records and from the lists of alerts.

    Returns from how many, and the alerts that close the incidents of any erased segment.
    """
    redis, erased, closed = store.redis, 0, []
    for name, first in redis.hgetall(store.records_key).items():
        stream, stored = name.decode(), first
        while stored and (new := _erased(stored, stream, is_unwanted)) != stored:
            if redis.eval(_REPLACE_FIELD, 1, store.records_key, name, stored, new):
                entries = (deserialise(each, NumberedRecord, stream) for each in (stored, new))
                closed += closings(*(open_alerts(each.record, stream) for each in entries))
                erased += 1
            stored = redis.hget(store.records_key, name)
    for name in (store.recent_key, *(_unsent_key(store, p) for p in store.checkpoints.versions())):
        pairs: list[bytes] = []
        for stored in filter(None, redis.lrange(name, 0, -1)):
            alert = deserialise(stored, Alert, f"Redis key {name}")
            bare = erased_alert(alert, is_unwanted)
            pairs += (stored, serialise(bare)) if bare is not alert else ()
        if pairs:
            redis.eval(_REPLACE_ELEMENTS, 1, name, *pairs)
        erased += len(pairs) // 2
    return erased, list(map(with_hidden_segment, closed))


def _erased(stored: bytes, stream: str, is_unwanted: Unwanted) -> bytes:
    entry = deserialise(stored, NumberedRecord, stream)
    new = (record := Record.from_bytes(entry.record, stream)).erased(stream, is_unwanted)
    return stored if new == record else serialise(NumberedRecord(entry.writes, new.to_bytes()))


def _unsent_key(store: IncidentStore, partition: int) -> str:
    return key(store.checkpoints.prefix, "unsent", partition)
