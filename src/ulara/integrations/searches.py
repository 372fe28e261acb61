"""Finding the search that some documents came from, so that their labels reach it."""

from array import array
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import DEFAULT_STREAM, Ranking

SCORE, REQUEST_ID, STREAM = "ulara_score", "ulara_request_id", "ulara_stream"
_REMEMBERED_SEARCHES = 10_000
_REMEMBERED_ITEMS, _COMPARED_ITEMS = 50, 10


class Origin(NamedTuple):
    """The search that returned a document."""

    request_id: str
    stream: str

    def as_metadata(self) -> dict[str, str]:
        """Return the entries that name this search. There are none if it has no id."""
        return {REQUEST_ID: self.request_id, STREAM: self.stream} if self.request_id else {}


def origin_in(metadata: Mapping[str, Any]) -> Origin | None:
    """Return the search that a document's metadata names, if any."""
    request_id = metadata.get(REQUEST_ID)
    return Origin(request_id, metadata.get(STREAM, DEFAULT_STREAM)) if request_id else None


class Metadata(dict[Any, Any]):
    """A copy of a document's metadata with our entries added, which comparing leaves aside.

    Frameworks remove duplicates by equality, and a document stays the same whichever search
    found it.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and _own_entries(self) == _own_entries(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = None


def _own_entries(metadata: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in metadata.items() if key not in (SCORE, REQUEST_ID, STREAM)}


class _Search(NamedTuple):
    """Only hashes are kept, so there is no text here to forget."""

    query: int
    likeness: int
    """Searches are alike if they had the same stream and context, and their lists began alike."""
    items: "array[int]"
    origin: Origin


class RecentSearches:
    """This process's last searches, for labels on ids or on documents that name no search."""

    def __init__(self) -> None:
        self._searches: deque[_Search] = deque(maxlen=_REMEMBERED_SEARCHES)

    def add(
        self,
        query: str | None,
        context: dict[str, str],
        rankings: list[Ranking],
        ids: list[Any],
        origin: Origin,
    ) -> None:
        """Remember a search, given the retrievers' lists and the ids that it returned."""
        heads = [tuple((each.items or [])[:_COMPARED_ITEMS]) for each in rankings]
        likeness = hash((origin.stream, frozenset(context.items()), *heads))
        items = array("q", [*map(hash, map(str, ids[:_REMEMBERED_ITEMS]))])
        self._searches.append(_Search(hash(query), likeness, items, origin))

    def stream_of(self, request_id: str) -> str | None:
        """Return the stream of a search, if it is remembered."""
        origins = (search.origin for search in reversed(self._searches.copy()))
        return next((each.stream for each in origins if each.request_id == request_id), None)

    def find(self, query: str, ids: Collection[Any]) -> Origin | None:
        """Return the search of this query that returned the most of these ids.

        Of searches that are alike, the last is taken. If unlike ones fit as well, it raises
        `InvalidMessageError`, because they may be different users'.
        """
        key, wanted = hash(query), set(map(hash, map(str, ids)))
        searches = [search for search in self._searches.copy() if search.query == key]
        if not searches:
            return None
        overlaps = [len(wanted.intersection(search.items)) for search in searches]
        most = max(overlaps)
        best = [search for search, count in zip(searches, overlaps, strict=True) if count == most]
        if len({search.likeness for search in best}) > 1:
            raise InvalidMessageError(
                "different searches had this query: pass the documents as they were returned, or "
                "the search's `request_id`"
            )
        return best[-1].origin
