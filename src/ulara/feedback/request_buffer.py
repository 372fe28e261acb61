"""The requests that a partition keeps, so that feedback can find their lists."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import itemgetter

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from ulara.ingest.intake import RequestGroup

MOST_REQUESTS = 10_000
SAMPLED_MINUTES = 5
_LONGEST_QUERY = 200
_OVERHEAD = 400
"""Python spends about this many bytes on a request, beyond its lists."""
_THINNING = 5
"""About one request in so many is dropped at a time, so that thinning is seldom needed."""

Name = tuple[str, str]
"""A stream and a request's id."""
Row = tuple[int, str, str, str | None, bytearray]
"""A position among the admitted messages, a stream, an id, a query, and the encoded lists."""

_Held = tuple[int, float, Row]
"""The hash of a request's name, its time and its row."""

position_of = itemgetter(0)


def rows_in_order(groups: Sequence[RequestGroup]) -> list[Row]:
    """Admitted requests as they came, whatever their streams."""
    if len(groups) == 1:
        return _rows_of(groups[0])
    return sorted(chain.from_iterable(map(_rows_of, groups)), key=position_of)


def _rows_of(group: RequestGroup) -> list[Row]:
    """The lists are copied: a message may hold a caller's own list, or pin a much larger record."""
    stream, requests, messages, positions = group
    text, batch = requests.buffers.text, requests.batch
    bounds = batch.starts[requests.first : requests.end + 1].tolist()
    if requests.end == len(batch.first_lists) - 1:
        bounds[len(messages) :] = [batch.size]
    return [
        (position, stream, each.request_id, each.query and each.query[:_LONGEST_QUERY], text[a:b])
        for position, each, a, b in zip(positions, messages, bounds, bounds[1:], strict=False)
    ]


def rankings_of(row: Row) -> Raw:
    """The lists, as a batch read them the first time."""
    return Raw(row[4])


def _size_of(row: Row) -> int:
    return len(row[4])


def _hash_of(stream: str, request_id: str) -> int:
    return xxh3_64_intdigest(f"{stream}\0{request_id}".encode())


@dataclass(slots=True)
class _Minute:
    """The requests of one minute whose hashes are below a bound, each with its hash."""

    first_time: float
    bound: int = 2**64
    rows: deque[tuple[int, Row]] = field(default_factory=deque)


class _Sample:
    """Earlier requests: all that fit, or else a random share of each of the last minutes.

    A hash of the request's name decides, so its size, stream and place have no say.
    """

    def __init__(self, most_requests: int, most_bytes: int) -> None:
        self._most_requests, self._most_bytes = most_requests, most_bytes
        self.minutes: OrderedDict[float, _Minute] = OrderedDict()
        self.by_hash: dict[int, Row] = {}
        self.count = self.bytes = 0
        self._now = 0.0

    def add(self, held: Iterable[_Held]) -> None:
        """Take requests in their order."""
        by_hash, start, end = self.by_hash, 0.0, 0.0
        for key, time, row in held:
            if not start <= time < end:
                self._now = now = time // 60
                minute = self.minutes.get(now) or self.minutes.setdefault(now, _Minute(time))
                start, end = 60 * now, 60 * now + 60
            if key < minute.bound:
                minute.rows.append((key, row))
                by_hash[key] = row
                self.count, self.bytes = self.count + 1, self.bytes + _size_of(row)
                while self.count > self._most_requests or self.bytes > self._most_bytes:
                    self.shrink()
            elif key in by_hash:
                # Feedback must not find an earlier request that had the same id.
                del by_hash[key]

    def shrink(self) -> None:
        """Drop one request that has had its time, or else thin out the fullest minute."""
        minutes = self.minutes
        old = next((each for each in minutes if abs(self._now - each) > SAMPLED_MINUTES), None)
        if old is not None:
            if minutes[old].rows:
                self._forget(*minutes[old].rows.popleft())
            if not minutes[old].rows:
                del minutes[old]
            return
        fullest = max(minutes.values(), key=lambda minute: len(minute.rows))
        rows, fullest.rows = fullest.rows, deque()
        bound = fullest.bound = fullest.bound * (_THINNING - 1) // _THINNING
        for each in rows:
            if each[0] < bound:
                fullest.rows.append(each)
            else:
                self._forget(*each)

    def _forget(self, key: int, row: Row) -> None:
        self.count, self.bytes = self.count - 1, self.bytes - _size_of(row)
        if self.by_hash.get(key) is row:
            del self.by_hash[key]


class RequestBuffer:
    """Gives half of its room to the latest requests, and half to a sample of earlier ones.

    The latest serve feedback that comes at once. The sample serves clicks, which take seconds or
    minutes, however fast requests come.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_requests, self._most_bytes = MOST_REQUESTS // 2, most_bytes // 2
        self._sample = _Sample(self._most_requests, self._most_bytes)
        self._rows: deque[_Held] = deque()
        self._bytes = 0
        self._index: dict[Name, Row] = {}
        """The latest requests by name. They are indexed only when feedback asks for one."""
        self._unindexed = 0
        self._latest = 0.0

    @property
    def span(self) -> tuple[float, float] | None:
        """Times between which all the held requests arrived."""
        oldest = next(iter(self._sample.minutes.values()), None)
        if oldest is None and not self._rows:
            return None
        return oldest.first_time if oldest else self._rows[0][1], self._latest

    @property
    def size(self) -> int:
        """About how many bytes of memory it takes."""
        return self._bytes + self._sample.bytes + _OVERHEAD * (len(self._rows) + self._sample.count)

    def add(self, rows: list[Row], times: Sequence[float]) -> None:
        """Take requests in their order. `times` is by position."""
        if not rows:
            return
        held, size = self._rows, 0
        for row in rows:
            held.append((_hash_of(row[1], row[2]), times[row[0]], row))
            size += len(row[4])
        self._bytes, self._latest = self._bytes + size, held[-1][1]
        self._unindexed += len(rows)
        self._sample.add(self._oldest(self._most_requests))

    def _oldest(self, most_kept: int) -> Iterator[_Held]:
        """Give up the rows that do not fit. The very latest stays, however large it is."""
        held, index = self._rows, self._index
        while len(held) > most_kept or (self._bytes > self._most_bytes and len(held) > 1):
            row = (oldest := held.popleft())[2]
            self._bytes -= len(row[4])
            if index and index.get(name := row[1:3]) is row:
                del index[name]
            yield oldest

    def shrink(self) -> int:
        """Let some requests go, from the larger half. Returns by how much `size` fell."""
        before = self.size
        if self._sample.count > len(self._rows):
            self._sample.shrink()
        else:
            count = len(self._rows)
            self._sample.add(self._oldest(max(0, count - 1 - count // _THINNING)))
        return before - self.size

    def find(self, name: Name) -> Row | None:
        """The latest request of this name, if it is still held."""
        fresh = list(islice(reversed(self._rows), self._unindexed))
        self._index.update((row[1:3], row) for _, _, row in reversed(fresh))
        self._unindexed = 0
        return self._index.get(name) or self._sample.by_hash.get(_hash_of(*name))

    def rows(self) -> list[Row]:
        """All that `find` can give, oldest first."""
        sample = self._sample
        held = chain.from_iterable(minute.rows for minute in sample.minutes.values())
        earlier = [row for key, row in held if sample.by_hash.get(key) is row]
        return [(0, *row[1:]) for row in (*earlier, *(row for _, _, row in self._rows))]
