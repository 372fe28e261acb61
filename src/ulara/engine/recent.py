"""A bounded memory of the requests that a partition has seen."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import repeat

from xxhash import xxh3_64_intdigest

from ulara.engine.stored import Changes, Fields, seal, unseal

_FIELD = "recent:"
# A checkpoint rewrites only the open segment, so its size does not depend on the bound.
_SEGMENT = 512
_MOST_MARK_BYTES = 2**12

_Segment = dict[int, bytes]


def names_of(stream: str, request_ids: Iterable[str]) -> Iterator[int]:
    """Hashes that stand for a stream with each of these ids."""
    seed = xxh3_64_intdigest(stream.encode())
    return map(xxh3_64_intdigest, map(str.encode, request_ids), repeat(seed))


def name_of(stream: str, request_id: str) -> int:
    """`names_of` for one request."""
    return next(names_of(stream, [request_id]))


class Recent:
    """For each request's name, marks of the content that came under it.

    A mark is a hash of eight bytes or more, so the marks are kept end to end and found with `in`.
    """

    def __init__(self, capacity: int) -> None:
        self._most_segments = capacity // _SEGMENT + 2
        self._marks: _Segment = {}
        self._open: _Segment = {}
        self._segments = deque([(0, self._open)])
        self._stored = range(0)
        self._changed = False
        self.marks = self._marks.get

    def add(self, name: int, marks: bytes) -> None:
        """Remember more content under a name."""
        if name in self._marks:
            marks = (self._marks[name] + marks)[-max(_MOST_MARK_BYTES, len(marks)) :]
        self._keep({name: marks})

    def add_if_all_new(self, names: list[int], marks: list[bytes]) -> bool:
        """The usual case, at once. If any name is known or comes twice, nothing is added."""
        if not self._marks.keys().isdisjoint(names) or len(set(names)) < len(names):
            return False
        start = 0
        while start < len(names):
            end = start + _SEGMENT - len(self._open)
            self._keep(dict(zip(names[start:end], marks[start:end], strict=True)))
            start = end
        return True

    def _keep(self, more: _Segment) -> None:
        """Add to the open segment. When that fills, the oldest one may have to go."""
        self._marks.update(more)
        self._open.update(more)
        self._changed = True
        if len(self._open) >= _SEGMENT:
            self._open = {}
            self._segments.append((self._segments[-1][0] + 1, self._open))
            while len(self._segments) > self._most_segments:
                for old, old_marks in self._segments.popleft()[1].items():
                    if self._marks.get(old) is old_marks:
                        del self._marks[old]

    def changes(self) -> Changes:
        """The segments that were added to or dropped since the last call."""
        if not self._changed:
            return {}
        held = range(self._segments[0][0], self._segments[-1][0] + 1)
        changes: Changes = {f"{_FIELD}{n}": None for n in self._stored if n not in held}
        for number, segment in self._segments:
            if number >= self._stored.stop - 1:
                changes[f"{_FIELD}{number}"] = seal(segment)
        self._stored, self._changed = held, False
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint."""
        numbers = sorted(int(name[len(_FIELD) :]) for name in fields if name.startswith(_FIELD))
        if not numbers:
            return
        self._segments.clear()
        for number in numbers:
            self._open = unseal(fields[f"{_FIELD}{number}"], _Segment, f"{_FIELD}{number}")
            self._segments.append((number, self._open))
            self._marks.update(self._open)
        self._stored = range(numbers[0], numbers[-1] + 1)
