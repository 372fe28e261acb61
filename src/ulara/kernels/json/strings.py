"""JSON's strings. The usual ones have no escapes, and are copied 32 bytes at a time."""

import numpy as np

from ulara.kernels import ids, wire
from ulara.kernels.compiled import Bytes, inlined, signed, unsigned
from ulara.kernels.words import WINDOW, between, load, store, trailing_zeros

QUOTE, _BACKSLASH, _SPACE, _U = b'"\\ u'
_UNICODE_ESCAPE = int.from_bytes(b"\\u", "little")
_ESCAPED, _LETTERS = list(b'"\\\b\f\n\r\t/'), list(b'"\\bfnrt/')
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
# By byte: what it means after a backslash, the letter that escapes it, and its hexadecimal value.
_MEANING, _LETTER, _HEX_VALUE = np.zeros((3, 256), np.int64)
_MEANING[_LETTERS], _LETTER[_ESCAPED] = _ESCAPED, _LETTERS
_HEX_VALUE[:] = -1
_HEX_VALUE[_HEX_DIGITS], _HEX_VALUE[list(b"ABCDEF")] = range(16), range(10, 16)


@inlined
def _copy_plain(text: bytearray, at: int, output: Bytes, to: int) -> int:
    """Copy a window, and count its bytes before any quote, backslash or control character."""
    special = between(text, at, QUOTE, QUOTE) | between(text, at, _BACKSLASH, _BACKSLASH)
    special |= between(text, at, 0, _SPACE - 1)
    for place in range(0, WINDOW, 8):
        store(output, to + place, load(text, at + place))
    return trailing_zeros(special | 1 << WINDOW)  # type: ignore[no-any-return]


@inlined
def _code_unit(text: bytearray, at: int) -> int:
    """Read an escape of four hexadecimal digits. Anything else gives a negative number."""
    unit = 0 if load(text, at) & 0xFFFF == _UNICODE_ESCAPE else -1
    for place in range(at + 2, at + 6):
        unit = unit << 4 | _HEX_VALUE[unsigned(text[unsigned(place)])]
    return unit


@inlined
def _read_escape(text: bytearray, at: int) -> tuple[int, int]:
    """Return an escape's code point, which is negative if it is malformed, and its end."""
    meaning = _MEANING[unsigned(text[unsigned(at + 1)])]
    if meaning:
        return meaning, at + 2
    unit, second = _code_unit(text, at), _code_unit(text, at + 6)
    if 0xD800 <= unit < 0xDC00 <= second < 0xE000:
        return 0x10000 + ((unit & 0x3FF) << 10 | second & 0x3FF), at + 12
    return unit, at + 6


@inlined
def _write_utf8(output: Bytes, to: int, code: int) -> int:
    more = signed(code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    output[unsigned(to)] = (0xFF80 >> more if more else 0) | code >> 6 * more
    for place in range(1, more + 1):
        output[unsigned(to + place)] = 0x80 | (code >> 6 * (more - place)) & 0x3F
    return to + 1 + more


@inlined
def read_string(text: bytearray, at: int, output: Bytes, to: int) -> tuple[int, int]:
    """Convert the string at `at` to MessagePack. Return where both end, or `WRONG` first."""
    at, start, end, seen = at + 1, to + 2, to + 2, 0
    while True:
        high = between(text, at, 0x80, 0xFF)
        plain = _copy_plain(text, at, output, end)
        seen |= high & (1 << plain) - 1
        if plain == WINDOW:
            at, end = at + WINDOW, end + WINDOW
            continue
        at, end = at + plain, end + plain
        stop = text[unsigned(at)]
        if stop == QUOTE:
            break
        code, at = _read_escape(text, at)
        if stop != _BACKSLASH or code < 0:
            return wire.WRONG, to
        end, seen = _write_utf8(output, end, code), seen | code >> 7
    size = end - start
    # This also finds an escaped surrogate that has no partner.
    if seen and not ids.characters(output, start, end):  # type: ignore[arg-type]
        return wire.WRONG, to
    if size < 2**8:
        output[unsigned(to)], output[unsigned(to + 1)] = wire.TEXT8, size
        return at + 1, end
    for place in range(end - size % 8, start - 8, -8):
        store(output, place + wire.WIDE - 2, load(output, place))
    return at + 1, wire.write_wide(output, to, wire.TEXT32, size) + size


@inlined
def write_string(text: bytearray, at: int, end: int, output: Bytes, to: int) -> int:
    """Write a span of UTF-8 as a JSON string, and return where that ends."""
    output[unsigned(to)] = QUOTE
    to += 1
    while True:
        plain = _copy_plain(text, at, output, to)
        if plain >= end - at:
            break
        if plain == WINDOW:
            at, to = at + WINDOW, to + WINDOW
            continue
        byte, to = signed(text[unsigned(at + plain)]), to + plain
        letter = _LETTER[unsigned(byte)]
        digits = signed(_HEX_DIGITS[byte >> 4]) << 32 | signed(_HEX_DIGITS[byte & 15]) << 40
        store(output, to, _BACKSLASH | (letter or _U) << 8 | 0x3030 << 16 | digits)
        at, to = at + plain + 1, to + (2 if letter else 6)
    output[unsigned(to + end - at)] = QUOTE
    return to + end - at + 1
