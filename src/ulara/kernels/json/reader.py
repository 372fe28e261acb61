"""From JSON messages to MessagePack ones with packed lists."""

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
from ulara.kernels.json.numbers import read_number
from ulara.kernels.json.strings import QUOTE, read_string
from ulara.kernels.words import WINDOW, load

_SPACES = sum(1 << byte for byte in b" \t\n\r")
_LIST_DEPTH = 3
"""A ranker's lists lie within the message, its `rankings` and one ranking."""


@inlined
def _after_spaces(text: bytearray, at: int) -> int:
    while text[unsigned(at)] <= 0x20 and _SPACES >> signed(text[unsigned(at)]) & 1 == 1:
        at += 1
    return at


@inlined
def _read_scalar(text: bytearray, at: int, output: Bytes, to: int) -> tuple[int, int]:
    if text[unsigned(at)] == QUOTE:
        return read_string(text, at, output, to)
    if text[unsigned(at)] <= COLON:  # The digits and the minus sign come before any letter.
        return read_number(text, at, output, to)
    four, five = load(text, at) & 2**32 - 1, load(text, at) & 2**40 - 1
    output[unsigned(to)] = wire.NIL if four == NULL else wire.TRUE if four == TRUE else wire.FALSE
    if four == NULL or four == TRUE:
        return at + 4, to + 1
    return at + 5 if five == FALSE else wire.WRONG, to + 1


@inlined
def _read_message(
    text: bytearray, at: int, output: Bytes, to: int, stack: Indexes
) -> tuple[int, int]:
    """Convert one object. Return where it ends in both forms, or `WRONG` first."""
    # The open container has its header at `start`, `count` keys and values so far, and a `closer`.
    depth = start = count = closer = 0
    while True:
        at = _after_spaces(text, at)
        byte = signed(text[unsigned(at)])
        if closer == CLOSE_MAP and not count & 1 and byte != QUOTE:
            return wire.WRONG, to
        if (byte == OPEN_ARRAY or byte == OPEN_MAP) and depth < MOST_DEPTH:
            stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2] = start, count, closer
            start = to + wire.WIDE * (depth == _LIST_DEPTH and byte == OPEN_ARRAY)
            closer = byte + CLOSER_AFTER_OPENER
            depth, count, to = depth + 1, 0, start + wire.WIDE
            at = _after_spaces(text, at + 1)
            if text[unsigned(at)] != closer:
                continue
        else:
            at, to = _read_scalar(text, at, output, to)
            if at == wire.WRONG or depth == 0:
                return wire.WRONG, to
            count += 1
            if closer != CLOSE_MAP and text[unsigned(at)] == COMMA:
                at += 1
                continue
        while True:
            at = _after_spaces(text, at)
            byte = signed(text[unsigned(at)])
            at, is_after_key = at + 1, closer == CLOSE_MAP and count & 1 == 1
            if byte == (COLON if is_after_key else COMMA):
                break
            if byte != closer or is_after_key:
                return wire.WRONG, to
            depth -= 1
            if closer == CLOSE_MAP:
                wire.write_wide(output, start, wire.MAP32, count >> 1)
            else:
                wire.write_wide(output, start, wire.ARRAY32, count)
                if depth == _LIST_DEPTH:
                    wire.write_wide(output, start - wire.WIDE, wire.BINARY32, to - start)
            if depth == 0:
                return _after_spaces(text, at), to
            start, closer = signed(stack[3 * depth]), signed(stack[3 * depth + 2])
            count = stack[3 * depth + 1] + 1


@Kernel
def from_json(text: bytearray, count: int, output: Bytes, stack: Indexes) -> int:
    """A kernel for `converted`. No JSON holds a zero byte, so each one stops every loop."""
    at, to = 0, wire.write_wide(output, 0, wire.ARRAY32, count)
    for _ in range(count):
        start = to + wire.WIDE
        end, to = _read_message(text, at, output, start, stack)
        if end == wire.WRONG or text[unsigned(end)]:
            end, to = at, start
            while text[unsigned(end)]:
                end += 1
        at = end + 1
        wire.write_wide(output, start - wire.WIDE, wire.BINARY32, to - start)
    # A zero byte within a message would have put all the later ones out of step.
    return to if at == len(text) - WINDOW else 0
