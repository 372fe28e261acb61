"""A change of taste, a bot, and a million queries that come once."""

import resource
from statistics import median

from benchmarks.clicks import visitors
from benchmarks.clicks.site import Site
from benchmarks.clicks.visitors import PAGE
from ulara import Aggregator
from ulara.engine.local import LocalEngine
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

_LIVES, _SETTLING, _LONGEST = 10, 1000, 1000
_ITEMS = [f"d{number}" for number in range(20)]
_LIKED, _LIKED_LATER = ("d3", "d5", "d8"), ("d4", "d9", "d11")


def _site(liked):
    return Site([{"bm25": _ITEMS, "dense": _ITEMS}], [dict.fromkeys(liked, 1)], {})


def _visit(aggregator, site, rng, visitor=None):
    fused = aggregator.fuse(site.lists[0], query="tea", visitor=visitor, learn=True)
    clicks = fused.items[-1:] if visitor else site.clicks(visitors.search, 0, fused.items, rng)
    aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks)
    return fused.items


def measure_reversal(run):
    """After a thousand visits, three other items are liked in place of the first three."""
    needed = []
    for number in range(_LIVES):
        rng, aggregator = run.rng("reversal", number), Aggregator(top=PAGE)
        for _ in range(_SETTLING):
            page = _visit(aggregator, _site(_LIKED), rng)
        assert set(page[:3]) == set(_LIKED)
        pages = [_visit(aggregator, _site(_LIKED_LATER), rng) for _ in range(_LONGEST)]
        needed.append(1 + max(at for at, each in enumerate(pages) if {*each[:3]} & {*_LIKED}))
    run.figure("visits until no old favourite is in the top three: median", median(needed), ".0f")
    run.figure("  most", max(needed), ".0f", most=600)


def measure_bot(run):
    """One visit in 20 clicks the page's last item, under one name, beside the same honest ones."""
    moved = 0
    for number in range(_LIVES):
        pages = []
        for has_bot in (False, True):
            rng, aggregator, site = run.rng("bot", number), Aggregator(top=PAGE), _site(_LIKED)
            pages.append([])
            for visit in range(_SETTLING):
                pages[-1].append(_visit(aggregator, site, rng))
                if has_bot and visit % 19 == 18:
                    _visit(aggregator, site, rng, visitor="bot")
        moved += sum(one != other for one, other in zip(*pages, strict=True))
    run.figure("pages that a bot changed", moved / _LIVES / _SETTLING, ".2%", most=0)


def measure_growth(run, queries=1_000_000):
    """Each query has one visit with a click. A frequent one comes once in a thousand visits."""
    engine, page, sizes = LocalEngine(Settings()), _ITEMS[:PAGE], []
    for first in range(0, queries, 1000):
        texts = ["tea", *map(str, range(first + 1, first + 1000))]
        messages = [
            Message(
                f"r{first + at}", query=text, shown=page, clicks=[page[4 if at == 0 else at % 3]]
            )
            for at, text in enumerate(texts)
        ]
        times = [0.0] * len(messages)
        engine.learn(engine.partition.intake.admit(messages, times), times)
        if first + 1000 in (queries // 4, queries):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            sizes.append((len(engine.save()) / 2**20, peak))
    for name, before, after in zip(("state", "peak memory"), *sizes, strict=True):
        run.figure(f"{name} in MB after {queries // 4:,} distinct queries", before, ".1f")
        run.figure(f"  after {queries:,}", after, ".1f", most=1.25 * before)
    run.figure(
        "queries with preferences",
        sum(map(len, engine.planner.preferences["default"])),
        "d",
        least=1,
    )
