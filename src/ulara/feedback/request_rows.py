"""What is kept of a request so that feedback can find its lists: a row, or part of a run."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, count
from operator import itemgetter
from typing import Any, NamedTuple, Self

from msgspec import Raw, Struct
from msgspec.structs import replace

from ulara.ingest.intake import RequestGroup
from ulara.preferences.visits import Search
from ulara.state.erasure import Unwanted

LONGEST_QUERY = 200

Name = tuple[str, str]
"""A stream and a request's id."""


class Row(NamedTuple):
    """One request, with its position among the admitted messages and its lists encoded."""

    position: int
    stream: str
    request_id: str
    query: str | None
    lists: bytearray
    context: Mapping[str, str] | None = None
    time: float = 0.0
    """When it came. The buffer fills this in."""
    search: Search | None = None

    @property
    def asked(self) -> Search:
        """The search. A row that an earlier release stored has only its query."""
        return self.search or Search.of(self.stream, self.query, self.context, None, None, None)

    def erased(self, is_unwanted: Unwanted) -> "Row":
        """Return the row without what is unwanted. It is the same object if all stays.

        A forgotten request loses its hashes too, or a late click would bring its query back.
        """
        search = self.asked
        if search.tags and is_unwanted.is_forgotten(
            self.stream, search.tags, self.time, search.visitor
        ):
            return self._replace(query=None, context=None, search=replace(search, query=0, tags=()))
        if is_unwanted(self.stream, self.query, self.context, self.time):
            return self._replace(query=None, context=None, search=search)
        return self


position_of = itemgetter(0)


class Run(Struct, eq=False):
    """Consecutive requests in columns. Most are never asked for, and so never become rows."""

    streams: list[str]
    ids: list[str]
    queries: list[str | None]
    contexts: list[Mapping[str, str] | None]
    searches: list[Any]
    """Hashing is put off, so most of these are still the arguments of `Search.of`."""
    times: list[float]
    bounds: list[int]
    """Each request's lists lie between two of these offsets. `text` begins at the first one."""
    text: bytearray
    """The lists are copied, since a message may hold a caller's own, or pin a larger record."""
    number: int = 0
    """How many requests the buffer had taken before this run's first."""

    @classmethod
    def of_groups(cls, groups: Sequence[RequestGroup], times: Sequence[float]) -> Self:
        """Take a batch's requests as they came, whatever their streams. `times` is by position."""
        _, requests, messages, positions = groups[0]
        numbers: Sequence[int] = range(requests.first, requests.end)
        if len(groups) > 1:
            placed = (zip(g.positions, count(g.requests.first), g.messages) for g in groups)
            positions, numbers, messages = zip(*sorted(chain.from_iterable(placed)), strict=True)
        text, bounds = requests.batch.plain(numbers)
        own = [times[at] for at in positions] if times else []
        streams = [each.stream for each in messages]
        ids = [each.request_id for each in messages]
        queries = [each.query for each in messages]
        contexts = [each.context for each in messages]
        searches: list[Any] = [
            (each.stream, each.query, each.context, each.visitor, each.top, each.offset)
            for each in messages
        ]
        for at, query in enumerate(queries):
            if query and len(query) > LONGEST_QUERY:
                queries[at], searches[at] = query[:LONGEST_QUERY], Search.of(*searches[at])
        return cls(streams, ids, queries, contexts, searches, own, bounds, text)

    @classmethod
    def of_rows(cls, rows: Sequence[Row], times: Sequence[float]) -> Self:
        """Take one row or more. `times` is by position."""
        columns = map(list, zip(*rows, strict=True))
        positions, streams, ids, queries, lists, contexts, _, searches = columns
        own, bounds = [times[at] for at in positions], [0, *accumulate(map(len, lists))]
        return cls(streams, ids, queries, contexts, searches, own, bounds, bytearray().join(lists))

    def row(self, at: int, position: int = 0) -> Row:
        """Return one of the requests."""
        bounds = self.bounds
        lists = self.text[bounds[at] - bounds[0] : bounds[at + 1] - bounds[0]]
        query, context, search = self.queries[at], self.contexts[at], self.searches[at]
        if type(search) is tuple:
            search = self.searches[at] = Search.of(*search)
        time = self.times[at] if self.times else 0.0
        return Row(position, self.streams[at], self.ids[at], query, lists, context, time, search)

    def erase(self, is_unwanted: Unwanted) -> int:
        """Do as `Row.erased` for each request, and return how many changed."""
        erased = 0
        for at in range(len(self.ids)):
            if (bare := (row := self.row(at)).erased(is_unwanted)) is not row:
                self.queries[at] = self.contexts[at] = None
                self.searches[at], erased = bare.search, erased + 1
        return erased

    def drop(self, oldest: int) -> None:
        """Forget so many of the oldest requests."""
        del self.text[: self.bounds[oldest] - self.bounds[0]]
        for column in (
            self.streams,
            self.ids,
            self.queries,
            self.contexts,
            self.searches,
            self.times,
            self.bounds,
        ):
            del column[:oldest]
        self.number += oldest


def rows_in_order(groups: Sequence[RequestGroup]) -> list[Row]:
    """Return admitted requests as they came, whatever their streams."""
    positions = sorted(position for group in groups for position in group.positions)
    return list(map(Run.of_groups(groups, ()).row, count(), positions)) if groups else []


def rankings_of(row: Row) -> Raw:
    """Return the lists, as a batch read them the first time."""
    return Raw(row.lists)
