"""A visit, as it is stored. Queries, contexts, visitors and items are all hashes here."""

from collections.abc import Mapping

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from ulara.schemas.context import query_key
from ulara.schemas.hiding import tags_of
from ulara.schemas.visitors import visitor_of

USUAL_PAGE = 10
"""A page is taken to have this many items where nothing says how many it had."""
LONGEST_PAGE = 30
"""Items below this place are looked at too seldom to be worth remembering."""


def keyed(stream: str, text: str) -> int:
    """Return a hash of the text that says nothing about the same text in another stream."""
    return xxh3_64_intdigest(f"{stream}\0{text}".encode(errors="surrogatepass"))


def key_of(stream: str, query: int) -> int:
    """Return the key under which a stream remembers a `query_key`. It is 0 for no query."""
    return query and xxh3_64_intdigest(stream.encode(), query)


class Search(Struct, frozen=True, array_like=True, gc=False):
    """What was asked, by whom, and for which page. Each number is 0 where that is unknown."""

    query: int = 0
    tags: tuple[int, ...] = ()
    visitor: int = 0
    top: int = 0
    offset: int = 0
    is_known: bool = True
    """Whether this comes from the request itself, and not from what its feedback says of it."""

    @classmethod
    def of(
        cls,
        stream: str,
        query: str | None,
        context: Mapping[str, str] | None,
        visitor: str | None,
        top: int | None,
        offset: int | None,
    ) -> "Search":
        """Take these fields of a message."""
        key, tags = key_of(stream, query_key(query, context)), tags_of(query, context)
        return cls(key, tags, visitor_of(stream, visitor), top or 0, offset or 0)


class Visit(Struct, frozen=True, array_like=True, gc=False):
    """All that is known so far of one search's visitor, or else a person's judgments of it."""

    stream: str
    request: int
    time: float
    search: Search
    visitor: int = 0
    """The request or its feedback named this visitor."""
    page: list[int] = []
    """These items were shown, from the first page on. It is empty if that is unknown."""
    places: dict[int, int] = {}
    values: dict[int, float] = {}
    """By item, the values of the visitor's different actions on it, added up."""
    actions: frozenset[int] = frozenset()
    """Each action is hashed with its item, so that one that comes again is known."""
    grades: dict[int, float] = {}
    counted: dict[int, float] = {}
    """Earlier accounts of the visit have counted these values."""
    counted_places: int = 0
    """They have counted so many places of the page as seen."""

    @property
    def new_values(self) -> dict[int, float]:
        """The values that have risen since the earlier accounts."""
        return {item: own for item, own in self.values.items() if own > self.counted.get(item, 0)}
