"""A few recent requests, kept so that an alert can show what a ranker returned."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from ulara.fusion.batch import Requests

MOST_EXAMPLES = 3
_ITEMS, _LONGEST_TEXT = 5, 200
_MOST_PEERS = 8


class Example(Struct, array_like=True):
    """The first ids of each list of one request."""

    number: int
    """Its number among the requests that count."""
    key: int
    query: str | None
    lists: dict[str, list[str] | None]
    """By ranker. A failed ranker has None."""
    before: dict[str, list[str]]
    """By ranker, what it used to return for the query, where that is remembered."""


def example_of(
    request: Requests, number: int, key: int, query: str | None, before: Mapping[str, list[str]]
) -> Example:
    """Take the example from a single request."""
    item, lists = request.buffers.item, {}
    spans = request.lists[["start", "end", "failed"]].tolist()
    for ranker, (start, end, failed) in zip(request.rankers, spans, strict=True):
        ids = request.ids(item[start : min(end, start + _ITEMS)])
        lists[ranker] = None if failed else [each[:_LONGEST_TEXT] for each in ids]
    return Example(number, key, query and query[:_LONGEST_TEXT], lists, dict(before))


def remove_queries(evidence: Mapping[str, Any]) -> None:
    """Take the queries' texts out of the evidence of a condition or an alert."""
    for example in evidence.get("examples", ()):
        example["query"] = None


def as_evidence(examples: Sequence[Example], ranker: str) -> list[dict[str, Any]]:
    """The examples as one ranker's alerts and health show them, newest first."""
    return [
        {
            "query": each.query,
            "returned": each.lists.get(ranker),
            "before": each.before.get(ranker),
            "peers": dict([p for p in each.lists.items() if p[0] != ranker][:_MOST_PEERS]),
        }
        for each in reversed(examples)
    ]
