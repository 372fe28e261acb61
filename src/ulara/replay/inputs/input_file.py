"""One open input: a file or standard input, gzipped or not."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ulara.replay.inputs.entries import Place
from ulara.schemas.errors import InputError

STANDARD_INPUT = Path("-")
_GZIP_MAGIC = b"\x1f\x8b"
_PARQUET_MAGIC = b"PAR1\x15"
_ZIP_MAGIC = b"PK\x03\x04"
_BLOCK = 2**20


class InputFile:
    """Text whose first lines can be looked at and then read again, even from a pipe."""

    def __init__(self, path: Path, raw: Any) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.path = path
        self._raw = raw
        self.binary: Any = gzip.open(raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw  # noqa: SIM115
        self.is_parquet = self.binary.peek(len(_PARQUET_MAGIC)).startswith(_PARQUET_MAGIC)
        self.is_zip = self.binary.peek(len(_ZIP_MAGIC)).startswith(_ZIP_MAGIC)
        # Bytes that are not UTF-8 are kept, so that the error can name their line.
        self._text = io.TextIOWrapper(self.binary, "utf-8-sig", "surrogateescape")
        self._previewed = io.StringIO()

    def preview(self) -> Iterator[str]:
        """Yield the first lines, as far as the caller iterates. Reading still starts at the top."""
        size = len(known := self._previewed.getvalue())
        yield from io.StringIO(known)
        while size < _BLOCK and (line := self._text.readline(_BLOCK)):
            self._previewed.seek(size)
            size += self._previewed.write(line)
            self._previewed.seek(0)
            yield line

    def readline(self, most: int) -> str:
        """Return the next line, or its first `most` characters."""
        line = self._previewed.readline(most)
        return line if line.endswith("\n") else line + self._text.readline(most - len(line))

    def blocks(self, *, whole_lines: bool = True) -> Iterator[tuple[int, bytes]]:
        """Yield the text as UTF-8, in pieces, each with the number of its first line."""
        line = 1
        while text := self._previewed.read() + self._text.read(_BLOCK):
            if whole_lines:
                text += (rest := self._text.readline(_BLOCK))
                if len(rest) == _BLOCK:
                    raise self.error(line + text.count("\n"), "the line is over a megabyte long")
            try:
                block = text.encode()
            except UnicodeEncodeError as error:
                line += text.count("\n", 0, error.start)
                raise self.error(line, "the text is not UTF-8; save the file as UTF-8") from None
            yield line, block
            line += block.count(b"\n")

    def position(self) -> int:
        """Return how many bytes of the file as stored have been read; 0 for a pipe."""
        return int(self._raw.tell()) if self._raw.seekable() else 0

    def error(self, line: int, cause: str) -> InputError:
        """Return an error that names this input and a line of it."""
        return InputError(f"{Place(self.name, int(line))}: {' '.join(cause.splitlines())}")

    def release(self) -> None:
        """Let go of the bytes without closing them, since standard input is not ours."""
        self._text.detach()


@contextmanager
def opened(path: Path) -> Iterator[InputFile]:
    """Yield the input at `path`, with any failure to read it turned into an `InputError`."""
    with reading(path), ExitStack() as stack:
        raw = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        source = InputFile(path, raw if hasattr(raw, "peek") else io.BufferedReader(raw))
        stack.callback(source.release)
        yield source


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in any failure of the disk or of gzip."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
