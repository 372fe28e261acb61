"""The requests that a partition keeps, so that feedback can find their lists."""

from bisect import bisect_left
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile

from xxhash import xxh3_64_intdigest

from ulara.feedback.request_rows import Name, Row, Run
from ulara.state.erasure import Unwanted

MOST_REQUESTS = 10_000
SAMPLED_MINUTES = 5
_OVERHEAD = 430
"""Python spends about this many bytes on a request beyond its lists, and again on each run."""
_THINNING = 5
"""About one request in so many is dropped at a time, so that thinning is seldom needed."""


def _size_of(row: Row) -> int:
    return len(row.lists)


def _hashes_of(names: Iterable[Name]) -> list[int]:
    return list(map(xxh3_64_intdigest, map(str.encode, map("\0".join, names))))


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

    def add(self, run: Run, count: int) -> None:
        """Take so many of a run's oldest requests."""
        by_hash, times, start, end = self.by_hash, run.times, 0.0, 0.0
        for at, key in enumerate(_hashes_of(zip(run.streams, run.ids[:count], strict=False))):
            if not start <= (time := times[at]) < end:
                self._now = now = time // 60
                minute = self.minutes.get(now) or self.minutes.setdefault(now, _Minute(time))
                start, end = 60 * now, 60 * now + 60
            if key < minute.bound:
                by_hash[key] = row = run.row(at)
                minute.rows.append((key, row))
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

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase queries and contexts, and return from how many requests."""
        erased = 0
        for minute in self.minutes.values():
            for at, (key, row) in enumerate(list(minute.rows)):
                if (bare := row.erased(is_unwanted)) is not row:
                    minute.rows[at], erased = (key, bare), erased + 1
                    if self.by_hash.get(key) is row:
                        self.by_hash[key] = bare
        return erased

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
        self._runs: deque[Run] = deque()
        self._count = self._bytes = self._added = self._indexed = 0
        self._index: dict[Name, tuple[Run, int]] = {}
        """The latest requests' runs and numbers. They are indexed only when feedback asks."""
        self._latest = 0.0

    @property
    def span(self) -> tuple[float, float] | None:
        """Times between which all the held requests arrived."""
        oldest = next(iter(self._sample.minutes.values()), None)
        if oldest is None and not self._runs:
            return None
        return oldest.first_time if oldest else self._runs[0].times[0], self._latest

    @property
    def size(self) -> int:
        """About how many bytes of memory it takes."""
        objects = self._count + len(self._runs) + self._sample.count
        return self._bytes + self._sample.bytes + _OVERHEAD * objects

    def add(self, rows: Sequence[Row], times: Sequence[float]) -> None:
        """Take requests in their order. `times` is by position."""
        if rows:
            self.add_run(Run.of_rows(rows, times))

    def restore(self, rows: Sequence[Row], earliest: float) -> None:
        """Take what `rows` returned. An earlier release stored only the `earliest` time."""
        numbered = [row._replace(position=at) for at, row in enumerate(rows)]
        self.add(numbered, [row.time or earliest for row in rows])

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase queries and contexts, and return from how many requests."""
        return self._sample.erase(is_unwanted) + sum(run.erase(is_unwanted) for run in self._runs)

    def add_run(self, run: Run) -> None:
        """Take a run, which is the buffer's own from now on."""
        self._runs.append(run)
        run.number, self._added = self._added, self._added + len(run.ids)
        self._count, self._bytes = self._count + len(run.ids), self._bytes + len(run.text)
        self._latest = run.times[-1]
        self._pass_on(self._most_requests)

    def _pass_on(self, most_kept: int) -> None:
        """Offer the sample what does not fit. The very latest stays, however large it is."""
        while self._count > most_kept or (self._bytes > self._most_bytes and self._count > 1):
            run = self._runs[0]
            for_bytes = bisect_left(run.bounds, run.bounds[0] + self._bytes - self._most_bytes)
            count = min(max(self._count - most_kept, min(for_bytes, self._count - 1)), len(run.ids))
            self._sample.add(run, count)
            for at in range(count if self._index else 0):
                name = run.streams[at], run.ids[at]
                # If the id was used again, the index names the later request.
                if self._index.get(name) == (run, run.number + at):
                    del self._index[name]
            self._count -= count
            self._bytes -= run.bounds[count] - run.bounds[0]
            if count < len(run.ids):
                run.drop(count)
            else:
                self._runs.popleft()

    def shrink(self) -> int:
        """Let some requests go, from the larger half. Returns by how much `size` fell."""
        before = self.size
        if self._sample.count > self._count:
            self._sample.shrink()
        else:
            self._pass_on(max(0, self._count - 1 - self._count // _THINNING))
        return before - self.size

    def find(self, name: Name) -> Row | None:
        """Return the latest request of this name, if it is still held."""
        fresh = takewhile(lambda run: run.number >= self._indexed, reversed(self._runs))
        for run in reversed(list(fresh)):
            for number, each in enumerate(zip(run.streams, run.ids, strict=True), run.number):
                self._index[each] = run, number
        self._indexed = self._added
        if found := self._index.get(name):
            run, number = found
            return run.row(number - run.number)
        return self._sample.by_hash.get(_hashes_of([name])[0])

    def rows(self) -> list[Row]:
        """Return all that `find` can give, oldest first."""
        sample = self._sample
        held = chain.from_iterable(minute.rows for minute in sample.minutes.values())
        earlier = [row for key, row in held if sample.by_hash.get(key) is row]
        return earlier + [run.row(at) for run in self._runs for at in range(len(run.ids))]
