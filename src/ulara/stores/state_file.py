"""An embedded aggregator's file, which one process at a time may hold."""

import errno
import gzip
import os
import secrets
import sqlite3
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct
from xxhash import xxh3_64_intdigest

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
        self._token = secrets.token_hex(8)
        self._found: tuple[str, int] | None = None
        """The signature of what the file held when it was read."""
        self._written: state_database.Written | None = None
        self.is_updated = False
        """Whether rows have been changed since the file was last written whole."""
        with suppress(OSError):
            self._beside(_DRAFT).unlink()

    def read(self) -> bytes | None:
        """Return what was saved, or None if the file is new or as empty as `mktemp` leaves it."""
        try:
            if not self.path.exists():
                return None
            with self.path.open("rb") as file:
                saved = saved_state(self.path, file)
            self._found = self._signature()
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"cannot read {self.path}: {_cause(error)}") from None
        return saved or None

    def write(self, snapshot: Struct) -> None:
        """Save in one step, unless a program that takes no lock has written the file.

        The first save makes a new database, which also upgrades an older file. Later ones write
        only what has changed.
        """
        try:
            found, written = self._signature(), self._written
            if found and found != self._found and found[0] != self._token:
                raise StateError(
                    f"{self.path} was changed by another program, and is left as it is"
                )
            if written and found == (self._token, written.checksum):
                self._written = state_database.update(self.path, snapshot, written)
                self.is_updated = True
            else:
                self._replace(snapshot)
                self.is_updated = False
        except (OSError, sqlite3.Error) as error:
            # A full or busy database is still sound. After any other error, start a new one.
            if not isinstance(error, sqlite3.OperationalError):
                self._written = None
            raise StateError(f"{self.path} cannot be written: {_cause(error)}") from None

    def start_over(self) -> None:
        """Have the next save write a new database.

        SQLite zeroes a row that is deleted, but not the copies that it left while moving that row.
        """
        self._written = None

    def _replace(self, snapshot: Struct) -> None:
        draft = self._beside(_DRAFT)
        try:
            draft.unlink(missing_ok=True)
            draft.touch(PRIVATE, exist_ok=False)
            written = state_database.create(draft, snapshot, self._token)
            # The journal of a database that has gone must not be applied to the new one.
            self._beside("-journal").unlink(missing_ok=True)
            try:
                draft.replace(self.path)
            except OSError as error:
                if error.errno not in (errno.EBUSY, errno.EXDEV):
                    raise
                self._overwrite_with(draft)
        finally:
            draft.unlink(missing_ok=True)
        self._written = written

    def _overwrite_with(self, draft: Path) -> None:
        """A file that is mounted on its own cannot be replaced, so it is written in place."""
        with suppress(PermissionError):
            self.path.chmod(PRIVATE)
        if state_database.signature(self.path) is None:
            os.truncate(self.path, 0)
        state_database.copy(draft, self.path)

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

    def _signature(self) -> tuple[str, int] | None:
        """Return who wrote the file and what it holds, or None if it is missing or empty.

        Its time and inode would not do, since a `touch` or a remount changes those.
        """
        if not (self.path.exists() and self.path.stat().st_size):
            return None
        return state_database.signature(self.path) or (
            "",
            xxh3_64_intdigest(self.path.read_bytes()),
        )


def _cause(error: Exception) -> object:
    return getattr(error, "strerror", None) or error
