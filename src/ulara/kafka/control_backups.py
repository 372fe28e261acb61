"""A copy of the controls in the compacted topic, for when Redis and every process start empty."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis

from ulara.controls.override_map import OverrideMap
from ulara.kafka.changelog import Changelog
from ulara.kafka.errors import server_errors
from ulara.kafka.records import place_of
from ulara.kafka.topics import TopicState
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.schemas.errors import UlaraError
from ulara.state.format import deserialise, serialise
from ulara.state.position import BEGINNING
from ulara.stores.overrides import ControlStore

_KEY = "controls:"
_POLL_SECONDS = 0.5
_RESCAN_SECONDS = 60

log = logging.getLogger(__name__)


class ControlBackups:
    """Keeps the controls in Redis and in the checkpoints topic equal.

    No key is written twice, and a copy is deleted only once a fuller one is stored.
    """

    def __init__(self, config: Config, redis: Redis, topic: TopicState) -> None:
        self._store = ControlStore(redis, config.prefix)
        self._changelog = Changelog(config, topic, RecordWriter(config))
        self._backed_up: OverrideMap = {}
        self._scanned = -math.inf
        self._is_failing = False

    def sync(self) -> None:
        """Make Redis and the topic each hold all that either has."""
        store = self._store
        with server_errors():
            store.sync()
            if store.held != self._backed_up or time.monotonic() > self._scanned + _RESCAN_SECONDS:
                copies = self._copies()
                for copy in copies.values():
                    store.take(copy)
                store.sync()
                if store.held and store.held not in copies.values():
                    self._replace(list(copies))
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

    def _copies(self) -> dict[bytes, OverrideMap]:
        changelog = self._changelog
        records = {
            name: record
            for record in changelog.records(0, BEGINNING)
            if (name := record.key() or b"").startswith(_KEY.encode())
        }
        return {
            name: deserialise(value, OverrideMap, place_of(record))
            for name, record in records.items()
            if (value := record.value())
        }

    def _replace(self, older: list[bytes]) -> None:
        topic, writer = self._changelog.topic, self._changelog.writer
        try:
            writer.deliver(topic, serialise(self._store.held), _KEY + secrets.token_hex(8), 0)
            for name in older:
                writer.send(topic, None, name, partition=0)
            writer.confirm()
        finally:
            writer.discard()
