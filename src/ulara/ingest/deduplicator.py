"""A bounded memory of the requests that a partition has seen.

A request's name is a hash of its stream and id, and a mark is a hash of its content. A known name
with a known mark is a repeat. A worker keeps one memory for each partition, so it makes no Python
object for a request: the marks stay in the bytes that were checkpointed, and arrays index them.
"""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Struct
from numba import types
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ulara.kernels.compiled import Kernel, signed, unsigned
from ulara.state.format import Changes, Fields, deserialise, serialise

_FIELD = "recent:"
# A checkpoint rewrites only the open segment, so its size does not depend on the bound.
_SEGMENT = 512
_MOST_MARK_BYTES = 2**12
_FORGOTTEN = b"\0forgot\0"
"""This mark cancels the earlier ones of its name. A closed segment is never rewritten."""

_Words = Annotated[NDArray[np.uint64], types.uint64[::1]]


def names_of(stream: str, request_ids: Iterable[str]) -> Iterator[int]:
    """Return the name of each of these requests of a stream."""
    seed = xxh3_64_intdigest(stream.encode())
    return map(xxh3_64_intdigest, map(str.encode, request_ids), repeat(seed))


def name_of(stream: str, request_id: str) -> int:
    """Return one request's name."""
    return next(names_of(stream, [request_id]))


class _Index(NamedTuple):
    """Hash chains through a ring of numbered entries. Old ones are not removed, only ignored."""

    heads: _Words
    names: _Words
    earlier: _Words


@Kernel
def _link(index: _Index, names: _Words, first: int) -> None:
    for at in range(len(names)):
        place, chain = (first + at) % len(index.names), names[at] % unsigned(len(index.heads))
        index.names[place], index.earlier[place] = names[at], index.heads[chain]
        index.heads[chain] = first + at


@Kernel
def _find(index: _Index, names: _Words, first: int, end: int) -> int:
    """Return the latest entry from `first` to `end` of the first name that has one, or else 0."""
    for at in range(len(names)):
        entry = signed(index.heads[names[at] % unsigned(len(index.heads))])
        while entry >= first:
            if entry < end and index.names[entry % len(index.names)] == names[at]:
                return entry
            entry = signed(index.earlier[entry % len(index.names)])
    return 0


class _Segment(Struct, array_like=True):
    """Consecutive entries, stored as one field. Once read, it points into the stored bytes."""

    names: memoryview
    bounds: memoryview
    marks: memoryview

    def marks_at(self, place: int) -> bytes:
        first, end = np.frombuffer(self.bounds, "<u4", 2, 4 * place).tolist()
        return bytes(self.marks[first:end])


class Deduplicator:
    """For each request's name, marks of the content that came under it.

    A mark is a hash of eight bytes or more, so the marks are kept end to end and found with `in`.
    """

    def __init__(self, capacity: int) -> None:
        self._most_closed = capacity // _SEGMENT + 1
        ring = (self._most_closed + 1) * _SEGMENT
        self._index = _Index(*(np.zeros(size, np.uint64) for size in (ring // 2, ring, ring)))
        self._closed: dict[int, tuple[bytes, _Segment]] = {}
        self._open: list[bytes] = []
        self._oldest = self._opened = _SEGMENT
        """The numbers of the first entry that is held, and of the open segment's first."""
        self._one = np.zeros(1, np.uint64)
        self._stored = range(0)
        self._changed = False

    def marks(self, name: int) -> bytes:
        """Return the latest marks that came under a name, end to end."""
        self._one[0], found, entry = name, b"", self._end
        while len(found) < _MOST_MARK_BYTES and (
            entry := _find.run(self._index, self._one, self._oldest, entry)
        ):
            number, place = divmod(entry, _SEGMENT)
            closed = self._closed.get(number)
            own = closed[1].marks_at(place) if closed else self._open[place]
            _, is_forgotten, later = own.rpartition(_FORGOTTEN)
            found += later
            if is_forgotten:
                break
        return found

    def add(self, name: int, marks: bytes) -> None:
        """Remember more content under a name."""
        self._one[0], self._changed = name, True
        if entry := _find.run(self._index, self._one, self._opened, self._end):
            both = self._open[entry % _SEGMENT] + marks
            self._open[entry % _SEGMENT] = both[-max(_MOST_MARK_BYTES, len(marks)) :]
        else:
            self._keep(self._one, [marks])

    def forget(self, name: int) -> None:
        """Forget all the content that has come under a name so far."""
        self.add(name, _FORGOTTEN)

    def add_if_all_new(self, names: list[int], marks: list[bytes]) -> bool:
        """Add many requests at once. If a name is known or comes twice, add none and say so."""
        words = np.array(names, np.uint64)
        if _find.run(self._index, words, self._oldest, self._end) or len(set(names)) < len(names):
            return False
        while len(marks) > (room := _SEGMENT - len(self._open)):
            self._keep(words[:room], marks[:room])
            words, marks = words[room:], marks[room:]
        self._keep(words, marks)
        return True

    @property
    def _end(self) -> int:
        return self._opened + len(self._open)

    def _keep(self, names: _Words, marks: list[bytes]) -> None:
        """Add to the open segment. When that fills, the oldest one may have to go."""
        _link.run(self._index, names, self._end)
        self._open += marks
        self._changed = True
        if len(self._open) == _SEGMENT:
            self._close(self._serialised_open())

    def _close(self, serialised: bytes) -> None:
        self._closed[self._opened // _SEGMENT] = (
            serialised,
            deserialise(serialised, _Segment, _FIELD),
        )
        self._open, self._opened = [], self._opened + _SEGMENT
        if len(self._closed) > self._most_closed:
            del self._closed[self._oldest // _SEGMENT]
            self._oldest += _SEGMENT

    def _serialised_open(self) -> bytes:
        first = self._opened % len(self._index.names)
        names = self._index.names[first : first + len(self._open)].astype("<u8")
        bounds = np.array([0, *map(len, self._open)]).cumsum().astype("<u4")
        return serialise(_Segment(names.data, bounds.data, memoryview(b"".join(self._open))))

    def changes(self) -> Changes:
        """Return the segments that were added to or dropped since the last call."""
        if not self._changed:
            return {}
        held = range(self._oldest // _SEGMENT, self._opened // _SEGMENT + 1)
        changes: Changes = {f"{_FIELD}{n}": None for n in self._stored if n not in held}
        for number in range(max(held.start, self._stored.stop - 1), held[-1]):
            changes[f"{_FIELD}{number}"] = self._closed[number][0]
        changes[f"{_FIELD}{held[-1]}"] = self._serialised_open()
        self._stored, self._changed = held, False
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint."""
        numbers = sorted(int(name[len(_FIELD) :]) for name in fields if name.startswith(_FIELD))
        if not numbers:
            return
        self._stored = range(numbers[0], numbers[-1] + 1)
        self._oldest = self._opened = numbers[0] * _SEGMENT
        for name in (f"{_FIELD}{number}" for number in numbers):
            segment = deserialise(fields[name], _Segment, name)
            names = np.frombuffer(segment.names, "<u8").astype(np.uint64)
            _link.run(self._index, names, self._opened)
            if len(names) == _SEGMENT:
                self._close(fields[name])
            else:
                self._open = list(map(segment.marks_at, range(len(names))))
