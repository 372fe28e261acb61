"""From JSON messages to MessagePack ones with packed lists."""

from collections.abc import Sequence

import numpy as np
from msgspec import msgpack

from ulara.kernels import wire
from ulara.kernels.compiled import Bytes, Indexes, Kernel, inlined, signed, unsigned
from ulara.kernels.json.numbers import read_number
from ulara.kernels.json.strings import QUOTE, read_string
from ulara.kernels.words import WINDOW, load

_OPEN_ARRAY, OPEN_MAP, _CLOSE_MAP, _COMMA, _COLON = b"[{},:"
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_SPACES = sum(1 << byte for byte in b" \t\n\r")
_MOST_DEPTH = 32
_LIST_DEPTH = 3
"""A ranker's lists lie within the message, its `rankings` and one ranking."""
_MOST_GROWTH = 5
"""Two bytes of JSON, such as a digit and a comma, make at most ten of MessagePack."""
_PADDING = bytes(WINDOW)
_SLACK = 2 * wire.WIDE * _MOST_DEPTH + WINDOW
# Threads can share the stack, because a kernel holds the interpreter's lock.
_stack = np.empty(3 * _MOST_DEPTH, np.int32)
_encode_into, _split = msgpack.Encoder().encode_into, msgpack.Decoder(list[bytes]).decode


@inlined
def _after_spaces(text: bytearray, at: int) -> int:
    while text[unsigned(at)] <= 0x20 and _SPACES >> signed(text[unsigned(at)]) & 1 == 1:
        at += 1
    return at


@inlined
def _read_scalar(text: bytearray, at: int, output: Bytes, to: int) -> tuple[int, int]:
    if text[unsigned(at)] == QUOTE:
        return read_string(text, at, output, to)
    if text[unsigned(at)] <= _COLON:
        return read_number(text, at, output, to)
    four, five = load(text, at) & 2**32 - 1, load(text, at) & 2**40 - 1
    output[unsigned(to)] = wire.NIL if four == _NULL else wire.TRUE if four == _TRUE else wire.FALSE
    if four == _NULL or four == _TRUE:
        return at + 4, to + 1
    return at + 5 if five == _FALSE else wire.WRONG, to + 1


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
        if closer == _CLOSE_MAP and not count & 1 and byte != QUOTE:
            return wire.WRONG, to
        if (byte == _OPEN_ARRAY or byte == OPEN_MAP) and depth < _MOST_DEPTH:
            stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2] = start, count, closer
            start = to + wire.WIDE * (depth == _LIST_DEPTH and byte == _OPEN_ARRAY)
            depth, count, closer, to = depth + 1, 0, byte + 2, start + wire.WIDE
            at = _after_spaces(text, at + 1)
            if text[unsigned(at)] != closer:
                continue
        else:
            at, to = _read_scalar(text, at, output, to)
            if at == wire.WRONG or depth == 0:
                return wire.WRONG, to
            count += 1
            if closer != _CLOSE_MAP and text[unsigned(at)] == _COMMA:
                at += 1
                continue
        while True:
            at = _after_spaces(text, at)
            byte = signed(text[unsigned(at)])
            at, is_after_key = at + 1, closer == _CLOSE_MAP and count & 1 == 1
            if byte == (_COLON if is_after_key else _COMMA):
                break
            if byte != closer or is_after_key:
                return wire.WRONG, to
            depth -= 1
            if closer == _CLOSE_MAP:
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
def convert(text: bytearray, output: Bytes, stack: Indexes) -> int:
    """Convert an array of byte strings, each followed by a zero, to another. Return its size."""
    count, end = wire.read_header(text, 0, wire.ARRAY)
    to = wire.write_wide(output, 0, wire.ARRAY32, count // 2)
    for _ in range(count // 2):
        size, at = wire.read_header(text, end, wire.BINARY)
        start, end = to + wire.WIDE, at + size + 1
        at, to = _read_message(text, at, output, start, stack)
        to = to if at == end - 1 else start
        wire.write_wide(output, start - wire.WIDE, wire.BINARY32, to - start)
    return to


def from_json(messages: Sequence[bytes]) -> list[bytes]:
    """Return each message in MessagePack, or empty if it is left to msgspec."""
    # No JSON holds a zero byte, so one after each message stops every loop of the kernel.
    stopped: list[bytes | int] = [0] * (2 * len(messages))
    stopped[::2] = messages
    _encode_into(stopped, text := bytearray())
    text += _PADDING
    output = np.empty(_MOST_GROWTH * len(text) + _SLACK, np.uint8)
    if output.size >= 2**31:  # Kernels keep positions in 32 bits.
        return [b""] * len(messages)
    return _split(output.data[: convert.run(text, output, _stack)])
