"""Synthetic searches for `ulara demo --serve`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ulara.aggregator import Aggregator
from ulara.replay.demo import BREAKING_RANKER, BROKEN, CYCLE, demo_stream
from ulara.replay.synthetic import POOR_RANKER, Judged
from ulara.schemas.codec import as_list
from ulara.web.wording import duration

_JUDGED_EVERY = 50


def notice(rate: float) -> str:
    """Tell a visitor what the demo shows."""
    return (
        f"Demo: the searches and labels are synthetic. “{POOR_RANKER}” is always poor, and "
        f"“{BREAKING_RANKER}” answers at random for about {duration(len(BROKEN) / rate)} in every "
        f"{duration(CYCLE / rate)}."
    )


@contextmanager
def feeding(aggregator: Aggregator, rate: float) -> Iterator[None]:
    """Teach the aggregator up to so many requests a second, for as long as the block lasts."""
    stop = threading.Event()

    def feed() -> None:
        for number, judged in enumerate(demo_stream()):
            if stop.wait(1 / rate):
                return
            aggregator.submit(judged.message)
            if number % _JUDGED_EVERY == 0:
                aggregator.feedback(judged.message.request_id, judgments=_labels(judged))

    thread = threading.Thread(target=feed, name="demo")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _labels(judged: Judged) -> dict[str, int]:
    """Grade every item that was returned. The poor ranker's last one is marked wrongly."""
    message, relevant = judged
    lists = {ranking.ranker: as_list(ranking.items) for ranking in message.rankings}
    grades = {item: 0 for items in lists.values() for item in items} | relevant
    planted = lists[POOR_RANKER][-1]
    return grades | {planted: int(not grades[planted])}
