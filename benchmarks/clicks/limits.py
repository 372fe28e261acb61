"""A change of taste, a bot, and a million queries that come once."""

import resource
from statistics import median

import numpy as np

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
_PUSHED, _HONEST_PER_BOT = "d9", 19


def _site(liked):
    return Site([{"bm25": _ITEMS, "dense": _ITEMS}], [dict.fromkeys(liked, 1)], {})


def _visit(aggregator, site, rng):
    fused = aggregator.fuse(site.lists[0], query="tea", learn=True)
    clicks = site.clicks(visitors.search, 0, fused.items, rng)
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


def _pages_beside_bot(rng, bot_visits):
    aggregator, site, pages = Aggregator(top=PAGE), _site(_LIKED), []
    for visit in range(1, _SETTLING + 1):
        pages.append(_visit(aggregator, site, rng))
        if not visit % _HONEST_PER_BOT and visit <= bot_visits * _HONEST_PER_BOT:
            fused = aggregator.fuse(site.lists[0], query="tea", visitor="bot", learn=True)
            actions = {_PUSHED: ["click", "purchase"]}
            aggregator.feedback(fused.request_id, shown=[*fused.items, _PUSHED], actions=actions)
    return pages


def measure_bot(run):
    """One visit in 20 clicks and buys an irrelevant item, under one name.

    Its first visit is like anyone's, and any one visit changes when later ones are acted on.
    """
    moved, places = 0, []
    for number in range(_LIVES):
        none, once, always = (
            _pages_beside_bot(run.rng("bot", number), visits) for visits in (0, 1, _SETTLING)
        )
        moved += sum(one != other for one, other in zip(once, always, strict=True))
        places.append([[*page, _PUSHED].index(_PUSHED) + 1 for page in none + always])
    run.figure("pages that a bot's later visits changed", moved / _LIVES / _SETTLING, ".2%", most=0)
    without, beside = np.reshape(places, (_LIVES, 2, -1)).mean((0, 2))
    run.figure("  its item's mean place, with 11 for off the page", beside, ".1f")
    run.figure("  without the bot", without, ".1f")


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
            # Saving takes memory too, so it comes before each reading of the peak.
            state = len(engine.save()) / 2**20
            sizes.append((state, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
    for name, before, after in zip(("state", "peak memory"), *sizes, strict=True):
        run.figure(f"{name} in MB after {queries // 4:,} distinct queries", before, ".1f")
        run.figure(f"  after {queries:,}", after, ".1f", most=1.25 * before)
    run.figure(
        "queries with preferences",
        sum(map(len, engine.planner.preferences["default"])),
        "d",
        least=1,
    )
