"""What each option adds to `fuse(learn=True)`, against the same call without it."""

import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import msgpack

from benchmarks.speed import workloads
from benchmarks.speed.items import timed
from benchmarks.speed.timing import Row
from benchmarks.speed.workloads import Shape
from ulara import Aggregator, Ranking, Rewrites

_SHAPE, _REQUESTS, _QUERIES, _STREAMS = Shape(3, 20, texts=True), 1024, 50, 10
_FIRST = "ranker-0"

Arguments = Callable[[dict, int], dict]
"""Gives the arguments that an option changes, from a request's lists and its number."""
_OPTIONS: dict[str, Arguments] = {
    "context": lambda _, n: {"context": {"locale": ("de", "en", "fr")[n % 3], "user": n % 500}},
    "versions": lambda lists, _: {"versions": dict.fromkeys(lists, "v2")},
    "visitor": lambda _, n: {"visitor": n % 500},
    "weights": lambda *_: {"weights": {_FIRST: 2.0}},
    "collapse": lambda *_: {"collapse": "id"},
    "min_score": lambda lists, _: {
        "lists": lists | {_FIRST: Ranking(_FIRST, lists[_FIRST], min_score=0.0)}
    },
    "Rewrites": lambda lists, _: {
        "lists": lists | {_FIRST: Rewrites([lists[_FIRST], lists[_FIRST][::2]])}
    },
    f"{_STREAMS} streams in turn": lambda _, n: {"stream": f"s{n % _STREAMS}"},
}


class _Calls:
    """Makes each round's arguments afresh, with queries that never repeat."""

    def __init__(self) -> None:
        messages = workloads.requests(_SHAPE, _REQUESTS * _SHAPE.rankers * _SHAPE.depth)
        self._stored = msgpack.packb([{r.ranker: r.items for r in m.rankings} for m in messages])
        self._queries, self._numbers = [message.query for message in messages], count()

    def fresh(self, option: Arguments) -> list[dict]:
        requests = zip(msgpack.unpackb(self._stored), self._queries, self._numbers, strict=False)
        return [
            {"lists": lists, "query": f"{query} {number}"} | option(lists, number)
            for lists, query, number in requests
        ]

    def repeated(self) -> list[dict]:
        requests = zip(msgpack.unpackb(self._stored), self._queries[:_QUERIES], strict=False)
        calls = [{"lists": lists, "query": query} for lists, query in requests]
        return calls * (_REQUESTS // _QUERIES)


def _row(case: str, ours: Aggregator, fresh: Callable, plain: Callable, streams: int = 1) -> Row:
    """Both sides first learn from about 2,000 requests in each stream."""
    costs, sides = [], ((ours, fresh, 2 * streams), (Aggregator(top=10), plain, 2))
    for aggregator, calls, rounds in sides:
        timed(calls, lambda call, own=aggregator: own.fuse(**call, learn=True), rounds=rounds)
    for _ in range(5):
        costs += [
            [
                timed(calls, lambda call, own=own: own.fuse(**call, learn=True), rounds=1)[0]
                for own, calls, _ in sides
            ]
        ]
    return Row(
        f"fuse(learn=True) on {_SHAPE}", case, *map(min, zip(*costs, strict=True)), "µs", None
    )


def _with_preferences(calls: list[dict]) -> Aggregator:
    """Every query's visitors click its fifth result, until that has moved up."""
    aggregator = Aggregator(top=10)
    pages = {call["query"]: aggregator.fuse(**call).items for call in calls}
    for visitor, call in enumerate(calls):
        fused = aggregator.fuse(**call, learn=True, visitor=visitor)
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=[pages[call["query"]][4]])
    if not aggregator.plan("default").preferences:
        raise AssertionError("no preferences are in force")
    return aggregator


def option_rows() -> Iterator[Row]:
    calls = _Calls()

    def plain() -> list[dict]:
        return calls.fresh(lambda *_: {})

    for case, option in _OPTIONS.items():
        streams = _STREAMS if "streams" in case else 1
        yield _row(case, Aggregator(top=10), lambda own=option: calls.fresh(own), plain, streams)
    with (
        tempfile.TemporaryDirectory() as folder,
        Aggregator(top=10, state=Path(folder, "state")) as saving,
    ):
        yield _row("a state file", saving, plain, plain)
    yield _row("preferences", _with_preferences(calls.repeated()), calls.repeated, calls.repeated)
