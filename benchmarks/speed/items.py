"""Callers' own items, URL identity, and `fuse(learn=True)`, each against the loop for it."""

import gzip
import json
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, repeat
from math import inf
from operator import itemgetter
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgpack

from benchmarks.speed import peers, workloads
from benchmarks.speed.core import Core
from benchmarks.speed.timing import Row, cpu_seconds
from benchmarks.speed.workloads import Shape
from ulara import Aggregator
from ulara.ingest import urls
from ulara.schemas.codec import encode

_ROUNDS = 7
_PACED_SECONDS = 0.01
_second = itemgetter(1)


@dataclass
class Hit:
    id: str
    score: float
    title: str


def objects_loop(lists: dict[str, list[Hit]], top: int | None) -> list[tuple[Hit, float]]:
    scores, by_id = {}, {}
    for hits in lists.values():
        for rank, hit in enumerate(hits, 61):
            key = hit.id
            scores[key] = scores.get(key, 0.0) + 1 / rank
            by_id.setdefault(key, hit)
    best = sorted(scores.items(), key=_second, reverse=True)[:top]
    return [(by_id[key], score) for key, score in best]


def urls_loop(lists: dict[str, list[str]], top: int | None) -> list[tuple[str, float]]:
    scores, spellings = {}, {}
    for items in lists.values():
        for rank, url in enumerate(items, 61):
            _, host, path, query, _ = urlsplit(url)
            if query:
                query = urlencode([p for p in parse_qsl(query) if not p[0].startswith("utm_")])
            key = host.lower().removeprefix("www."), path.rstrip("/"), query
            scores[key] = scores.get(key, 0.0) + 1 / rank
            spellings.setdefault(key, url)
    best = sorted(scores.items(), key=_second, reverse=True)[:top]
    return [(spellings[key], score) for key, score in best]


def timed(
    fresh: Callable[[], list], *rivals: Callable[[object], object], rounds: int = _ROUNDS
) -> list[float]:
    """Each rival's µs for a request. The requests are made anew, as a ranker's results are."""
    best = [inf] * len(rivals)
    for _ in range(rounds):
        for index, rival in enumerate(rivals):
            requests = fresh()
            (seconds,) = cpu_seconds(partial(deque, map(rival, requests), 0), rounds=1)
            best[index] = min(best[index], seconds * 1e6 / len(requests))
    return best


def scored_lists(shape: Shape, entries: int) -> bytes:
    """Encoded requests, each `{ranker: [(id, score), …]}`."""
    return msgpack.packb(
        [
            {r.ranker: list(zip(r.items, r.scores, strict=True)) for r in message.rankings}
            for message in workloads.requests(shape, entries)
        ]
    )


def as_items(stored: bytes, make: Callable[[str, float], object]) -> list[dict[str, list]]:
    return [
        {ranker: [make(*pair) for pair in pairs] for ranker, pairs in request.items()}
        for request in msgpack.unpackb(stored)
    ]


def _as_dict(item: str, score: float) -> dict:
    return {"id": item, "score": score, "title": "Tea"}


def _hit_row(shape: Shape, form: str, top: int | None, target: float) -> Row:
    make, loop = {
        "dicts": (_as_dict, lambda lists, top: peers.dicts_loop(lists.values(), top)),
        "objects": (lambda item, score: Hit(item, score, "Tea"), objects_loop),
    }[form]
    stored, aggregator = scored_lists(shape, 12_000), Aggregator(top=top)
    for lists in as_items(stored, make)[:50]:
        if len(aggregator.fuse(lists, learn=True).hits) != len(loop(lists, top)):
            raise AssertionError(f"hits on {shape}: the output is incomplete")
    costs = timed(lambda: as_items(stored, make), aggregator.fuse, lambda each: loop(each, top))
    return Row(f"Aggregator.fuse, {form}", str(shape), *costs, "µs", target)


def _wire_row(shape: Shape, top: int | None) -> Row:
    """The peer is the same loop between two calls of MessagePack's library."""
    records = list(map(encode, workloads.requests(shape, 12_000)))
    ours = Core(records, learn=False, top=top)
    for record, fused in zip(records, chain.from_iterable(ours.outputs()), strict=True):
        expected = msgpack.unpackb(peers.plain_loop(record, top))["hits"]
        if len({hit["id"] for hit in msgpack.unpackb(fused)["hits"]}) != len(expected):
            raise AssertionError(f"the core on {shape}: the output is incomplete")
    seconds = cpu_seconds(ours, lambda: deque(map(peers.plain_loop, records, repeat(top)), 0))
    costs = (each * 1e6 / len(records) for each in seconds)
    return Row("Core, fusing, maps", str(shape), *costs, "µs", 2)


def hit_rows(top: int | None) -> Iterator[Row]:
    for shape, target in ((Shape(3, 20), 1), (Shape(8, 100), 2)):
        for form in ("dicts", "objects"):
            yield _hit_row(shape, form, top, target)
        yield _wire_row(shape._replace(texts=True), top)


def url_rows(log: Path, top: int | None) -> Iterator[Row]:
    with gzip.open(log) as lines:
        requests = [
            {each["ranker"]: each.get("items") or [] for each in json.loads(line)["rankings"]}
            for line in lines
        ]
    stored, aggregator = msgpack.packb(requests), Aggregator(identity="url", top=top)

    def unseen(lists: dict[str, list[str]]) -> None:
        urls.known_keys.clear()
        aggregator.fuse(lists)

    def peer(lists: dict[str, list[str]]) -> None:
        urls_loop(lists, top)

    for case, ours in (("no URL seen before", unseen), ("repeated queries", aggregator.fuse)):
        costs = timed(lambda: msgpack.unpackb(stored), ours, peer)
        yield Row("Aggregator.fuse, identity = url", f"{log.parent.name}, {case}", *costs, "µs", 2)


def _learning_rows(
    shape: Shape, queries: int | None, top: int | None, target: float
) -> Iterator[Row]:
    # A round is long enough to hold the work that comes once in 1,024 requests.
    entries = 1024 * shape.rankers * shape.depth
    messages = workloads.requests(shape, entries)
    messages = [messages[n % (queries or len(messages))] for n in range(len(messages))]
    stored = msgpack.packb([{r.ranker: r.items for r in m.rankings} for m in messages])
    aggregator, made = Aggregator(top=top), count()
    loop = peers.dicts_loop if shape.texts else peers.dict_rrf

    def fresh() -> list[tuple[dict, str]]:
        return [
            (lists, f"{messages[n].query or 'q'} {n % queries if queries else next(made)}")
            for n, lists in enumerate(msgpack.unpackb(stored))
        ]

    def ours(request: tuple[dict, str]) -> None:
        aggregator.fuse(request[0], learn=True, query=request[1])

    def peer(request: tuple[dict, str]) -> None:
        loop(request[0].values(), top)

    # An older stream is learned from in longer batches.
    for age in (2000, 20_000):
        while aggregator.counts().get("requests", 0) < age:
            for request in fresh():
                ours(request)
        case = f"{shape}, {'repeated' if queries else 'distinct'} queries, after {age:,}"
        yield Row("Aggregator.fuse, learning", case, *timed(fresh, ours, peer), "µs", target)
    if not queries:
        idle, *costs = timed(lambda: fresh()[:128], *map(_paced, (bool, ours, peer)), rounds=2)
        case = f"{shape}, 100 searches a second"
        yield Row("Aggregator.fuse, learning", case, *(each - idle for each in costs), "µs", None)


def _paced(rival: Callable[[object], object]) -> Callable[[object], None]:
    """After a pause the processor's caches are cold, as they are in a service."""

    def call(request: object) -> None:
        rival(request)
        time.sleep(_PACED_SECONDS)

    return call


def learning_rows(top: int | None) -> Iterator[Row]:
    for shape, target in ((Shape(2, 25, scores=False), 0.6), (Shape(5, 100, scores=False), 2)):
        for queries in (None, 20):
            yield from _learning_rows(shape, queries, top, target)


def text_rows(top: int | None) -> Iterator[Row]:
    for shape, target in ((Shape(2, 20, texts=True), 0.5), (Shape(5, 100, texts=True), 1.5)):
        yield from _learning_rows(shape, None, top, target)
