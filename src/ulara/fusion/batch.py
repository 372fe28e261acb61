"""Many requests' lists as flat arrays."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from operator import itemgetter
from struct import Struct
from typing import Any

import numpy as np
from msgspec import Raw, msgpack
from numpy.typing import NDArray

from ulara.kernels import wire
from ulara.kernels.buffers import LIST, NAME, NAME_SIZE, REQUEST, Buffers, Capacity, allocate
from ulara.kernels.compiled import Floats
from ulara.kernels.parsing import errors, parser
from ulara.schemas.codec import encode, encode_into
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import FieldNames
from ulara.schemas.limits import Limits
from ulara.schemas.messages import Ranking

Rankings = Sequence[Ranking] | Raw
"""A request's lists, as objects or as the MessagePack array that they came in."""

USUAL_NAMES, NO_MAPS = encode({}), encode(None)
"""The settings' `fields` for the parser, if there are none, or if it must read no maps."""

_PADDING = bytes(wire.LOOKAHEAD)
_LEAST_ROOM, _USUAL_ROOM_PER_BYTE = 1024, 8
"""The parser writes after the requests, and the most for a list of small integers as ids."""
_word, _array_header = Struct("<q").unpack_from, Struct(">BI").pack
_MOST_IDLE_ENTRIES = 2**19


def _getter(kind: np.dtype[np.void], *fields: str) -> Callable[[Any], Any]:
    """Reading a whole record as a tuple is quicker than reading four of its fields by name."""
    return itemgetter(*map(list(kind.names or ()).index, fields))


_refusal_of = _getter(REQUEST, "at", "error", "error_list", "error_place")
_maps_of = _getter(LIST, "maps", "map_count", "fields_at", "fields_end")
_decode_ranker_table = msgpack.Decoder(tuple[list[str], list[int], bool]).decode
_decode = msgpack.Decoder().decode
_decode_scores = msgpack.Decoder(list[float] | bytes).decode


class Batch:
    """Reads requests into arrays that it reuses, so each `load` overwrites the last.

    Within a request the lists are sorted by ranker: nothing depends on the order they came in.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._bounds = (limits.max_rankers, limits.max_items, limits.max_id_bytes)
        self._single: Requests | None = None
        """What `one` last returned, while that still describes the batch."""
        self._allocate(Capacity(), bytearray())
        self.names: list[str] = []
        """The distinct rankers, which `buffers.ranker` refers to by position."""
        self.rankers: list[str] = []
        """Each list's ranker."""
        self.failed: list[int] = []
        """The lists whose rankers gave no answer."""
        self.has_maps = False
        """Whether any list's items came as encoded maps."""
        self.fields = USUAL_NAMES
        """The names of the maps' fields that the requests were read with."""
        self.first_lists = [0]
        """Each request's first list, and then the number of lists."""
        self.size = 0
        """Where the last request ends in `buffers.text`."""
        self._table = b""
        """The ranker table that `names` and `failed` were decoded from."""
        self._room = 0
        """The most bytes that the parser has needed after the requests, so that it seldom asks."""

    def load(self, requests: Sequence[Rankings], fields: bytes = USUAL_NAMES) -> dict[int, str]:
        """Read requests. Returns the cause for each unusable one, by its position.

        `fields` holds the names of all the maps' fields, encoded.
        """
        causes = self._read(requests, fields)
        self.first_lists = [0, *self._end_lists[: len(requests)].tolist()]
        names, lists, self._single = self.names, self.first_lists[-1], None
        # If every request has every ranker, each has them in the order of `names`.
        if lists == len(names) * len(requests):
            self.rankers = names * len(requests)
        else:
            self.rankers = np.array(names, object).take(self.buffers.ranker[:lists]).tolist()
        return causes

    def one(self, rankings: Rankings, fields: bytes = USUAL_NAMES) -> "Requests":
        """Read a single request, or raise `InvalidMessageError`."""
        if causes := self._read((rankings,), fields):
            raise InvalidMessageError(causes[0])
        if self._single is None:
            self.rankers, self.first_lists = self.names, [0, len(self.names)]
            self._single = Requests(self, 0, 1)
        return self._single

    def _read(self, requests: Sequence[Rankings], fields: bytes) -> dict[int, str]:
        text, capacity = self.buffers.text, self._capacity
        encode_into(requests, text)
        self.size = end = len(text)
        text += fields
        self.fields = fields
        room = self._room
        text += bytes(min(room, _LEAST_ROOM + _USUAL_ROOM_PER_BYTE * end)) if room else _PADDING
        # An entry takes a byte at least, so these requests do not need the large buffers.
        if capacity.entries > _MOST_IDLE_ENTRIES > end:
            self._allocate(capacity := Capacity(), text)
        if len(requests) > capacity.requests or len(text) > capacity.text:
            self._allocate(
                capacity._replace(requests=max(capacity.requests, 2 * len(requests))), text
            )
        causes: dict[int, str] = {}
        first = at = 0
        max_lists, max_items, max_id_bytes = self._bounds
        while (
            outcome := parser.read.run(
                self.buffers, first, at, end, max_lists, max_items, max_id_bytes
            )
        ) < 0:
            if (stop := errors.REFUSED - outcome) >= 0:
                at, *refusal = _refusal_of(self.buffers.requests.item(stop))
                causes[stop] = self._cause(*refusal)
                first, at = stop + 1, at + len(encode(requests[stop]))
            else:
                self._grow(outcome)
                first = at = 0
        # Most requests have the same rankers as the one before.
        if (table := self.output[:outcome].tobytes()) != self._table:
            self.names, self.failed, self.has_maps = _decode_ranker_table(table)
            self._table, self._single = table, None
        return causes

    def _grow(self, lack: int) -> None:
        text, capacity = self.buffers.text, self._capacity
        if lack == errors.NEEDS_LISTS:
            self._allocate(capacity._replace(lists=4 * capacity.lists), text)
        elif lack == errors.NEEDS_ENTRIES:
            self._allocate(capacity._replace(entries=4 * capacity.entries), text)
        else:
            text += bytes(max(len(text) - self.size, self.size // 8, _LEAST_ROOM))
            self._room = max(self._room, len(text) - self.size)
            if len(text) > capacity.text:
                self._allocate(capacity, text)

    def _allocate(self, capacity: Capacity, text: bytearray) -> None:
        self._capacity = capacity._replace(text=max(capacity.text, 2 * len(text)))
        self.buffers = allocate(self._capacity, text)
        # These views are quicker to index and to slice than the arrays are.
        requests = self.buffers.requests
        self.output, self.indexes = self.buffers.output.data, self.buffers.indexes.data
        self.digests = requests["digest"].data
        self._plain_starts, self._plain_ends = requests["plain_at"].data, requests["plain_end"].data
        lists = self.buffers.lists
        self.first_hits, self.off_topic = lists["first_hit"].data, lists["off_topic"].data
        self.end_entries, self.end_items = requests["end_entry"].data, requests["end_item"].data
        self._end_lists = requests["end_list"].data
        self._single = None
        self._spare: Buffers | None = None

    @property
    def spare(self) -> Buffers:
        """Buffers that share the items and the output, but have lists and entries of their own."""
        if self._spare is None:
            own = ("lists", "item", "position", "rank", "score")
            self._spare = self.buffers._replace(
                **{name: np.empty_like(getattr(self.buffers, name)) for name in own}
            )
        return self._spare

    def plain(self, numbers: Sequence[int]) -> tuple[bytearray, list[int]]:
        """Return these requests' lists encoded end to end, without the other fields of any maps.

        Each request lies between two of the offsets, of which the first stands for the start.
        """
        text, starts, ends = self.buffers.text, self._plain_starts, self._plain_ends
        if type(numbers) is range and not self.has_maps:
            bounds = [starts[numbers.start], *ends[numbers.start : numbers.stop].tolist()]
            return text[bounds[0] : bounds[-1]], bounds
        parts = [text[starts[number] : ends[number]] for number in numbers]
        return bytearray().join(parts), [0, *accumulate(map(len, parts))]

    def _cause(self, error: int, row: int, place: int) -> str:
        cause, ranker = errors.CAUSES[error], ""
        if "{ranker}" in cause:
            at, size = (
                self.buffers.outline.item(row, NAME),
                self.buffers.outline.item(row, NAME_SIZE),
            )
            ranker = self.buffers.text[at : at + size].decode()
        return cause.format(
            ranker=f"ranker {ranker!r}",
            list=row,
            place=f"[{place}]" if place >= 0 else "",
            limits=self.limits,
        )


class Requests:
    """Consecutive requests of a batch, as a worth function or a learner sees them.

    An entry is one place in one list. An array "by list" has a value for each list, and one "by
    entry" for each entry. A failed ranker has a list with no entries.
    """

    __slots__ = ("batch", "buffers", "end", "first", "left_out", "rankers", "weights")

    left_out: dict[int, list[str]]
    """Once they are fused, the rankers whose answers were not used, by their request's position."""
    weights: Floats
    """Once they are fused, each list's weight."""

    def __init__(self, batch: Batch, first: int, end: int) -> None:
        self.batch, self.buffers, self.first, self.end = batch, batch.buffers, first, end
        self.rankers = batch.rankers[batch.first_lists[first] : batch.first_lists[end]]

    def __len__(self) -> int:
        return self.end - self.first

    def __getitem__(self, position: int) -> "Requests":
        """Return one of the requests."""
        if not 0 <= position < len(self):
            raise IndexError(position)
        one = Requests(self.batch, self.first + position, self.first + position + 1)
        one.buffers = self.buffers
        return one

    def in_spare(self) -> "Requests":
        """Return these requests in the batch's spare buffers, where muted lists are left out."""
        copy = Requests(self.batch, self.first, self.end)
        copy.buffers = self.batch.spare
        return copy

    @property
    def lists(self) -> NDArray[Any]:
        """The records of `buffers.LIST`, in the order of `rankers`."""
        first_lists = self.batch.first_lists
        return self.buffers.lists[first_lists[self.first] : first_lists[self.end]]

    @property
    def entries(self) -> slice:
        """These requests' part of the buffers' arrays by entry."""
        lists = self.lists
        return slice(lists["start"][0], lists["end"][-1]) if len(lists) else slice(0)

    @property
    def ranks(self) -> Floats:
        """Each entry's rank, from 1."""
        return self.buffers.rank[self.entries]

    @property
    def scores(self) -> Floats:
        """Each entry's score; higher is better. Without usable scores, a list counts down to 1."""
        return self.buffers.score[self.entries]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each list's number of entries."""
        lengths: NDArray[np.int64] = self.lists["end"] - self.lists["start"]
        return lengths

    @property
    def last_ranks(self) -> Floats:
        """Each list's last rank, or 0 if it is empty."""
        return np.where(self.lengths > 0, self.buffers.rank[self.lists["end"] - 1], 0.0)

    @property
    def depths(self) -> Floats:
        """Each list's depth, the paper's κ: as given, or else its request's largest rank."""
        return self.lists["depth"]

    @property
    def pool_sizes(self) -> NDArray[np.int64]:
        """For each list, how many distinct items its request has."""
        requests = self.buffers.requests[self.first : self.end]
        held = np.zeros(requests["end_item"][-1] - (base := requests["first_item"][0]) + 1, int)
        held[self.buffers.item[self.entries] - base + 1] = 1
        before = held.cumsum()
        sizes = before[requests["end_item"] - base] - before[requests["first_item"] - base]
        return np.repeat(sizes, requests["end_list"] - requests["first_list"])

    def looked_up(self, by_ranker: Mapping[str, Any], default: Any, kind: type) -> NDArray[Any]:
        """Return the value of each list's ranker. A name that repeats is looked up only once."""
        batch, is_repetitive = self.batch, len(self.batch.names) < len(self.rankers)
        names = batch.names if is_repetitive else self.rankers
        values: NDArray[Any] = np.array([by_ranker.get(name, default) for name in names], kind)
        if not is_repetitive:
            return values
        first = batch.first_lists[self.first]
        return values.take(self.buffers.ranker[first : first + len(self.rankers)])

    def spread(self, by_list: NDArray[Any]) -> NDArray[Any]:
        """Return each list's value at each of its entries."""
        return np.repeat(by_list, self.lengths)

    def over_list(self, reduction: np.ufunc, by_entry: Floats) -> Floats:
        """At each entry, a reduction over its whole list, such as `np.add` or `np.maximum`."""
        lengths = self.lengths[self.lengths > 0]
        return np.repeat(reduction.reduceat(by_entry, np.cumsum(lengths) - lengths), lengths)

    def ids(self, items: NDArray[Any]) -> list[str]:
        """Return the ids of items, given by their numbers in `buffers.item`."""
        text, chosen = self.buffers.text, self.buffers.items[items]
        spans = zip(chosen["at"].tolist(), chosen["size"].tolist(), strict=True)
        return [text[at : at + size].decode() for at, size in spans]

    def version(self, index: int) -> str | None:
        """Return the version of a list's ranker, if it gave one.

        `index` is a position in `rankers`.
        """
        row = self.buffers.lists[self.batch.first_lists[self.first] + index]
        at, size = row["version_at"], row["version_size"]
        return self.buffers.text[at : at + size].decode() if size else None

    def given_scores(self, index: int) -> list[float] | None:
        """A list's scores as they were given, which `buffers.position` refers to."""
        row = self.buffers.lists[self.batch.first_lists[self.first] + index]
        if not row["scores_at"]:
            return None
        scores = _decode_scores(self.buffers.text[row["scores_at"] : row["scores_end"]])
        return _decode_scores(scores) if isinstance(scores, bytes) else scores  # type: ignore[return-value]

    def maps(self, index: int, most: int | None = None) -> tuple[list[Any], FieldNames] | None:
        """A list's first items and the names of their fields, if they came as encoded maps."""
        row = self.buffers.lists.item(self.batch.first_lists[self.first] + index)
        table, count, fields_at, fields_end = _maps_of(row)
        if not table:
            return None
        text, count = self.buffers.text, min(count, most or count)
        (start,), (end,) = _word(text, 8 * table), _word(text, 8 * (table + count))
        items = _decode(_array_header(wire.ARRAY32, count) + text[start:end])
        names = _decode(self.batch.fields)
        return items, names | (_decode(text[fields_at:fields_end]) or {}) if fields_at else names

    def failed(self) -> dict[int, list[str]]:
        """Return the rankers that gave no answer, by the position of their request."""
        if not (failed := self.batch.failed):
            return {}
        first_lists = self.batch.first_lists
        first, end = (bisect_left(failed, first_lists[at]) for at in (self.first, self.end))
        return self.rankers_by_request(failed[first:end])

    def rankers_by_request(self, lists: Iterable[int]) -> dict[int, list[str]]:
        """The rankers of the batch's lists with these numbers, by the position of their request."""
        by_position: dict[int, list[str]] = {}
        first_lists, rankers, second = self.batch.first_lists, self.batch.rankers, self.first + 1
        for index in lists:
            position = bisect_right(first_lists, index) - second
            by_position.setdefault(position, []).append(rankers[index])
        return by_position
