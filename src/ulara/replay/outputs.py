"""Writing fused rankings as JSON Lines or as a TREC run."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ulara.schemas.codec import encode_json
from ulara.schemas.errors import InputError, SettingsError
from ulara.schemas.messages import Fused
from ulara.stores.atomic_file import STANDARD_OUTPUT, atomic_file, is_special

_LOG_ENDINGS = (".jsonl", ".ndjson")
_RUN_ENDINGS = (".run", ".trec", ".txt")
_LARGEST_SCORE = 1e38


@contextmanager
def open_output(path: str | os.PathLike[str]) -> Iterator[Callable[[Fused], None]]:
    """Yield a function that writes one ranking, in the format that the path's ending names.

    `-` is standard output, which takes JSON Lines, as does a pipe or a device with no ending.
    """
    target = Path(path)
    name = target.name.lower().removesuffix(".gz")
    if name.endswith(_RUN_ENDINGS):
        encode: Callable[[Fused], bytes] = _TrecLines()
    elif name.endswith(_LOG_ENDINGS) or target == STANDARD_OUTPUT or is_special(target):
        encode = _json_line
    else:
        raise SettingsError(f"{target}: end the name in .jsonl, or in .run for a TREC run")
    with atomic_file(target) as write:
        yield lambda fused: write(encode(fused))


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
    # Read as integers, neighbouring single-precision numbers differ by 1.
    steps = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    must_drop = np.ones(len(scores), np.int64)
    for above in np.flatnonzero(scores[:-1] == scores[1:]).tolist():
        must_drop[above + 1] = fused.items[above] < fused.items[above + 1]
    drops = must_drop.cumsum()
    allowed = np.minimum.accumulate(steps + drops) - drops
    lowered = np.abs(allowed).astype(np.int32).view(np.float32) * np.sign(allowed)
    return list(np.where(allowed == steps, scores, lowered).tolist())
