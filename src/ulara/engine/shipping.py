"""A server's feed of plans, for processes that fuse with its weights but learn nothing."""

import secrets
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Raw, Struct, msgpack

from ulara.engine.planner import Plan
from ulara.engine.stored_plan import StoredPlan
from ulara.preferences.ordering import NO_SHARDS, Shard
from ulara.schemas.codec import encode
from ulara.schemas.settings import Settings

ANY_OTHER = ""
"""No stream has this name, so it stands for all that have no plan of their own."""
_READING = {"identity", "kappa", "kappas"}
"""These settings change how lists are read, so a client must apply them as the server does."""


class PlanUpdate(Struct):
    """The plans that changed after a client's cursor. With `reading`, they are all there are."""

    cursor: str
    age: float
    """Seconds since the server itself knew its weights to be the latest."""
    plans: dict[str, StoredPlan]
    reading: dict[str, Any] | None = None
    """Arguments for `Settings`."""
    shards: dict[str, dict[int, Shard]] = {}
    """By stream and number, the shards of preferences that changed."""


class _Entry(NamedTuple):
    plan: Plan
    encoded: bytes
    changed: int
    shards: dict[int, tuple[Shard, int]]
    """By number, each shard that has ever had preferences, and when it changed."""


class PlanFeed:
    """Numbers the changes of a server's plans, so that each client fetches only what is new."""

    def __init__(self, settings: Settings) -> None:
        streams = {
            name: settings.of(name).model_dump(include=_READING) for name in settings.streams
        }
        self._reading = settings.model_dump(include=_READING) | {"streams": streams}
        self._entries: dict[str, _Entry] = {}
        self._epoch, self._changes = secrets.token_hex(8), 0
        self._lock = threading.Lock()

    def publish(self, plans: Mapping[str, Plan]) -> None:
        """Take all the plans in force. If a stream has gone, every client starts afresh."""
        entries, before, number = {}, self._entries, self._changes + 1
        for stream, plan in plans.items():
            if (entry := before.get(stream)) is None or entry.plan is not plan:
                encoded = encode(StoredPlan.of(plan))
                changed = entry.changed if entry and entry.encoded == encoded else number
                shards = entry.shards.copy() if entry else {}
                for at, shard in enumerate(plan.preferences.shards if plan.preferences else ()):
                    if shard is not shards.get(at, (NO_SHARDS[at], 0))[0]:
                        shards[at], changed = (shard, number), number
                entry = _Entry(plan, encoded, changed, shards)
            entries[stream] = entry
        with self._lock:
            if before.keys() - entries.keys():
                self._epoch = secrets.token_hex(8)
            self._entries, self._changes = entries, number

    def since(self, cursor: str, age: float) -> bytes:
        """Return an encoded `PlanUpdate`. Any text but an earlier update's cursor gets all."""
        with self._lock:
            entries, epoch, changes = self._entries, self._epoch, self._changes
        theirs, _, number = cursor.partition("-")
        seen = int(number[:18]) if theirs == epoch and number.isdecimal() else 0
        plans: Any = {name: Raw(own.encoded) for name, own in entries.items() if own.changed > seen}
        reading = None if seen else self._reading
        shards = {
            name: {at: shard for at, (shard, changed) in own.items() if changed > seen}
            for name in plans
            if (own := entries[name].shards)
        }
        return msgpack.encode(PlanUpdate(f"{epoch}-{changes}", age, plans, reading, shards))
