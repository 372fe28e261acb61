"""Measurements of consecutive requests, and how those of several partitions are put together."""

from collections.abc import Iterable, Sequence
from itertools import compress, groupby
from math import inf
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ulara.kernels.compiled import Flags, Floats
from ulara.learning.distinct import Keys
from ulara.schemas.errors import StateError
from ulara.state.format import deserialise, serialise

Hashes = Annotated[NDArray[np.uint32], types.uint32[:, ::1]]
Column = Annotated[NDArray[np.float32], types.float32[:, ::1]]
"""A number for each row and ranker, which is NaN where there was nothing to measure."""
Columns = Annotated[NDArray[np.float32], types.float32[:, :, ::1]]
Mask = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]

MOST_PEERS = 16
"""Lists are compared with those of so many rankers, so that a row does not grow as the square."""
_STORED: Any = np.dtype("<f2")
_LARGEST = float(np.finfo(_STORED).max)
_Stored: Any = tuple[list[str], list[str], list[str], bytes, bytes, bytes, bytes, bytes, bytes]


class Rows(NamedTuple):
    """One row for each request. It holds numbers and hashes, and none of the request's text."""

    rankers: list[str]
    columns: list[str]
    peers: list[str]
    times: Floats
    """They rise strictly on each partition, so a time also names its request."""
    keys: Keys
    """Each is a hash of the query in its context."""
    segments: Hashes
    """By row, a hash of each field of the context with its value, and then zeros."""
    versions: Hashes
    """By row and ranker, a hash of the version, or 0 for none."""
    values: Columns
    """By column, row and ranker."""
    overlaps: Columns
    """By peer, row and ranker, how far the ranker's list and the peer's hold the same items."""

    def column(self, name: str) -> Column:
        """Return the values of one column."""
        values: Column = self.values[self.columns.index(name)]
        return values

    @property
    def is_listed(self) -> Mask:
        """By row and ranker, whether the request named the ranker."""
        return np.asarray(~np.isnan(self.values).all(0))

    def only(self, rows: slice) -> "Rows":
        """Return a view of some of the rows."""
        by_row = self.times[rows], self.keys[rows], self.segments[rows], self.versions[rows]
        arrays: Any = *by_row, self.values[:, rows], self.overlaps[:, rows]
        return Rows(*self[:3], *arrays)

    def with_rankers(self, is_kept: Flags) -> "Rows":
        """Return the rows with only some of their rankers."""
        rankers = [ranker for ranker, kept in zip(self.rankers, is_kept, strict=True) if kept]
        peers = [place for place, peer in enumerate(self.peers) if peer in rankers]
        return self._replace(
            rankers=rankers,
            peers=[self.peers[place] for place in peers],
            versions=self.versions[:, is_kept],
            values=self.values[:, :, is_kept],
            overlaps=self.overlaps[peers][:, :, is_kept],
        )

    def compacted(self) -> "Rows":
        """Return the rows in half precision, less empty columns and names that came only once."""
        rows = self
        if len(self.rankers) > MOST_PEERS:
            rows = self.with_rankers(self.is_listed.sum(0) >= min(len(self.times), 2))
        is_used: Any = ~np.isnan(rows.values).all((1, 2))
        values = rows.values[is_used]
        np.maximum(np.minimum(values, _LARGEST, out=values), -_LARGEST, out=values)
        names = rows.rankers, list(compress(rows.columns, is_used.tolist())), rows.peers
        numbers = values.astype(_STORED), rows.overlaps.astype(_STORED)
        arrays: Any = *(each.copy() for each in rows[3:7]), *numbers
        return Rows(*names, *arrays)

    def to_bytes(self) -> bytes:
        """Return compacted rows as they are stored. They name their columns, which may change."""
        versions = self.versions if self.versions.any() else self.versions[:0]
        hashes = (each.astype("<u4").tobytes() for each in (self.keys, self.segments, versions))
        numbers = self.values.tobytes(), self.overlaps.tobytes()
        return serialise((*self[:3], self.times.astype("<f8").tobytes(), *hashes, *numbers))

    @classmethod
    def from_bytes(cls, stored: bytes, place: str) -> "Rows":
        """Return what `to_bytes` stored, or raise a `StateError` that names the place."""
        rankers, columns, peers, times, *arrays = deserialise(stored, _Stored, place)
        keys, segments, versions, values, overlaps = arrays
        shape = count, _ = len(times) // 8, len(rankers)
        try:
            return cls(
                *(rankers, columns, peers, np.frombuffer(times, "<f8")),
                np.frombuffer(keys, "<u4").reshape(count),
                np.frombuffer(segments, "<u4").reshape(count, -1),
                np.frombuffer(versions or bytes(4 * count * len(rankers)), "<u4").reshape(shape),
                np.frombuffer(values, _STORED).reshape(len(columns), *shape),
                np.frombuffer(overlaps, _STORED).reshape(len(peers), *shape),
            )
        except ValueError:
            raise StateError(f"{place} is corrupt: its rows do not fit its rankers") from None


def joined(parts: Sequence[Rows], columns: Sequence[str] | None = None) -> Rows:
    """Return the parts end to end, with all their rankers, and these columns or else all theirs."""
    parts = [_concatenated(list(run)) for _, run in groupby(parts, _layout_of)]
    if len(parts) == 1 and columns is None:
        return parts[0]
    rankers, peers = _union(p.rankers for p in parts), _union(p.peers for p in parts)
    columns = _union(part.columns for part in parts) if columns is None else list(columns)
    times = np.concatenate([np.empty(0), *(part.times for part in parts)])
    shape, width = (len(times), len(rankers)), max((p.segments.shape[1] for p in parts), default=0)
    whole = Rows(
        *(rankers, columns, peers, times),
        np.concatenate([np.empty(0, np.uint32), *(part.keys for part in parts)]),
        np.zeros((len(times), width), np.uint32),
        np.zeros(shape, np.uint32),
        np.full((len(columns), *shape), np.nan, np.float32),
        np.full((len(peers), *shape), np.nan, np.float32),
    )
    end = 0
    for part in parts:
        rows = slice(end, end := end + len(part.times))
        places = _places(part.rankers, rankers)
        whole.segments[rows, : part.segments.shape[1]] = part.segments
        whole.versions[rows, places] = part.versions
        _copy(whole.values[:, rows], columns, part.values, part.columns, places)
        _copy(whole.overlaps[:, rows], peers, part.overlaps, part.peers, places)
    return whole


def _layout_of(rows: Rows) -> object:
    return rows[:3], rows.segments.shape[1]


def _concatenated(parts: list[Rows]) -> Rows:
    """Join parts of one layout, as most neighbours are, with one call for each array."""
    if len(parts) == 1:
        return parts[0]
    *by_row, values, overlaps = list(zip(*parts, strict=True))[3:]
    arrays: Any = (
        *map(np.concatenate, by_row),
        np.concatenate(values, 1),
        np.concatenate(overlaps, 1),
    )
    return Rows(*parts[0][:3], *arrays)


def _union(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _places(names: list[str], among: list[str]) -> Any:
    if names == among:
        return slice(None)
    place_of = {name: place for place, name in enumerate(among)}
    return np.array([place_of[name] for name in names], np.intp)


def _copy(into: Columns, wanted: list[str], source: Columns, held: list[str], places: Any) -> None:
    if held == wanted:
        into[:, :, places] = source
        return
    for name, values in zip(held, source, strict=True):
        if name in wanted:
            into[wanted.index(name)][:, places] = values


def latest(parts: Sequence[Rows], columns: Sequence[str], most: int, until: float = inf) -> Rows:
    """Return the last `most` rows up to a time, in order, whichever partitions measured them."""
    times = np.concatenate([np.empty(0), *(part.times for part in parts)])
    times = np.sort(times[times <= until], kind="stable")[-most:]
    first = times[0] if len(times) else inf
    parts = [part for part in parts if part.times[-1] >= first and part.times[0] <= until]
    # With its oldest rows cut off here, a single partition's log needs no sorting.
    cut = [
        p if p.times[0] >= first else p.only(np.s_[p.times.searchsorted(first) :]) for p in parts
    ]
    rows = joined(cut, columns)
    if np.array_equal(rows.times, times):
        return rows
    order = np.argsort(rows.times, kind="stable")
    order = order[rows.times[order] <= until][-most:]
    by_row, by_name = rows[3:7], rows[7:]
    arrays: Any = (
        *(each.take(order, 0) for each in by_row),
        *(each.take(order, 1) for each in by_name),
    )
    return Rows(*rows[:3], *arrays)
