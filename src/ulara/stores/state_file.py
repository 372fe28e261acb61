"""An embedded aggregator's file, which one process at a time may hold."""

import gzip
import os
import sqlite3
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from ulara.schemas.errors import SHARE_A_SERVER, StateError
from ulara.stores import state_database
from ulara.stores.atomic_file import PRIVATE

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# This wait for the lock lets a process that is exiting save for the last time.
_PATIENCE = 2.0
_DRAFT = ".draft"
"""The draft has a fixed name, so the next holder can remove one that a kill left behind."""


def saved_state(path: Path, file: IO[bytes]) -> bytes:
    """Return the state in an open file, which is a database or what `replay --save-state` wrote."""
    if (start := file.read(len(state_database.MAGIC))) != state_database.MAGIC:
        return start + file.read()
    # By its path, SQLite can wait for a save that is under way. A pipe or gzip has no such path.
    is_plain = path.is_file() and not isinstance(file, gzip.GzipFile)
    return state_database.read(path, None if is_plain else start + file.read())


class StateFile:
    """A locked state file. The lock is a separate file, as the first save replaces this one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.suffix.lower() == ".gz":
            raise StateError(f"{self.path}: state is not kept compressed; choose another name")
        try:
            if self.path.exists() and not self.path.is_file():
                raise StateError(f"{self.path} is not a file")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = self._beside(".lock").open("ab")
        except OSError as error:
            raise StateError(f"cannot keep state in {self.path}: {error.strerror}") from None
        deadline = time.monotonic() + _PATIENCE
        while not self._try_to_lock():
            if time.monotonic() > deadline:
                self.release()
                raise StateError(f"{self.path} is in use by another Aggregator. {SHARE_A_SERVER}")
            time.sleep(0.02)
        self._known = self._version()
        self._written: state_database.Written | None = None
        with suppress(OSError):
            self._beside(_DRAFT).unlink()

    def read(self) -> bytes | None:
        """Return what was saved, or None if the file is new or as empty as `mktemp` leaves it."""
        try:
            if not self._known:
                return None
            with self.path.open("rb") as file:
                saved = saved_state(self.path, file)
            self._known = self._version()  # SQLite may have rolled back an unfinished save.
        except OSError as error:
            raise StateError(f"cannot read {self.path}: {error.strerror}") from None
        return saved or None

    def write(self, snapshot: Struct) -> None:
        """Save in one step, unless a program that takes no lock has written the file.

        The first save makes a new database, which also upgrades an older file. Later ones write
        only what has changed.
        """
        if (version := self._version()) not in (self._known, None):
            raise StateError(f"{self.path} was changed by another program, and is left as it is")
        try:
            if version and self._written:
                self._written = state_database.update(self.path, snapshot, self._written)
            else:
                self._replace(snapshot)
        except (OSError, sqlite3.Error) as error:
            # A full or busy database is still sound. After any other error, start a new one.
            if not isinstance(error, sqlite3.OperationalError):
                self._written = None
            cause = getattr(error, "strerror", None) or error
            raise StateError(f"{self.path} cannot be written: {cause}") from None
        finally:
            self._known = self._version()

    def _replace(self, snapshot: Struct) -> None:
        draft = self._beside(_DRAFT)
        try:
            draft.touch(PRIVATE, exist_ok=False)
            written = state_database.create(draft, snapshot)
            # The journal of a database that has gone must not be applied to the new one.
            self._beside("-journal").unlink(missing_ok=True)
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        self._written = written

    def release(self) -> None:
        """Let others have the file. In a forked child, this leaves the parent's lock alone."""
        self._lock.close()

    def _beside(self, ending: str) -> Path:
        return self.path.with_name(self.path.name + ending)

    def _try_to_lock(self) -> bool:
        with suppress(BlockingIOError, PermissionError):
            if sys.platform == "win32":
                msvcrt.locking(self._lock.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def _version(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_ino, status.st_mtime_ns
        return None
