"""Finding the fields of a request's rankings, which a client may write in any order."""

from typing import Any

import numpy as np

from ulara.kernels import ids, wire
from ulara.kernels.buffers import KEYS, NAME, NAME_SIZE, SORTED, Buffers
from ulara.kernels.compiled import inlined, signed, unsigned
from ulara.kernels.parsing import errors
from ulara.schemas.messages import LONGEST_NAME

END = len(KEYS)
"""This column takes the positions of unknown keys, and is overwritten afterwards."""
_KEY_WORDS = np.frombuffer(b"".join(key.encode().ljust(16, b"\0") for key in KEYS), "<i8")
_KEY_SIZES = np.array([len(key) for key in KEYS])


@inlined
def _field(text: bytearray, at: int, size: int) -> int:
    """Return a key's column, which is `END` for an unknown key."""
    first, second = ids.word_at(text, at, size), ids.word_at(text, at + 8, max(size - 8, 0))
    field = 0
    while field < END and not (
        first == _KEY_WORDS[unsigned(2 * field)]
        and second == _KEY_WORDS[unsigned(2 * field + 1)]
        and size == _KEY_SIZES[unsigned(field)]
    ):
        field += 1
    return field


@inlined
def _trace_ranking(text: bytearray, at: int, end: int, row: Any) -> tuple[int, int]:
    """Note where each field of one ranking starts. Return the ranking's end and an error code."""
    for field in range(END):
        row[unsigned(field)] = 0
    fields, at = wire.read_header(text, at, wire.MAP)
    while fields > 0 and at < end:
        size, at = wire.read_header(text, at, wire.TEXT)
        if at + size < end:
            row[unsigned(_field(text, at, size))] = at + size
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
