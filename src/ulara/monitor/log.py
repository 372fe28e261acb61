"""One partition's latest rows, in chunks, so that a checkpoint writes only the newest."""

from collections.abc import Container, Sequence
from functools import cache

import numpy as np

from ulara.kernels.compiled import Floats
from ulara.monitor.rows import Rows, joined
from ulara.state.format import Changes, Fields

CHUNK_ROWS = 64
_TICK = 1e-6
"""Requests that arrive at one time are set this many seconds apart, which keeps their order."""


@cache
def _prefixes(name: str, chunks: int) -> tuple[str, ...]:
    """All streams share these."""
    return tuple(f"{name}-{number}:" for number in range(chunks))


class Log:
    """A bounded log of rows. Its oldest chunk goes when a new one is full."""

    def __init__(self, name: str, most_rows: int) -> None:
        self.prefixes = _prefixes(name, most_rows // CHUNK_ROWS + 1)
        """The fields of a checkpoint have these prefixes, followed by the stream's name."""
        self.last_time = 0.0
        """The time of the latest row. A batch is stamped at once, but may be added in parts."""
        self._last_stamp = 0.0
        self._full: dict[int, Rows] = {}
        """The full chunks by the number of their field, oldest first."""
        self._open: list[Rows] = []
        self._open_rows = self._open_number = 0
        self._changed: set[int] = set()

    @property
    def chunks(self) -> list[Rows]:
        """All the rows, oldest first."""
        if len(self._open) > 1:
            self._open = [joined(self._open)]
        return [*self._full.values(), *self._open]

    def stamped(self, arrivals: Sequence[float]) -> Floats:
        """Return the times under which to add the next rows: their arrivals, rising strictly."""
        times, last = [], self._last_stamp
        for arrival in arrivals:
            last += _TICK
            if arrival > last:  # Calling `max` would triple the loop's time.
                last = arrival
            times.append(last)
        self._last_stamp = last
        return np.array(times)

    def add(self, rows: Rows, most_rows: int) -> bool:
        """Append rows, keep about so many, and return whether a chunk was filled."""
        self.last_time, first, count = float(rows.times[-1]), 0, len(rows.times)
        while (end := first + CHUNK_ROWS - self._open_rows) <= count:
            whole = joined([*self._open, rows.only(slice(first, end))])
            self._full[self._open_number] = whole.compacted()
            self._changed.add(self._open_number)
            self._open, self._open_rows, first = [], 0, end
            kept = min(most_rows // CHUNK_ROWS, len(self.prefixes) - 1)
            for number in list(self._full)[:-kept]:
                del self._full[number]
                self._changed.add(number)
            self._open_number = self._free_number()
        if first < count:
            self._open.append(rows.only(slice(first, None)) if first else rows)
            self._open_rows += count - first
            self._changed.add(self._open_number)
        return first > 0

    def _free_number(self) -> int:
        return min(range(len(self.prefixes)) - self._full.keys())

    def drop(self, rankers: Container[str]) -> None:
        """Forget all that was measured of these rankers."""

        def without(rows: Rows, number: int) -> Rows:
            if all(is_kept := [ranker not in rankers for ranker in rows.rankers]):
                return rows
            self._changed.add(number)
            return rows.with_rankers(np.array(is_kept))

        self._full = {number: without(rows, number) for number, rows in self._full.items()}
        self._open = [without(rows, self._open_number) for rows in self.chunks[len(self._full) :]]

    def changes(self, stream: str) -> Changes:
        """Return the fields that differ from the last call's."""
        changes: Changes = {}
        for number in self._changed:
            rows = self._full.get(number)
            if number == self._open_number and self._open:
                rows = self.chunks[-1].compacted()
            changes[self.prefixes[number] + stream] = rows.to_bytes() if rows else None
        self._changed = set()
        return changes

    def restore(self, stream: str, fields: Fields) -> None:
        """Continue from a checkpoint."""
        names = {n: p + stream for n, p in enumerate(self.prefixes) if p + stream in fields}
        chunks = [(number, Rows.from_bytes(fields[name], name)) for number, name in names.items()]
        for number, rows in sorted(chunks, key=lambda each: each[1].times[0]):
            self.last_time = self._last_stamp = float(rows.times[-1])
            if len(rows.times) == CHUNK_ROWS:
                self._full[number] = rows
            else:
                self._open, self._open_rows, self._open_number = [rows], len(rows.times), number
        if not self._open:
            self._open_number = self._free_number()
