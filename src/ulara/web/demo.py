"""Synthetic searches, clicks, judgments and probes for `ulara demo --serve`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from random import Random

from ulara.aggregator import Aggregator
from ulara.replay.demo import CYCLE, FAULTS, LOCALES, Shop
from ulara.replay.synthetic import HYBRID_RANKERS, POOR_RANKER, Judged
from ulara.schemas.codec import as_list

_JUDGED_EVERY, _PROBED_EVERY, _PROBES = 50, 50, 10
_PAGE = 10


def notice() -> str:
    """Tell a visitor what the demo shows."""
    faults = " Then ".join(f"for {len(requests)}, {fault}." for requests, fault in FAULTS.items())
    return (
        "Demo: the searches, clicks and labels are synthetic. Two faults come in every "
        f"{CYCLE:,} searches. First, {faults}"
    )


@contextmanager
def feeding(aggregator: Aggregator, rate: float) -> Iterator[None]:
    """Serve up to so many searches a second, for as long as the block lasts."""
    stop, shop, visitors = threading.Event(), Shop(), Random(0)

    def feed() -> None:
        for number, judged in enumerate(shop.searches()):
            if stop.wait(1 / rate):
                return
            fused = aggregator.process(judged.message, learn=True)
            if number % _JUDGED_EVERY == 0:
                aggregator.feedback(fused.request_id, judgments=_labels(judged))
            elif clicks := _clicks(fused.items[:_PAGE], judged.judgments, visitors):
                aggregator.feedback(fused.request_id, shown=fused.items[:_PAGE], clicks=clicks)
            for locale in LOCALES if number % _PROBED_EVERY == 0 else ():
                _probe(aggregator, shop, number, locale)

    thread = threading.Thread(target=feed, name="demo")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _probe(aggregator: Aggregator, shop: Shop, number: int, locale: str) -> None:
    def search(place: int, query: str) -> object:
        return shop.answers(query, locale, number)[place].items

    rankers = {name: partial(search, place) for place, name in enumerate(HYBRID_RANKERS)}
    aggregator.probe(rankers, shop.queries[:_PROBES], context={"locale": locale})


def _clicks(page: list[str], grades: dict[str, int], visitors: Random) -> list[str]:
    """A visitor looks less at lower places, and clicks better items more."""
    return [
        item
        for place, item in enumerate(page, 1)
        if visitors.random() < (0.05 + 0.2 * grades.get(item, 0)) / place
    ]


def _labels(judged: Judged) -> dict[str, int]:
    """Grade every item that was returned. The poor ranker's last one is marked wrongly."""
    message, relevant = judged
    lists = {ranking.ranker: as_list(ranking.items) for ranking in message.rankings}
    grades = {item: 0 for items in lists.values() for item in items} | relevant
    planted = lists[POOR_RANKER][-1]
    return grades | {planted: int(not grades[planted])}
