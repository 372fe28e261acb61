"""Hashes that stand for a query or a segment where its text may not be kept.

A hidden text has the same keys and tags as the text itself. So it is learned from, ranked and
forgotten in the same way.
"""

import re
from collections.abc import Mapping

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from ulara.schemas.context import HIDDEN_QUERY, query_key
from ulara.schemas.messages import Message

_HIDDEN_SEGMENT = re.compile("[^=]+=#([0-9a-f]{16})")
_COMPARED_CHARACTERS = 100
"""Stores cut a long query short, so only its start is compared."""


def tags_of(query: str | None, context: Mapping[str, str] | None) -> tuple[int, ...]:
    """Return a hash of the query and of each value of the context, by which to forget them.

    >>> tags_of("Green  tea", {"user": "7"}) == tags_of("green tea", {"user": "7"})
    True
    """
    tags = tuple(map(segment_tag, map("=".join, context.items()))) if context else ()
    return (_query_tag(query), *tags) if query else tags


def _query_tag(query: str) -> int:
    if hidden := HIDDEN_QUERY.fullmatch(query):
        return int(hidden["tag"], 16)
    return _hash("=" + " ".join(query[:_COMPARED_CHARACTERS].casefold().split()))


def segment_tag(segment: str) -> int:
    """Return the hash of one field of a context with its value, as in `user=7`."""
    hidden = "=#" in segment and _HIDDEN_SEGMENT.fullmatch(segment)
    return int(hidden[1], 16) if hidden else _hash(segment)


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def hidden_segment(segment: str) -> str:
    """Return a name for the segment that holds a hash in place of its value.

    >>> segment_tag(hidden_segment("user=7")) == segment_tag("user=7")
    True
    """
    return f"{segment.partition('=')[0]}=#{segment_tag(segment):016x}"


def hidden_texts(message: Message) -> Message:
    """Return a checked message with hashes in place of its query and its context's values."""
    query, context = message.query, message.context
    if query:
        query = f"#ulara:{query_key(query, context):016x}{_query_tag(query):016x}"
    if context:
        context = dict(
            hidden_segment(each).split("=", 1) for each in map("=".join, context.items())
        )
    return replace(message, query=query, context=context)
