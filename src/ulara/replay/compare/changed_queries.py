"""The queries on which two methods differ most, with what each puts on top."""

import heapq
from collections.abc import Sequence

from ulara.replay.compare.report import ChangedQuery, ShownItem
from ulara.schemas.hits import texts_of
from ulara.schemas.messages import Message

MOST_SHOWN = 10
"""How many queries are listed at each end."""
_LONGEST_TEXT = 120


def excerpts(message: Message) -> dict[str, str]:
    """Return the start of the text of each of a request's items that has one."""
    return {
        item: text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
        for item, text in texts_of(message.rankings).items()
    }


class MostChanged:
    """Keeps the requests whose first results differ most, for a stream that has no judgments."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, ChangedQuery]] = {}
        self._bar = 1.0

    def offer(
        self, message: Message, overlap: float, before: Sequence[str], after: Sequence[str]
    ) -> None:
        """Consider a request. A query that repeats is listed once."""
        if overlap >= self._bar or (name := message.query or message.request_id) in self._kept:
            return
        texts = excerpts(message)
        tops = ([ShownItem(item, 0, texts.get(item)) for item in each] for each in (before, after))
        self._kept[name] = overlap, ChangedQuery(message.request_id, message.query, None, *tops)
        if len(self._kept) > MOST_SHOWN:
            del self._kept[max(self._kept, key=lambda each: self._kept[each][0])]
            self._bar = max(each for each, _ in self._kept.values())

    @property
    def queries(self) -> list[ChangedQuery]:
        """The most changed first."""
        return [query for _, query in sorted(self._kept.values(), key=lambda pair: pair[0])]


def extremes(gains: dict[str, float], sign: int) -> list[str]:
    """Return the topics that gained most, or with a sign of -1 those that lost most."""
    moved = (topic for topic, gain in gains.items() if sign * gain > 1e-12)
    return heapq.nlargest(MOST_SHOWN, moved, key=lambda topic: sign * gains[topic])
