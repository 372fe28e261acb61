"""Operators' controls in Redis. Each reader keeps a copy, and restores what Redis loses."""

import threading
import time
from collections.abc import Callable
from typing import Any

from redis import Redis, ResponseError

from ulara.controls.override_map import OverrideMap, merged
from ulara.engine.planner import Planner
from ulara.schemas.controls import Control
from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.state.format import deserialise, serialise
from ulara.stores.checkpoints import raise_if_foreign
from ulara.stores.redis_client import key

MOST_BYTES = 2 * 2**20
"""Every process holds all the controls, and reads them all again at each change."""
_HEAD = 32
"""The first bytes of stored state hold its checksum, so they tell one version from another."""
_ATTEMPTS = 20
_SWAP = f"""
if redis.call('GETRANGE', KEYS[1], 0, {_HEAD - 1}) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""


class ControlStore:
    """One deployment's overrides, and our copy of them. It is for one thread at a time."""

    def __init__(self, redis: Redis, prefix: str) -> None:
        self._redis: Any = redis
        self._swap = redis.register_script(_SWAP)
        self.key = key(prefix, "controls")
        self.held: OverrideMap = {}
        self._head: bytes | None = b""
        """How Redis's value began when it last equalled ours."""

    def take(self, override_map: OverrideMap) -> None:
        """Add what another copy holds. The next `sync` passes it on."""
        if (whole := merged(self.held, override_map)) != self.held:
            self._head, self.held = None, whole

    def sync(self) -> None:
        """Merge our copy with Redis's, so that both hold every control."""
        try:
            if self._redis.getrange(self.key, 0, _HEAD - 1) != self._head:
                self.update(lambda override_map: override_map)
        except ResponseError as error:
            raise_if_foreign(error, self.key)
            # A reader that may not write must still go on to read the weights.
            raise UnavailableError(f"Redis refuses to take or give controls: {error}") from None

    def update(self, change: Callable[[OverrideMap], OverrideMap]) -> None:
        """Store what `change` makes of the latest map. After a race, it is asked again."""
        for _ in range(_ATTEMPTS):
            old = self._redis.get(self.key) or b""
            stored = deserialise(old, OverrideMap, f"Redis key {self.key}") if old else {}
            self._head, self.held = None, merged(stored, self.held)
            changed = change(self.held)
            new = old if changed == stored else serialise(changed)
            if len(new) > MOST_BYTES and len(new) > len(serialise(self.held)):
                raise SettingsError(f"controls would pass {MOST_BYTES} bytes; unfreeze a stream")
            if new is old or self._swap([self.key], [old[:_HEAD], new]):
                self.held, self._head = changed, new[:_HEAD]
                return
        raise UnavailableError("others keep changing the controls; try again")


class ControlFollower:
    """Keeps a planner's controls equal to the deployment's. It is for one thread at a time."""

    def __init__(self, store: ControlStore, planner: Planner, lock: threading.Lock) -> None:
        self._store, self._planner, self._lock = store, planner, lock

    def refresh(self) -> None:
        """Bring into effect what was read, even if what Redis lacked could not be written."""
        try:
            self._store.sync()
        finally:
            self._apply()

    def take(self, override_map: OverrideMap) -> None:
        """Bring into effect what another copy of the controls holds."""
        self._store.take(override_map)
        self._apply()

    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """Replace a stream's control with what `change` makes of it, under the planner's lock."""

        def amend_latest(latest: OverrideMap) -> OverrideMap:
            with self._lock:
                self._planner.follow(latest)
                return self._planner.amended(stream, change, time.time_ns())

        self.refresh()
        self._store.update(amend_latest)
        self._apply()

    def _apply(self) -> None:
        with self._lock:
            self._planner.follow(self._store.held)
