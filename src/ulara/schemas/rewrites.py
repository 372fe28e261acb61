"""One ranker's answers to several rewrites of a query, which count as one list."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from ulara.schemas.messages import PADDING_SCORE

_RRF_CONSTANT = 60


class Rewrites:
    """A ranker's results for each rewrite of one query, in any of the forms that `fuse` takes.

    They are merged by RRF, so the ranker has one weight, and a fault in it raises one alert.
    It has failed only if all of them are None or errors.

    >>> from ulara import Aggregator
    >>> Aggregator().fuse({"bm25": Rewrites([["a", "b"], ["b", "c"], None])}).items
    ['b', 'a', 'c']
    """

    __slots__ = ("answers",)

    def __init__(self, answers: Iterable[Any]) -> None:
        self.answers = list(answers)


def merged(
    lists: Iterable[tuple[Sequence[Any], Sequence[Any], Sequence[Any] | None]],
) -> tuple[list[Any], list[Any]]:
    """Return the items and the ids of one list, given each list's items, ids and any scores.

    Different rewrites' scores cannot be compared, so the merged list has none. Padding is left out
    here, since only its scores give it away.
    """
    sums: dict[str, float] = {}
    firsts: dict[str, tuple[Any, Any]] = {}
    for items, ids, scores in lists:
        count, seen = _unpadded_length(scores) if scores else len(ids), set()
        for rank, item, own in zip(range(1, count + 1), items, ids, strict=False):
            if (key := str(own)) not in seen:
                seen.add(key)
                sums[key] = sums.get(key, 0.0) + 1 / (_RRF_CONSTANT + rank)
                firsts.setdefault(key, (item, own))
    order = sorted(sums, key=sums.__getitem__, reverse=True)
    return [firsts[key][0] for key in order], [firsts[key][1] for key in order]


def _unpadded_length(scores: Sequence[Any]) -> int:
    """BM25 fills a short list with scores of 0, and FAISS with huge ones."""
    count = len(scores)
    while count and isinstance(last := scores[count - 1], Real):
        if 0 < abs(float(last)) < PADDING_SCORE or (count == 1 == len(scores) and last == 0):
            break
        count -= 1
    return count
