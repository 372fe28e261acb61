"""Writing a file so that it appears whole, or not at all."""

import gzip
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ulara.schemas.errors import InputError

STANDARD_OUTPUT = Path("-")
_DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_GZIP_LEVEL = 3
PRIVATE = 0o600
"""The mode of a file that holds users' queries."""


@contextmanager
def atomic_file(
    path: str | os.PathLike[str], *, is_private: bool = False
) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that writes bytes, gzipped if the name says so.

    The file appears whole when the block ends, and an error leaves an older one as it was. Only its
    owner may read a private one.
    """
    target = Path(path)
    draft = None
    with ExitStack() as cleanup:
        with _naming(target):
            if target == STANDARD_OUTPUT:
                file: Any = sys.stdout.buffer
            elif is_special(target):
                file = target.open("ab")
            else:
                # Beside the real file, so that a link stays a link and the rename is atomic.
                final = target.resolve()
                draft = final.with_name(f".ulara-{secrets.token_hex(8)}.tmp")
                draft.touch(PRIVATE if is_private else 0o666, exist_ok=False)
                file = draft.open("wb")
                cleanup.callback(draft.unlink, missing_ok=True)
            if target != STANDARD_OUTPUT:
                cleanup.callback(_abandon, file)
            if draft and final.exists() and not is_private:
                draft.chmod(final.stat().st_mode)
            sink = file
            if target.suffix.lower() == ".gz":
                # With no name and no time in the header, equal results are equal files.
                sink = gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
                cleanup.callback(_abandon, sink)

        def write(data: bytes) -> None:
            try:
                sink.write(data)
                if draft is None:
                    sink.flush()
            except OSError:
                # Entering the block for every line would cost as much as writing it.
                with _naming(target):
                    raise

        yield write
        with _naming(target):
            if sink is not file:
                sink.close()
            file.flush()
            if draft:
                os.fsync(file.fileno())
                file.close()
                draft.replace(final)


def is_special(path: Path) -> bool:
    """A device or a pipe is written to, never replaced. Nor is the file behind /dev/stdout."""
    with _naming(path):
        return path.exists() and (not path.is_file() or path.parent in _DESCRIPTOR_FOLDERS)


def _abandon(file: Any) -> None:
    """Close without hiding the error that ended the writing."""
    with suppress(OSError):
        file.close()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # The reader, such as `head`, has had enough, which is no mistake of the user's.
        raise
    except OSError as error:
        name = "standard output" if path == STANDARD_OUTPUT else path
        raise InputError(f"{name}: cannot be written: {error.strerror or error}") from None
