"""From the MessagePack that we have written to the JSON that msgspec would write."""

from ulara.kernels import wire
from ulara.kernels.compiled import Bytes, Indexes, Kernel, inlined, signed, unsigned
from ulara.kernels.json.converter import (
    CLOSE_MAP,
    CLOSER_AFTER_OPENER,
    COLON,
    COMMA,
    FALSE,
    MOST_DEPTH,
    NULL,
    OPEN_ARRAY,
    OPEN_MAP,
    TRUE,
)
from ulara.kernels.json.numbers import write_float, write_integer
from ulara.kernels.json.strings import write_string
from ulara.kernels.words import load, store, swapped

_NOT_FINITE = 0x7FF << 52


@inlined
def _write_scalar(text: bytearray, at: int, output: Bytes, to: int) -> tuple[int, int]:
    """Write any value but a string or a container. Return where both end, or `WRONG` first."""
    tag, bits = text[unsigned(at)], swapped(load(text, at + 1))
    if tag == wire.FLOAT64 and bits & _NOT_FINITE != _NOT_FINITE:
        return at + 9, write_float(bits, output, to)
    if tag == wire.NIL or tag == wire.TRUE or tag == wire.FALSE:
        store(output, to, NULL if tag == wire.NIL else TRUE if tag == wire.TRUE else FALSE)
        return at + 1, to + 4 + (tag == wire.FALSE)
    magnitude, is_negative, at = wire.read_integer(text, at)
    return at, write_integer(magnitude, is_negative, output, to)


@inlined
def _write_message(
    text: bytearray, at: int, output: Bytes, to: int, stack: Indexes
) -> tuple[int, int]:
    """Convert one value. Return where it ends in both forms, or `WRONG` first."""
    # The open container has `left` keys and values to come, and ends with `closer`.
    depth, left, closer = 0, 1, 0
    while True:
        is_key, left = closer == CLOSE_MAP and not left & 1, left - 1
        size, start = wire.read_header(text, at, wire.TEXT)
        if start != wire.WRONG:
            after, end = start + size, write_string(text, start, start + size, output, to)
        elif is_key:
            return wire.WRONG, to
        else:
            after, end = _write_scalar(text, at, output, to)
        if after != wire.WRONG:
            at, to = after, end
        else:
            opener, (size, start) = OPEN_ARRAY, wire.read_header(text, at, wire.ARRAY)
            if start == wire.WRONG:
                opener, (size, start) = OPEN_MAP, wire.read_header(text, at, wire.MAP)
            if start == wire.WRONG or depth == MOST_DEPTH:
                return wire.WRONG, to
            stack[2 * depth], stack[2 * depth + 1], output[unsigned(to)] = left, closer, opener
            left, closer = size << (opener == OPEN_MAP), opener + CLOSER_AFTER_OPENER
            at, to, depth = start, to + 1, depth + 1
            if left:
                continue
        while left == 0:
            if depth == 0:
                return at, to
            output[unsigned(to)], to, depth = closer, to + 1, depth - 1
            left, closer = signed(stack[2 * depth]), signed(stack[2 * depth + 1])
        output[unsigned(to)] = COLON if is_key else COMMA
        to += 1


@Kernel
def to_json(text: bytearray, count: int, output: Bytes, stack: Indexes) -> int:
    """A kernel for `converted`. It trusts its messages to be well formed."""
    at, to = 0, wire.write_wide(output, 0, wire.ARRAY32, count)
    for _ in range(count):
        start = to + wire.WIDE
        end, to = _write_message(text, at, output, start, stack)
        if end == wire.WRONG:
            end, to = wire.skip(text, at, len(text)), start
        at = end + 1
        wire.write_wide(output, start - wire.WIDE, wire.BINARY32, to - start)
    return to
