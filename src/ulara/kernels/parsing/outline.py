"""Finding the fields of a request's rankings, which a client may write in any order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulara.kernels import ids, wire
from ulara.kernels.buffers import KEYS, NAME, NAME_SIZE, SORTED, Buffers
from ulara.kernels.compiled import inlined, signed, unsigned
from ulara.kernels.parsing import errors
from ulara.kernels.words import store
from ulara.schemas.messages import LONGEST_NAME

END = len(KEYS)
"""This column takes the positions of unknown keys, and is overwritten afterwards."""


def key_table(keys: Sequence[str]) -> NDArray[np.int64]:
    """Return a row for each key of up to 16 bytes, with its size and its two words."""
    words = np.frombuffer(b"".join(key.encode().ljust(16, b"\0") for key in keys), "<i8")
    return np.column_stack(([len(key) for key in keys], words.reshape(len(keys), 2)))


_KEYS = key_table(KEYS)


@inlined
def key_number(text: bytearray, at: int, size: int, keys: NDArray[np.int64]) -> int:
    """Return a key's row in a `key_table`, or the table's length for an unknown key."""
    first, second = ids.word_at(text, at, size), ids.word_at(text, at + 8, max(size - 8, 0))
    row = 0
    while row < len(keys) and not (
        first == keys[unsigned(row), 1]
        and second == keys[unsigned(row), 2]
        and size == keys[unsigned(row), 0]
    ):
        row += 1
    return row


@inlined
def write_key(text: bytearray, at: int, field: int) -> int:
    """Write one of `KEYS`, and return where it ends. Up to 17 bytes are overwritten."""
    at = wire.write_header(text, at, _KEYS[unsigned(field), 0], wire.TEXT)
    store(text, at, _KEYS[unsigned(field), 1])
    store(text, at + 8, _KEYS[unsigned(field), 2])
    return signed(at + _KEYS[unsigned(field), 0])


@inlined
def _trace_ranking(text: bytearray, at: int, end: int, row: Any) -> tuple[int, int]:
    """Note where each field of one ranking starts. Return the ranking's end and an error code."""
    for field in range(END):
        row[unsigned(field)] = 0
    fields, at = wire.read_header(text, at, wire.MAP)
    while fields > 0 and at < end:
        size, at = wire.read_header(text, at, wire.TEXT)
        if at + size < end:
            row[unsigned(key_number(text, at, size, _KEYS))] = at + size
        at, fields = wire.skip(text, at + size, end), fields - 1
    if fields > 0 or at > end:
        return at, errors.BAD_RANKING
    size, start = wire.read_header(text, signed(row[NAME]), wire.TEXT)
    if not (row[NAME] and 0 < ids.characters(text, start, start + size) <= LONGEST_NAME):
        return at, errors.BAD_NAME
    row[NAME], row[NAME_SIZE] = start, size
    return at, errors.SOUND


@inlined
def trace(buffers: Buffers, at: int, end: int, request: Any) -> tuple[int, int]:
    """Outline the request's rankings and sort them by ranker. Return their end and an error."""
    text, outline = buffers.text, buffers.outline
    for index in range(request.end_list - request.first_list):
        request.error_list, row = index, outline[unsigned(index)]
        at, error = _trace_ranking(text, at, end, row)
        if error != errors.SOUND:
            return at, error
        hole = index
        while hole > 0:
            ahead = outline[unsigned(hole - 1), SORTED]
            theirs = signed(outline[ahead, NAME]), signed(outline[ahead, NAME_SIZE])
            order = ids.compare(text, signed(row[NAME]), signed(row[NAME_SIZE]), *theirs)
            if order == 0:
                return at, errors.NAME_TWICE
            if order > 0:
                break
            outline[unsigned(hole), SORTED], hole = ahead, hole - 1
        outline[unsigned(hole), SORTED] = index
    return at, errors.SOUND
