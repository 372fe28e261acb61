"""A few odd requests, kept so that an alert can show what a ranker returned."""

from itertools import chain, islice
from typing import Any

from msgspec import Struct

from ulara.fusion.batch import Requests
from ulara.monitor.rows import MOST_PEERS

MOST_SHOWN = 3
_ITEMS, _LONGEST_TEXT = 5, 200


class AlertExample(Struct, array_like=True):
    """The first ids of each list of one request."""

    time: float
    """This is the time of its row."""
    request_id: str
    query: str | None
    context: dict[str, str] | None
    lists: dict[str, list[str] | None]
    """By ranker. A failed ranker has None."""
    before: dict[str, list[str]]
    """By ranker, what it used to return for the query, if that is remembered and was different."""
    visitor: str | None = None
    """The pseudonym is kept only so that the visitor's queries can be forgotten."""

    def shown_for(self, ranker: str) -> dict[str, Any]:
        """Return the example as one ranker's alerts and health show it."""
        peers = [each for each in self.lists.items() if each[0] != ranker]
        return {
            "time": self.time,
            "request_id": self.request_id,
            "query": self.query,
            "context": self.context,
            **({"visitor": self.visitor} if self.visitor else {}),
            "returned": self.lists.get(ranker),
            "before": self.before.get(ranker),
            "peers": dict(peers[: MOST_PEERS // 2]),
        }


def shortened(text: str) -> str:
    """Return a text that is short enough to keep, with a mark where it was cut."""
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def first_ids(request: Requests) -> dict[str, list[str] | None]:
    """Return what `AlertExample.lists` holds of a single request."""
    spans = request.lists[["start", "end", "failed"]].tolist()
    heads = [range(start, min(end, start + _ITEMS)) for start, end, _ in spans]
    ids = map(shortened, request.ids(request.buffers.item[list(chain.from_iterable(heads))]))
    return {
        ranker: None if failed else list(islice(ids, len(head)))
        for ranker, head, (_, _, failed) in zip(request.rankers, heads, spans, strict=True)
    }
