"""Which requests the judge sees, and which of their items. Time is passed in."""

from collections import OrderedDict
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from ulara.schemas.codec import as_list, packed
from ulara.schemas.context import query_key
from ulara.schemas.hits import texts_of
from ulara.schemas.messages import Message

_HOUR = 3600
_REMEMBERED_QUERIES = 10_000
_DEPTH, _MOST_ITEMS = 10, 50
_LONGEST_TEXT = 2000
"""Rerankers read about 500 tokens, and services charge for more."""


class Case(NamedTuple):
    """A request to judge. It shares nothing with the caller's lists."""

    request: Message
    texts: dict[str, str]


class Sampler:
    """Takes distinct queries as they come, while the budget lasts.

    The budget is a token bucket that holds a `burst` of queries, so a new stream learns at once.
    """

    def __init__(self, per_hour: int, burst: int) -> None:
        self._per_hour, self._burst = per_hour, burst
        self._tokens, self._now = float(burst), 0.0
        self._taken: OrderedDict[tuple[str, int], float] = OrderedDict()

    def has_budget(self, now: float) -> bool:
        """Whether another query may be judged by now."""
        if now > self._now:
            earned = (now - self._now) * self._per_hour / _HOUR
            self._tokens, self._now = min(self._burst, self._tokens + earned), now
        return self._tokens >= 1

    def is_new(self, request: Message) -> bool:
        """A query counts as new again after an hour, so that a ranker's quality stays measured."""
        taken = self._taken.get(_key(request))
        return taken is None or self._now >= taken + _HOUR

    def take(self, request: Message) -> None:
        """Spend the budget for this request."""
        self._tokens -= 1
        self._taken[key := _key(request)] = self._now
        self._taken.move_to_end(key)
        if len(self._taken) > _REMEMBERED_QUERIES:
            self._taken.popitem(last=False)

    def give_back(self, request: Message) -> None:
        """Undo `take`, for a request that the service would not look at."""
        self._tokens = min(self._burst, self._tokens + 1)
        self._taken.pop(_key(request), None)


def _key(request: Message) -> tuple[str, int]:
    return request.stream, query_key(request.query, request.context)


def case_of(request: Message) -> Case | None:
    """Each ranker's top items with their texts, or None if fewer than two of them have a text.

    The rankers take turns, so one that has no weight is measured as well as the others.
    """
    if not (texts := texts_of(request.rankings)):
        return None
    tops = [(as_list(ranking.items) or [])[:_DEPTH] for ranking in request.rankings]
    in_turn = (str(item) for item in chain.from_iterable(zip_longest(*tops)) if item is not None)
    chosen = list(islice(dict.fromkeys(filter(texts.__contains__, in_turn)), _MOST_ITEMS))
    if len(chosen) < 2:
        return None
    rankings = list(map(packed, request.rankings))
    own = Message(request.request_id, rankings, request.stream, query=request.query)
    own.context, own.visitor = request.context, request.visitor
    return Case(own, {item: texts[item][:_LONGEST_TEXT] for item in chosen})
