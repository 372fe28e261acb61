"""Holding a stream's partitions together to the limit on rankers, before they are added up.

Under a flood each partition has rankers of its own, and the total grows with their square.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulara.learning.robust.learning import MET
from ulara.learning.statistics import Statistics


def surplus(parts: Sequence[Statistics], most: int) -> set[str]:
    """The rankers past the limit: those that fewest partitions have, and that answered least."""
    holders = Counter(ranker for part in parts for ranker in part.rankers)
    most = max([most, *(len(part.rankers) for part in parts)])
    if len(holders) <= most:
        return set()
    answers = dict.fromkeys(holders, 0.0)
    for part in parts:
        lately = part.sums["robust"].pairs[MET].diagonal().tolist()
        for ranker, count in zip(part.rankers, lately, strict=True):
            answers[ranker] += count
    return set(sorted(holders, key=lambda ranker: (holders[ranker], answers[ranker]))[:-most])


def narrowed(parts: list[Statistics], most: int) -> list[Statistics]:
    """The parts without their surplus."""
    if unwanted := surplus(parts, most):
        return [_without(part, unwanted) for part in parts]
    return parts


def _without(part: Statistics, unwanted: set[str]) -> Statistics:
    kept = {ranker: slot for slot, ranker in enumerate(part.rankers) if ranker not in unwanted}
    slots = np.array(list(kept.values()), np.int32)
    return replace(part, rankers=list(kept), sums={n: s.only(slots) for n, s in part.sums.items()})
