"""Holding a stream's partitions together to the limit on rankers, before they are added up.

Under a flood each partition has rankers of its own, and the total grows with their square.
"""

from collections import Counter
from collections.abc import Sequence

from ulara.learning.presence import LISTED, TIME
from ulara.learning.statistics import Statistics


def surplus(parts: Sequence[Statistics], most: int) -> set[str]:
    """The rankers past the limit: those that fewest partitions have, and that answered least."""
    holders = Counter(ranker for part in parts for ranker in part.rankers)
    most = max([most, *(len(part.rankers) for part in parts)])
    if len(holders) <= most:
        return set()
    latest = dict.fromkeys(holders, 0.0)
    for part in parts:
        for ranker, time in zip(part.rankers, part.last_seen[:, LISTED, TIME], strict=True):
            latest[ranker] = max(latest[ranker], time)
    return set(sorted(holders, key=lambda ranker: (holders[ranker], latest[ranker]))[:-most])


def narrowed(parts: list[Statistics], most: int) -> list[Statistics]:
    """The parts without their surplus."""
    if unwanted := surplus(parts, most):
        return [part.only(part.slots_without(unwanted)) for part in parts]
    return parts
