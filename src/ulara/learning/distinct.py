"""A stream's memory of its latest distinct queries, so that a repeated one counts once."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from ulara.kernels.compiled import Flags, Kernel, unsigned
from ulara.schemas.context import query_key
from ulara.schemas.messages import Message
from ulara.state.format import Changes, Fields, deserialise, serialise

Keys = Annotated[NDArray[np.uint32], types.uint32[::1]]

NO_QUERY = 0
REMEMBERED = 4096
_SEGMENT = 512
"""The keys are stored in segments, so that a checkpoint writes only those that have changed."""
FIELDS = tuple(f"queries-{number}:" for number in range(REMEMBERED // _SEGMENT))


def query_keys(messages: Sequence[Message]) -> Keys:
    """By request, a hash of its query in its context, or `NO_QUERY`. A hash of 0 becomes 1."""
    keys = [query_key(m.query, m.context) % 2**32 or 1 if m.query else NO_QUERY for m in messages]
    return np.array(keys, np.uint32)


@Kernel
def _admit(ring: Keys, count: int, keys: Keys, is_new: Flags) -> int:
    for position in range(len(keys)):
        if is_new[position]:
            key, least = keys[position], np.uint32(1)
            # Only an equal key gives 0. With no early exit, many keys are compared at once.
            for place in range(min(count, REMEMBERED)):
                least = min(least, np.uint32(ring[unsigned(place)] ^ key))
            is_new[position] = least > 0
            if least > 0:
                ring[count % REMEMBERED], count = key, count + 1
    return count


class DistinctQueries:
    """A ring of query keys, in which each new key replaces the oldest."""

    def __init__(self) -> None:
        self._ring: Keys = np.zeros(0, np.uint32)
        self._count = self._stored_count = 0
        self._is_cleared = False

    def admit(self, keys: Keys, is_new: Flags) -> Flags:
        """Remember the flagged keys that are new, and clear the flags of the others."""
        if len(self._ring) < (needed := min(self._count + len(keys), REMEMBERED)):
            self._ring = np.resize(self._ring, min(2 * needed, REMEMBERED))
        self._count = _admit.run(self._ring, self._count, keys, is_new)
        return is_new

    def clear(self) -> None:
        """Let every query count again, as it should once the rankers have changed."""
        self._count = self._stored_count = 0
        self._is_cleared = True

    def changes(self, stream: str) -> Changes:
        """Return the segments that have changed since the last call."""
        changes: Changes = {name + stream: None for name in FIELDS if self._is_cleared}
        first, end = self._stored_count // _SEGMENT, -(-self._count // _SEGMENT)
        for number in range(first, end)[-len(FIELDS) :] if self._count > self._stored_count else ():
            place = number % len(FIELDS)
            keys = self._ring[: self._count][place * _SEGMENT : (place + 1) * _SEGMENT]
            count = min(self._count, (number + 1) * _SEGMENT)
            changes[FIELDS[place] + stream] = serialise((count, keys.astype("<u4").tobytes()))
        self._stored_count, self._is_cleared = self._count, False
        return changes

    def restore(self, stream: str, fields: Fields) -> None:
        """Continue from a checkpoint."""
        names = [name + stream for name in FIELDS if name + stream in fields]
        segments = [deserialise(fields[name], tuple[int, bytes], name) for name in names]
        self._ring = np.frombuffer(b"".join(keys for _, keys in segments), "<u4").astype(np.uint32)
        self._count = self._stored_count = max((count for count, _ in segments), default=0)
