"""Keeping an embedded engine's state in its file."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from ulara.engine.local import LocalEngine
from ulara.schemas.config import Config
from ulara.schemas.errors import SHARE_A_SERVER, StateError
from ulara.stores.state_file import StateFile

_SAVE_SECONDS = 1.0
_REST_AFTER_SAVE = 50
"""The pause is at least this many times the last save's CPU time, so saving takes under 2%."""

log = logging.getLogger(__name__)


class Saver:
    """Takes a snapshot under the engine's lock, and writes it outside that lock.

    Args:
        file: The state file, which the saver releases when it is closed.
        lock: The lock that guards the engine.
        snapshot: Returns the engine's state. It is called under the lock.
    """

    def __init__(
        self, file: StateFile, lock: threading.Lock, snapshot: Callable[[], Struct]
    ) -> None:
        self._file, self._lock, self._snapshot = file, lock, snapshot
        self._has_changes, self._is_released = False, False
        self._refusal = ""
        """Why nothing more may change, once a change could no longer be saved."""
        self.turn = threading.Lock()
        """Held by whoever is saving. It is taken before the engine's lock."""
        self.error: str | None = None
        """Why the last save failed, if it did."""

    def check_open(self) -> None:
        """Raise `StateError` if a change could never be saved."""
        if self._refusal:
            raise StateError(self._refusal)

    def note_change(self) -> None:
        """Note, under the engine's lock, that there is something to save."""
        self._has_changes = True

    def write(self, snapshot: Struct) -> None:
        """Write a snapshot, or raise `StateError`. The caller holds `turn`."""
        try:
            self._file.write(snapshot)
        except StateError as error:
            if self.error != str(error):
                log.error("the state is not saved: %s", error)
            self.error, self._has_changes = str(error), True
            raise
        self.error = None

    def save(self) -> None:
        """Save now, if anything has changed."""
        with self.turn:
            if self._has_changes and not self._is_released:
                with self._lock:
                    snapshot, self._has_changes = self._snapshot(), False
                self.write(snapshot)

    def keep_saved(self, is_stopped_within: Callable[[float], bool]) -> None:
        """Save now and then until stopped. A save that fails is tried again."""
        pause = _SAVE_SECONDS
        while not is_stopped_within(pause):
            started = time.thread_time()
            with suppress(StateError):
                self.save()
            pause = max(_SAVE_SECONDS, _REST_AFTER_SAVE * (time.thread_time() - started))

    def close(self) -> None:
        """Save for the last time, and let the file go."""
        with self._lock:
            closed = f"the Aggregator is closed, and no longer saves to {self._file.path}"
            self._refusal = self._refusal or closed
        try:
            self.save()
        finally:
            with self.turn:
                self._release()

    def forked(self) -> None:
        """Leave the file to the parent process."""
        self.turn = threading.Lock()
        self._release()
        self._refusal = (
            f"{self._file.path} belongs to the process that forked this one, so what is learned "
            f"here would be lost. {SHARE_A_SERVER}"
        )

    def _release(self) -> None:
        self._is_released = True
        self._file.release()


def opened(
    config: Config, path: str | os.PathLike[str], lock: threading.Lock
) -> tuple[LocalEngine, Saver]:
    """Take hold of a state file, and return an engine that goes on from it, with its saver."""
    file = StateFile(path)
    try:
        engine = LocalEngine(config, file.read(), str(file.path))
    except BaseException:
        file.release()
        raise
    return engine, Saver(file, lock, engine.snapshot)
