"""Many requests' lists as flat arrays."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulara.fusion.kernels import faults, reading, wire
from ulara.fusion.kernels.compiled import Floats
from ulara.fusion.kernels.space import Room, allocate
from ulara.schemas.codec import encode, encode_into
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.limits import Limits
from ulara.schemas.messages import Ranking

_ranker_of = attrgetter("ranker")
_PADDING = bytes(wire.LOOKAHEAD)
_MOST_IDLE_ENTRIES = 2**19


class Batch:
    """Reads requests into arrays that it reuses, so each `load` ends the life of the last one.

    Within a request the lists are sorted by ranker: nothing depends on the order they came in.
    """

    __slots__ = ("_bounds", "_room", "first_lists", "limits", "output", "rankers", "size", "space")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._bounds = (limits.max_rankers, limits.max_items, limits.max_id_bytes)
        self._room = Room()
        self.space = allocate(self._room, bytearray())
        self.output = self.space.output.data
        """`space.output`, in a form that is quicker to slice."""
        self.rankers: list[str] = []
        self.first_lists = [0]
        self.size = 0
        """Where the last request ends in `space.text`."""

    def load(self, requests: Sequence[Sequence[Ranking]]) -> dict[int, str]:
        """Read decoded requests. Returns the cause for each unusable one, by its position."""
        ordered, self.rankers = _by_ranker(requests)
        self.first_lists = [0, *accumulate(map(len, ordered))]
        return self._read(ordered)

    def one(self, rankings: Sequence[Ranking]) -> "Requests":
        """Read a single request, even an unchecked one, or raise `InvalidMessageError`."""
        try:
            ordered = sorted(rankings, key=_ranker_of)
        except TypeError:
            raise InvalidMessageError(faults.CAUSES[faults.BAD_NAME]) from None
        self.rankers = [ranking.ranker for ranking in ordered]
        self.first_lists = [0, len(ordered)]
        if causes := self._read([ordered]):
            raise InvalidMessageError(causes[0])
        return Requests(self, 0, 1)

    def _read(self, requests: list[Sequence[Ranking]]) -> dict[int, str]:
        text, room = self.space.text, self._room
        encode_into(requests, text)
        self.size = end = len(text)
        text += _PADDING
        if (
            len(requests) > room.requests
            or len(self.rankers) > room.lists
            or len(text) > room.text
            or room.entries > _MOST_IDLE_ENTRIES
        ):
            self._allocate(room.entries if room.entries <= _MOST_IDLE_ENTRIES else Room().entries)
        causes: dict[int, str] = {}
        first = at = 0
        while (stop := reading.read.run(self.space, first, at, end, *self._bounds)) != faults.DONE:
            if stop >= 0:
                causes[stop] = self._cause(self.space.requests[stop])
                first, at = stop + 1, self.space.requests[stop]["at"] + len(encode(requests[stop]))
                continue
            if stop == faults.NEEDS_TEXT:
                text += bytes(4 * len(text))
            if stop == faults.NEEDS_ENTRIES or len(text) > self._room.text:
                self._allocate(self._room.entries * (4 if stop == faults.NEEDS_ENTRIES else 1))
            first = at = 0
        return causes

    def _allocate(self, entries: int) -> None:
        text, room = self.space.text, self._room
        self._room = Room(
            max(room.requests, 2 * len(self.first_lists)),
            max(room.lists, 2 * len(self.rankers)),
            entries,
            max(room.text, 2 * len(text)),
        )
        self.space = allocate(self._room, text)
        self.output = self.space.output.data

    def _cause(self, request: Any) -> str:
        return faults.CAUSES[int(request["fault"])].format(
            ranker=f"ranker {self.rankers[request['fault_list']]!r}",
            place=f"[{request['fault_place']}]" if request["fault_place"] >= 0 else "",
            limits=self.limits,
        )


def _by_ranker(requests: Sequence[Sequence[Ranking]]) -> tuple[list[Sequence[Ranking]], list[str]]:
    """Each request's lists sorted by ranker, and all their rankers in that order."""
    if len(counts := set(map(len, requests))) == 1 and (count := counts.pop()) > 1:
        rankers = [ranking.ranker for rankings in requests for ranking in rankings]
        # Usually all the requests name the same rankers, and one sort serves them all.
        if rankers == (roster := rankers[:count]) * len(requests):
            in_order = itemgetter(*sorted(range(count), key=roster.__getitem__))
            return list(map(in_order, requests)), sorted(roster) * len(requests)
    ordered: list[Sequence[Ranking]] = [sorted(rankings, key=_ranker_of) for rankings in requests]
    return ordered, [ranking.ranker for rankings in ordered for ranking in rankings]


class Requests:
    """Consecutive requests of a batch, as a worth function or a learner sees them.

    Arrays "by list" have one value for each list, and those "by entry" one for each place in each
    list. A failed ranker has a list with no entries.
    """

    __slots__ = ("batch", "end", "first", "rankers", "space")

    def __init__(self, batch: Batch, first: int, end: int) -> None:
        self.batch, self.space, self.first, self.end = batch, batch.space, first, end
        self.rankers = batch.rankers[batch.first_lists[first] : batch.first_lists[end]]

    def __len__(self) -> int:
        return self.end - self.first

    def __getitem__(self, position: int) -> "Requests":
        """One of the requests."""
        if not 0 <= position < len(self):
            raise IndexError(position)
        return Requests(self.batch, self.first + position, self.first + position + 1)

    @property
    def lists(self) -> NDArray[Any]:
        """The records of `space.LIST`, in the order of `rankers`."""
        first_lists = self.batch.first_lists
        return self.space.lists[first_lists[self.first] : first_lists[self.end]]

    @property
    def entries(self) -> slice:
        """These requests' part of the space's arrays by entry."""
        lists = self.lists
        return slice(lists["start"][0], lists["end"][-1]) if len(lists) else slice(0)

    @property
    def ranks(self) -> Floats:
        """By entry, from 1."""
        return self.space.rank[self.entries]

    @property
    def scores(self) -> Floats:
        """By entry; higher is better. Without usable scores, a list counts down to 1."""
        return self.space.score[self.entries]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """By list."""
        lengths: NDArray[np.int64] = self.lists["end"] - self.lists["start"]
        return lengths

    @property
    def last_ranks(self) -> Floats:
        """By list; 0 for an empty one."""
        return np.where(self.lengths > 0, self.space.rank[self.lists["end"] - 1], 0.0)

    @property
    def depths(self) -> Floats:
        """By list: the paper's κ."""
        return self.lists["depth"]

    @property
    def pool_sizes(self) -> NDArray[np.int64]:
        """By list: how many distinct items its request has."""
        requests = self.space.requests[self.first : self.end]
        held = np.zeros(requests["end_item"][-1] - (base := requests["first_item"][0]) + 1, int)
        held[self.space.item[self.entries] - base + 1] = 1
        before = held.cumsum()
        sizes = before[requests["end_item"] - base] - before[requests["first_item"] - base]
        return np.repeat(sizes, requests["end_list"] - requests["first_list"])

    def spread(self, by_list: NDArray[Any]) -> NDArray[Any]:
        """Each list's value at each of its entries."""
        return np.repeat(by_list, self.lengths)

    def over_list(self, reduction: np.ufunc, by_entry: Floats) -> Floats:
        """At each entry, a reduction over its whole list, such as `np.add` or `np.maximum`."""
        lengths = self.lengths[self.lengths > 0]
        return np.repeat(reduction.reduceat(by_entry, np.cumsum(lengths) - lengths), lengths)

    def ids(self, items: NDArray[Any]) -> list[str]:
        """The ids of items, given by their numbers in `space.item`."""
        text, chosen = self.space.text, self.space.items[items]
        spans = zip(chosen["at"].tolist(), chosen["size"].tolist(), strict=True)
        return [text[at : at + size].decode() for at, size in spans]

    def failed(self) -> dict[int, list[str]]:
        """The rankers that gave no answer, by the position of their request."""
        by_position: dict[int, list[str]] = {}
        first_lists = self.batch.first_lists
        for index in (self.lists["failed"].nonzero()[0] + first_lists[self.first]).tolist():
            position = bisect_right(first_lists, index) - 1 - self.first
            by_position.setdefault(position, []).append(self.batch.rankers[index])
        return by_position
