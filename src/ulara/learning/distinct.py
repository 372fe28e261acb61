"""A stream's memory of its latest distinct queries, so that a repeated one counts once."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Flags, Kernel, unsigned
from ulara.schemas.messages import Message
from ulara.state.format import Changes, Fields, deserialise, serialise

Keys = Annotated[NDArray[np.uint32], types.uint32[::1]]

REMEMBERED = 4096
_SEGMENT = 512
"""The keys are stored in segments, so that a checkpoint writes only those that have changed."""
FIELDS = tuple(f"queries-{number}:" for number in range(REMEMBERED // _SEGMENT))


def query_keys(requests: Requests, messages: Sequence[Message]) -> tuple[Keys, Flags]:
    """By request, a hash of its query's text or else of its lists, and whether it has a text."""
    digests = requests.buffers.requests["digest"][requests.first : requests.end]
    if not any(queries := [message.query for message in messages]):
        return digests.astype(np.uint32), np.zeros(len(queries), bool)
    keys = [
        xxh32_intdigest(query.encode(errors="surrogatepass")) if query else digest & 0xFFFFFFFF
        for query, digest in zip(queries, digests.tolist(), strict=True)
    ]
    return np.array(keys, np.uint32), np.fromiter(map(bool, queries), bool, len(queries))


@Kernel
def _admit(ring: Keys, count: int, keys: Keys, is_new: Flags) -> int:
    for position in range(len(keys)):
        if is_new[position]:
            key, matches = keys[position], 0
            # With no early exit, the compiler can compare many keys at once.
            for place in range(min(count, REMEMBERED)):
                matches |= ring[unsigned(place)] == key
            is_new[position] = not matches
            if not matches:
                ring[count % REMEMBERED], count = key, count + 1
    return count


class DistinctQueries:
    """A ring of query keys, in which each new key replaces the oldest."""

    def __init__(self) -> None:
        self._ring: Keys = np.zeros(0, np.uint32)
        self._count = self._stored_count = 0
        self._is_cleared = False

    def admit(self, keys: Keys, candidates: Flags) -> Flags:
        """By request, whether it is a candidate whose key is new. Those are then remembered."""
        if len(self._ring) < (needed := min(self._count + len(keys), REMEMBERED)):
            self._ring = np.resize(self._ring, min(2 * needed, REMEMBERED))
        is_new = candidates.copy()
        self._count = _admit.run(self._ring, self._count, keys, is_new)
        return is_new

    def clear(self) -> None:
        """Let every query count again, as it should once the rankers have changed."""
        self._count = self._stored_count = 0
        self._is_cleared = True

    def changes(self, stream: str) -> Changes:
        """The segments that have changed since the last call."""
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
