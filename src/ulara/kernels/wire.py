"""The few MessagePack values that lists are made of.

A reader returns its value and the next position, which is `WRONG` if the type is another one. It
may look ahead, so the text is padded, and the caller compares positions with the true end.
"""

import numpy as np

from ulara.kernels.compiled import Bytes, inlined, signed, unsigned
from ulara.kernels.words import as_double, as_single, load, store, swapped

LOOKAHEAD = 16
WRONG = 2**62
NIL, FALSE, TRUE = 0xC0, 0xC2, 0xC3
BINARY32, FLOAT64, UINT32, TEXT8, ARRAY32 = 0xC6, 0xCB, 0xCE, 0xD9, 0xDD
WIDE = 5
_BIN8, _FLOAT32, _UINT8, _INT8, _ARRAY16 = 0xC4, 0xCA, 0xCC, 0xD0, 0xDC
FIXMAP, _FIXARRAY, _FIXSTR, _MAP16, _NEGATIVE_FIXINT = 0x80, 0x90, 0xA0, 0xDE, 0xE0

# These tables let `skip` step over any value. For each MessagePack tag they give the bytes in its
# length field, its further fixed bytes, and its nested values per unit of length (2 for a map).
_WIDTH, _BYTES, _MEMBERS = np.zeros((3, 256), np.int64)
_WIDTH[0xC4:0xCA], _WIDTH[0xD9:0xE0] = (1, 2, 4, 1, 2, 4), (1, 2, 4, 2, 4, 2, 4)
_BYTES[0xC7:0xD9] = 1, 1, 1, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17
_MEMBERS[FIXMAP:_FIXARRAY], _MEMBERS[_FIXARRAY:_FIXSTR], _MEMBERS[0xDC:0xE0] = 2, 1, (1, 1, 2, 2)


@inlined
def _length(text: bytearray, at: int, width: int) -> tuple[int, int]:
    bits = 8 * width
    return (swapped(load(text, at + 1)) >> (64 - bits)) & ((1 << bits) - 1), at + 1 + width


@inlined
def read_header(text: bytearray, at: int, tags: tuple[int, int, int, int]) -> tuple[int, int]:
    """Read the length of an `ARRAY`, a `MAP`, a `TEXT` or a `BINARY`."""
    fixed, fixed_count, sized, narrowest = tags
    tag = signed(text[unsigned(at)])
    if 0 <= tag - fixed < fixed_count:
        return tag - fixed, at + 1
    if 0 <= tag - sized <= 2 - narrowest:
        return _length(text, at, 1 << (tag - sized + narrowest))
    return 0, WRONG


# Each type's first one-byte tag and their number, then its first tag that a length field follows,
# and the base-2 logarithm of that field's bytes.
ARRAY = (_FIXARRAY, 16, _ARRAY16, 1)
TEXT = (_FIXSTR, 32, TEXT8, 0)
BINARY = (0, 0, _BIN8, 0)
MAP = (FIXMAP, 16, _MAP16, 1)


@inlined
def is_map(text: bytearray, at: int) -> bool:
    """Whether a map begins here."""
    return read_header(text, at, MAP)[1] != WRONG


@inlined
def is_plain_value(text: bytearray, at: int) -> bool:
    """Whether the tag here is neither an extension's nor the one that is never used."""
    tag = text[unsigned(at)]
    return not (tag == 0xC1 or 0xC7 <= tag <= 0xC9 or 0xD4 <= tag <= 0xD8)


@inlined
def skip(text: bytearray, at: int, end: int) -> int:
    """Step over a value of any type. The result is past `end` if it is cut short."""
    left = 1
    while left > 0 and at < end:
        tag, left = signed(text[unsigned(at)]), left - 1
        if _FIXSTR <= tag < NIL:
            at += tag - _FIXSTR + 1
        elif tag == FLOAT64:
            at += 9
        elif tag == TEXT8:
            at += 2 + text[unsigned(at + 1)]
        else:
            width, members = _WIDTH[unsigned(tag)], _MEMBERS[unsigned(tag)]
            length, at = _length(text, at, width) if width else (tag & 15 if members else 0, at + 1)
            left += members * length
            at += 0 if members else length + _BYTES[unsigned(tag)]
    return WRONG if left else at


@inlined
def read_integer(text: bytearray, at: int) -> tuple[int, bool, int]:
    """Read an integer's magnitude, and whether it is negative."""
    tag = signed(text[unsigned(at)])
    if tag < 0x80:
        return unsigned(tag), False, at + 1
    if tag >= _NEGATIVE_FIXINT:
        return unsigned(256 - tag), True, at + 1
    if not _UINT8 <= tag < _INT8 + 4:
        return unsigned(0), False, WRONG
    width = 1 << (tag & 3)
    word, unused = swapped(load(text, at + 1)), 64 - 8 * width
    if tag >= _INT8 and word < 0:
        return unsigned(-(word >> unused)), True, at + 1 + width
    return unsigned(word) >> unsigned(unused), False, at + 1 + width


@inlined
def read_number(text: bytearray, at: int) -> tuple[float, int]:
    """Read a float or an integer, as a float."""
    if text[unsigned(at)] == FLOAT64:
        return as_double(swapped(load(text, at + 1))), at + 9
    if text[unsigned(at)] == _FLOAT32:
        return np.float64(as_single(swapped(load(text, at + 1)) >> 32)), at + 5
    magnitude, negative, after = read_integer(text, at)
    return -np.float64(magnitude) if negative else np.float64(magnitude), after


@inlined
def write_header(
    output: Bytes | bytearray, at: int, length: int, tags: tuple[int, int, int, int]
) -> int:
    """Begin an `ARRAY` or a `TEXT`. Up to 9 bytes are overwritten."""
    fixed, fixed_count, sized, narrowest = tags
    if length < fixed_count:
        output[unsigned(at)] = fixed + length
        return at + 1
    log_width = 2 if length >= 2**16 else 1 if length >= 2**8 else narrowest
    output[unsigned(at)] = sized + log_width - narrowest
    store(output, at + 1, swapped(length << (64 - (8 << log_width))))
    return at + 1 + (1 << log_width)


@inlined
def copy(output: Bytes | bytearray, at: int, text: bytearray, source: int, size: int) -> int:
    """Copy a span, and return where the copy ends. Up to 7 bytes after it are overwritten."""
    done = 0
    while done < size:
        store(output, at + done, load(text, source + done))
        done += 8
    return at + size


@inlined
def write_text(output: Bytes, at: int, text: bytearray, source: int, size: int) -> int:
    """Copy a span as a `TEXT`. Up to 9 bytes after it are overwritten."""
    return copy(output, write_header(output, at, size, TEXT), text, source, size)


@inlined
def write_wide(output: Bytes, at: int, tag: int, number: int) -> int:
    """Write a `UINT32`, or the start of a value with a 32-bit length, in exactly `WIDE` bytes."""
    output[unsigned(at)] = tag
    for byte in range(4):
        output[unsigned(at + 1 + byte)] = number >> (24 - 8 * byte)
    return at + WIDE
