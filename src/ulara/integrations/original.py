"""RRF exactly as the frameworks have it, for those who ask for theirs.

Ours counts an item once in each list, breaks ties by id, and leaves out padding. Theirs do none of
that, and their rounding decides near ties, so the sums are made in their order.
"""

from collections.abc import Iterable, Sequence
from typing import Any


def reciprocal_rank_sums(
    lists: Iterable[Sequence[Any]], weights: Iterable[float], k: int
) -> dict[Any, float]:
    """Return each id's sum of weight / (k + rank), in the order in which the ids first came."""
    sums: dict[Any, float] = {}
    so_far = sums.get
    for ids, weight in zip(lists, weights, strict=True):
        for divisor, item in enumerate(ids, k + 1):
            sums[item] = so_far(item, 0.0) + weight / divisor
    return sums


def best_first(sums: dict[Any, float], top: int | None) -> list[Any]:
    """Return the best ids. Those with equal sums keep their order."""
    return sorted(sums, key=sums.__getitem__, reverse=True)[:top]
