"""A partition's latest requests, kept so that feedback can find their lists."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter

from msgspec import Raw

from ulara.ingest.intake import RequestGroup

MOST_REQUESTS = 10_000
_LONGEST_QUERY = 200
# What Python spends on a request, beyond its lists.
_OVERHEAD = 400

Name = tuple[str, str]
"""A stream and a request's id."""
Row = tuple[int, str, str, str | None, bytearray]
"""A position among the admitted messages, a stream, an id, a query, and the encoded lists."""

position_of = itemgetter(0)
_lists_of = itemgetter(4)


def rows_in_order(groups: Sequence[RequestGroup]) -> list[Row]:
    """Admitted requests as they came, whatever their streams."""
    if len(groups) == 1:
        return _rows_of(groups[0])
    return sorted(chain.from_iterable(map(_rows_of, groups)), key=position_of)


def _rows_of(group: RequestGroup) -> list[Row]:
    """The lists are copied: a message may hold a caller's own list, or pin a much larger record."""
    stream, requests, messages, positions = group
    text, batch = requests.buffers.text, requests.batch
    bounds = requests.buffers.requests["at"][requests.first : requests.end + 1].tolist()
    if requests.end == len(batch.first_lists) - 1:
        bounds[len(messages) :] = [batch.size]
    return [
        (position, stream, each.request_id, each.query and each.query[:_LONGEST_QUERY], text[a:b])
        for position, each, a, b in zip(positions, messages, bounds, bounds[1:], strict=False)
    ]


def rankings_of(row: Row) -> Raw:
    """The lists, as a batch read them the first time."""
    return Raw(_lists_of(row))


class RequestBuffer:
    """Holds a request until so many more, or so many bytes of lists, have come.

    Requests come and go in the chunks they were added in, and are indexed only when feedback asks
    for one. `find` applies the bounds exactly, so the chunks never show.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._chunks: deque[tuple[list[Row], int, float]] = deque()
        self._count = self._size = self._held_count = self._held_size = 0
        self._index: dict[Name, tuple[Row, int, int]] = {}
        self._unindexed = 0
        self._latest = 0.0

    @property
    def span(self) -> tuple[float, float] | None:
        """Times between which all the held requests arrived."""
        return (self._chunks[0][2], self._latest) if self._chunks else None

    @property
    def size(self) -> int:
        """About how many bytes of memory it takes."""
        return self._held_size + _OVERHEAD * self._held_count

    def add(self, rows: list[Row], times: Sequence[float]) -> None:
        """Take requests in their order. `times` is by position."""
        if not rows:
            return
        self._latest = times[rows[-1][0]]
        chunks, size = self._chunks, sum(map(len, map(_lists_of, rows)))
        chunks.append((rows, size, times[rows[0][0]]))
        self._unindexed += 1
        self._count, self._held_count = self._count + len(rows), self._held_count + len(rows)
        self._size, self._held_size = self._size + size, self._held_size + size
        while (
            self._held_size - chunks[0][1] >= self._most_bytes
            or self._held_count - len(chunks[0][0]) >= MOST_REQUESTS
        ):
            self.drop_oldest()

    def drop_oldest(self) -> int:
        """Let the oldest chunk go, and return by how much `size` fell."""
        oldest, size, _ = self._chunks.popleft()
        self._held_count -= len(oldest)
        self._held_size -= size
        for row in oldest if self._index else ():
            if self._index.get(row[1:3], (None,))[0] is row:
                del self._index[row[1:3]]
        return size + _OVERHEAD * len(oldest)

    def find(self, name: Name) -> Row | None:
        """The latest request of this name, if it is still held."""
        fresh = [rows for rows, _, _ in islice(reversed(self._chunks), self._unindexed)]
        self._index.update(reversed([(each[0][1:3], each) for each in self._backwards(fresh)]))
        self._unindexed = 0
        found = self._index.get(name)
        return found[0] if found and self._holds(*found[1:]) else None

    def rows(self) -> list[Row]:
        """All that are held, oldest first."""
        chunks = [rows for rows, _, _ in reversed(self._chunks)]
        return [(0, *row[1:]) for row, *end in self._backwards(chunks) if self._holds(*end)][::-1]

    def _backwards(self, newest_first: list[list[Row]]) -> Iterator[tuple[Row, int, int]]:
        """Each row, with how many requests and bytes had come once it had."""
        count, size = self._count, self._size
        for rows in newest_first:
            for row in reversed(rows):
                yield row, count, size
                count, size = count - 1, size - len(_lists_of(row))

    def _holds(self, count: int, size: int) -> bool:
        return self._count - count < MOST_REQUESTS and self._size - size < self._most_bytes
