"""What both directions share: JSON's punctuation, and the buffers around a kernel's call."""

from collections.abc import Sequence

import numpy as np
from msgspec import msgpack

from ulara.kernels import wire
from ulara.kernels.compiled import Bytes, Indexes, Kernel
from ulara.kernels.words import WINDOW

OPEN_ARRAY, OPEN_MAP, CLOSE_MAP, COMMA, COLON = b"[{},:"
CLOSER_AFTER_OPENER = CLOSE_MAP - OPEN_MAP
"""In ASCII, both kinds of closing bracket come this far after their opening one."""
NULL, TRUE, FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
MOST_DEPTH = 32
_MOST_GROWTH = 6
"""A control character takes six bytes in JSON, and a digit with its comma nine in MessagePack."""
_SLACK = 2 * wire.WIDE * MOST_DEPTH
_join, _PADDING = bytearray(1).join, bytes(WINDOW)
_split = msgpack.Decoder(list[bytes]).decode
# Threads can share the stack, because a kernel holds the interpreter's lock.
_stack = np.empty(3 * MOST_DEPTH, np.int32)


def converted(
    kernel: Kernel[[bytearray, int, Bytes, Indexes], int], messages: Sequence[bytes]
) -> list[bytes]:
    """Return each message in the other format, or empty if the kernel declines it.

    The kernel gets the messages with a zero byte after each, and a `WINDOW` more after the last.
    It writes an array of byte strings and returns its size, or returns 0 to decline them all.
    """
    text = _join([*messages, _PADDING])
    room = _MOST_GROWTH * len(text) + _SLACK
    # The stack holds positions in 32 bits.
    if room < 2**31:
        output = np.empty(room, np.uint8)
        if size := kernel.run(text, len(messages), output, _stack):
            return _split(output.data[:size])
    return [b""] * len(messages)
