"""A copy of the controls in the compacted topic, for when Redis and every process start empty."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from redis import Redis

from ulara.controls.override_map import OverrideMap
from ulara.kafka.changelog import Changelog, StatePointer, latest_records, read_state
from ulara.kafka.cluster import Cluster
from ulara.kafka.errors import server_errors
from ulara.kafka.records import place_of
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.schemas.errors import UlaraError, UnavailableError
from ulara.state.format import deserialise, serialise
from ulara.stores.overrides import ControlStore

_NAME = "controls"
_WHOLE, _IN_PIECES = f"{_NAME}:", f"{_NAME}-at:"
"""The keys of copies begin with these. One that may not fit a record is only pointed to."""
_POLL_SECONDS = 0.5
_RESCAN_SECONDS = 60

log = logging.getLogger(__name__)


class ControlCopy(NamedTuple):
    """A copy of the controls, with its key and any pieces."""

    key: bytes
    overrides: OverrideMap
    pointer: StatePointer | None


def read_control_copies(config: Config) -> list[ControlCopy]:
    """Return the copies in the checkpoints topic."""
    copies = []
    for key, record in latest_records(config, _NAME).items():
        value, pointer, place = record.value(), None, place_of(record)
        if key.startswith(_IN_PIECES.encode()):
            pointer = deserialise(value or b"", StatePointer, place)
            value = (read_state(config, pointer) or {}).get(_NAME)
        overrides = deserialise(value, OverrideMap, place) if value else {}
        copies.append(ControlCopy(key, overrides, pointer))
    return copies


class ControlBackups:
    """Keeps the controls in Redis and in the checkpoints topic equal.

    No key is written twice, and a copy is deleted only once a fuller one is stored.
    """

    def __init__(self, cluster: Cluster, redis: Redis) -> None:
        self._store = ControlStore(redis, cluster.config.prefix)
        self._cluster, self._changelog = cluster, Changelog(RecordWriter(cluster))
        self._backed_up: OverrideMap = {}
        self._scanned = -math.inf
        self._is_failing = False

    def sync(self) -> None:
        """Make Redis and the topic each hold all that either has."""
        store = self._store
        with server_errors():
            store.sync()
            if store.held != self._backed_up or time.monotonic() > self._scanned + _RESCAN_SECONDS:
                if not self._changelog.is_online(0):
                    raise UnavailableError(f"{self._cluster.topics['checkpoints'].name} is offline")
                copies = read_control_copies(self._cluster.config)
                for copy in copies:
                    store.take(copy.overrides)
                store.sync()
                if store.held and not any(copy.overrides == store.held for copy in copies):
                    self._replace(copies)
                self._backed_up, self._scanned = store.held, time.monotonic()

    def try_sync(self) -> None:
        """As `sync`, but a failure is only logged, and only the first of a series."""
        try:
            self.sync()
        except UlaraError as error:
            if not self._is_failing:
                log.warning("the controls cannot be backed up or restored for now: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False

    @contextmanager
    def following(self) -> Iterator[None]:
        """Sync on a thread of its own for as long as the block lasts."""
        stop = threading.Event()

        def follow() -> None:
            while not stop.wait(_POLL_SECONDS):
                self.try_sync()

        thread = threading.Thread(target=follow, name="controls", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(1)

    def _replace(self, older: list[ControlCopy]) -> None:
        changelog, writer = self._changelog, self._changelog.writer
        kind, value = _WHOLE, serialise(self._store.held)
        try:
            if len(value) > changelog.piece_bytes:
                kind, value = _IN_PIECES, serialise(changelog.write({_NAME: value}))
            writer.deliver("checkpoints", value, kind + secrets.token_hex(8), 0)
            for copy in older:
                changelog.delete(copy.key)
                if copy.pointer:
                    changelog.forget(copy.pointer)
            writer.confirm()
        finally:
            writer.discard()
