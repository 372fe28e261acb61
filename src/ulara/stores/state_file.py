"""An embedded aggregator's file, which one process at a time may hold."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from ulara.schemas.errors import StateError
from ulara.stores.atomic_file import atomic_file

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# Long enough for a predecessor that is on its way out to save for the last time.
_PATIENCE = 2.0
_PIECES_AT_ONCE = 64


class StateFile:
    """The lock is on a file beside it, since saving replaces the file itself."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.suffix.lower() == ".gz":
            raise StateError(f"{self.path}: state is not kept compressed; choose another name")
        try:
            if self.path.exists() and not self.path.is_file():
                raise StateError(f"{self.path} is not a file")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = self.path.with_name(f"{self.path.name}.lock").open("ab")
        except OSError as error:
            raise StateError(f"cannot keep state in {self.path}: {error.strerror}") from None
        deadline = time.monotonic() + _PATIENCE
        while not self._try_to_lock():
            if time.monotonic() > deadline:
                self.release()
                raise StateError(
                    f"{self.path} is in use by another Aggregator. Give each its own file, or "
                    "connect them all to Kafka and Redis"
                )
            time.sleep(0.02)
        self._known = self._version()

    def read(self) -> bytes | None:
        """What was saved; None if the file is new, or is as empty as `mktemp` leaves it."""
        try:
            return (self._known and self.path.read_bytes()) or None
        except OSError as error:
            raise StateError(f"cannot read {self.path}: {error.strerror}") from None

    def write(self, pieces: list[bytes]) -> None:
        """Replace the file in one step, unless a program that takes no lock has written it."""
        if self._version() not in (self._known, None):
            raise StateError(f"{self.path} was changed by another program, and is left as it is")
        with atomic_file(self.path) as write:
            for first in range(0, len(pieces), _PIECES_AT_ONCE):
                write(b"".join(pieces[first : first + _PIECES_AT_ONCE]))
        self._known = self._version()

    def release(self) -> None:
        """Let others have the file. In a forked child, this leaves the parent's lock alone."""
        self._lock.close()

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
