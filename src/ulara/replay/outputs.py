"""Writing fused rankings as JSON Lines or as a TREC run."""

import gzip
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ulara.schemas.codec import encode_json
from ulara.schemas.errors import InputError, SettingsError
from ulara.schemas.messages import Fused

_STANDARD_OUTPUT = Path("-")
_DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_LOG_ENDINGS = (".jsonl", ".ndjson")
_RUN_ENDINGS = (".run", ".trec", ".txt")
_GZIP_LEVEL = 3
_LARGEST_SCORE = 1e38


@contextmanager
def open_output(path: str | os.PathLike[str]) -> Iterator[Callable[[Fused], None]]:
    """A function that writes one ranking, in the format that the path's ending names.

    `-` is standard output, which takes JSON Lines, as does a pipe or a device with no ending.
    """
    target = Path(path)
    name = target.name.lower().removesuffix(".gz")
    if name.endswith(_RUN_ENDINGS):
        encode: Callable[[Fused], bytes] = _TrecLines()
    elif name.endswith(_LOG_ENDINGS) or target == _STANDARD_OUTPUT or _is_special(target):
        encode = _json_line
    else:
        raise SettingsError(f"{target}: end the name in .jsonl, or in .run for a TREC run")
    with atomic_file(target) as write:
        yield lambda fused: write(encode(fused))


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Callable[[bytes], None]]:
    """A function that writes bytes, gzipped if the name says so.

    The file appears whole when the block ends, and an error leaves an older one as it was.
    """
    target = Path(path)
    draft = None
    with ExitStack() as cleanup:
        with _naming(target):
            if target == _STANDARD_OUTPUT:
                file: Any = sys.stdout.buffer
            elif _is_special(target):
                file = target.open("ab")
            else:
                # Beside the real file, so that a link stays a link and the rename is atomic.
                final = target.resolve()
                draft = final.with_name(f".ulara-{secrets.token_hex(8)}.tmp")
                file = draft.open("xb")
                cleanup.callback(draft.unlink, missing_ok=True)
            if target != _STANDARD_OUTPUT:
                cleanup.callback(_abandon, file)
            if draft and final.exists():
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


def _is_special(path: Path) -> bool:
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
        name = "standard output" if path == _STANDARD_OUTPUT else path
        raise InputError(f"{name}: cannot be written: {error.strerror or error}") from None


def _json_line(fused: Fused) -> bytes:
    return encode_json(fused) + b"\n"


class _TrecLines:
    """Encodes rankings for one run, and refuses what the format cannot hold."""

    def __init__(self) -> None:
        self._streams: dict[str, str] = {}
        self._ranks: list[str] = []

    def __call__(self, fused: Fused) -> bytes:
        topic = fused.request_id
        if (earlier := self._streams.get(topic)) is not None:
            where = "twice" if earlier == fused.stream else f"in {earlier!r} and {fused.stream!r}"
            raise _unfit(f"request {topic[:60]!r} comes {where}, and a topic can come only once")
        words = [topic, *fused.items]
        if " ".join(words).split() != words:
            word = next(word for word in words if word.split() != [word])
            raise _unfit(f"request {topic[:60]!r}: the id {word[:60]!r} is empty or has whitespace")
        self._streams[topic] = fused.stream
        tag, count = "".join(fused.method.split()), len(fused.items)
        self._ranks += (f" {rank} " for rank in range(len(self._ranks) + 1, count + 1))
        pieces = [f"{topic} Q0 ", "", "", "", f" {tag}\n"] * count
        pieces[1::5], pieces[2::5] = fused.items, self._ranks[:count]
        # JSON writes the same digits as `repr`, in a tenth of the time.
        pieces[3::5] = encode_json(_order_keeping_scores(fused))[1:-1].decode().split(",")[:count]
        return "".join(pieces).encode()


def _unfit(cause: str) -> InputError:
    return InputError(f"cannot write a TREC run: {cause}; write .jsonl instead")


def _order_keeping_scores(fused: Fused) -> list[float]:
    """Scores that give our order in trec_eval, which ignores ranks and rounds to single precision.

    A score that would tie with or pass the one above it is lowered by the least that prevents it.
    """
    scores = np.array(fused.scores, np.float64).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
    bits = scores.astype(np.float32).view(np.int32).astype(np.int64)
    # Neighbouring single-precision numbers are neighbouring integers here.
    steps = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    must_drop = np.ones(len(scores), np.int64)
    for above in np.flatnonzero(scores[:-1] == scores[1:]).tolist():
        must_drop[above + 1] = fused.items[above] < fused.items[above + 1]
    drops = must_drop.cumsum()
    allowed = np.minimum.accumulate(steps + drops) - drops
    lowered = np.abs(allowed).astype(np.int32).view(np.float32) * np.sign(allowed)
    return list(np.where(allowed == steps, scores, lowered).tolist())
