"""Many requests' lists as flat arrays."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulara.fusion.kernels import reading, wire
from ulara.fusion.kernels.compiled import Floats
from ulara.fusion.kernels.space import Space, allocate
from ulara.schemas.codec import encode
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.limits import Limits
from ulara.schemas.messages import Ranking

_row_of = attrgetter(*reading.ROW)
_ranker_of = itemgetter(0)
_STARTING_ROOM = (64, 512, 2**12, 2**16)
_MOST_IDLE_ENTRIES = 2**19

_CAUSES = {
    reading.BAD_NAME: "a ranker's name must be text, and not empty",
    reading.NAME_TWICE: "it has two lists in one request",
    reading.BAD_FIELD: "one of failed, lower_is_better, depth and latency_ms has an unusable value",
    reading.NO_ITEMS: "it has no `items`; send an empty list, or set `failed`",
    reading.FAILED_WITH_ITEMS: "it is marked as failed, and yet has items",
    reading.BAD_ITEMS: "`items` is neither a list nor a whole packed list",
    reading.TOO_MANY_ITEMS: "its list is longer than max_items, which is {limits.max_items}",
    reading.BAD_ID: "items{place} is neither text nor an integer, or is cut short",
    reading.LONG_ID: "items{place} is longer than max_id_bytes, which is {limits.max_id_bytes}",
    reading.NOT_UTF8: "items{place} is not valid UTF-8",
    reading.BAD_SCORE: "scores{place} is unusable; scores are a list of finite numbers",
    reading.BAD_RANK: "ranks{place} is unusable; ranks are numbers from 1 that never fall",
    reading.UNEVEN: "`scores` and `ranks` must be as long as `items`",
}


class Batch:
    """Reads requests into arrays that it reuses, so each `load` ends the life of the last one.

    Within a request the lists are sorted by ranker: nothing depends on the order they came in.
    """

    __slots__ = ("_bounds", "first_lists", "limits", "rankers", "space")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._bounds = (limits.max_rankers, limits.max_items, limits.max_id_bytes)
        self.space = allocate(*_STARTING_ROOM)
        self.rankers: list[str] = []
        self.first_lists = [0]

    def load(self, requests: Sequence[Sequence[Ranking]]) -> dict[int, str]:
        """Read the requests. Returns the cause for each one that is unusable, by its position."""
        rankers: list[str] = []
        first_lists, encoded = [0], []
        for rankings in requests:
            try:
                rows = sorted(map(_row_of, rankings), key=_ranker_of)
            except TypeError:
                raise InvalidMessageError(_CAUSES[reading.BAD_NAME]) from None
            rankers += map(_ranker_of, rows)
            first_lists.append(len(rankers))
            encoded.append(encode(rows))
        self.rankers, self.first_lists = rankers, first_lists
        data = encode((encoded, wire.PADDING))

        space = self.space
        if len(space.item) > _MOST_IDLE_ENTRIES:
            space = self.space = allocate(*_STARTING_ROOM)
        if len(requests) > len(space.requests) or len(rankers) > len(space.lists):
            space = self._grow(1, 1)
        while (faulty := reading.read.run(data, space, *self._bounds)) < 0:
            space = self._grow(4, 1) if faulty == reading.NEEDS_ENTRIES else self._grow(1, 4)
        if not faulty:
            return {}
        positions = np.flatnonzero(space.requests["fault"][: len(requests)]).tolist()
        return {position: self._cause(space.requests[position]) for position in positions}

    def one(self, rankings: Sequence[Ranking]) -> "Requests":
        """Read a single request, or raise `InvalidMessageError`."""
        if faults := self.load((rankings,)):
            raise InvalidMessageError(faults[0])
        return Requests(self, 0, 1)

    def _grow(self, entries_factor: int, text_factor: int) -> Space:
        self.space = allocate(
            max(len(self.space.requests), len(self.first_lists)),
            max(len(self.space.lists), len(self.rankers)),
            len(self.space.item) * entries_factor,
            len(self.space.text) * text_factor,
        )
        return self.space

    def _cause(self, request: Any) -> str:
        if request["fault"] == reading.TOO_MANY_RANKERS:
            return f"the request has more lists than max_rankers, which is {self._bounds[0]}"
        place = f"[{request['fault_place']}]" if request["fault_place"] >= 0 else ""
        cause = _CAUSES[request["fault"]].format(place=place, limits=self.limits)
        return f"ranker {self.rankers[request['fault_list']]!r}: {cause}"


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
        return self.lists["pool_size"]

    def spread(self, by_list: NDArray[Any]) -> NDArray[Any]:
        """Each list's value at each of its entries."""
        return np.repeat(by_list, self.lengths)

    def over_list(self, reduction: np.ufunc, by_entry: Floats) -> Floats:
        """At each entry, a reduction over its whole list, such as `np.add` or `np.maximum`."""
        lengths = self.lengths[self.lengths > 0]
        return np.repeat(reduction.reduceat(by_entry, np.cumsum(lengths) - lengths), lengths)

    def ids(self, items: NDArray[Any]) -> list[str]:
        """The ids of items, given by their numbers in `space.item`."""
        text, chosen = self.space.text.data, self.space.items[items]
        spans = zip(chosen["at"].tolist(), chosen["size"].tolist(), strict=True)
        return [str(text[at : at + size], "utf-8") for at, size in spans]

    def failed(self) -> dict[int, list[str]]:
        """The rankers that gave no answer, by the position of their request."""
        by_position: dict[int, list[str]] = {}
        first_lists = self.batch.first_lists
        for index in (self.lists["failed"].nonzero()[0] + first_lists[self.first]).tolist():
            position = bisect_right(first_lists, index) - 1 - self.first
            by_position.setdefault(position, []).append(self.batch.rankers[index])
        return by_position
