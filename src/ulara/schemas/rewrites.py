"""One ranker's answers to several rewrites of a query, which count as one list."""

from collections.abc import Iterable, Sequence
from typing import Any

from ulara.schemas.fields import as_floats
from ulara.schemas.messages import PADDING_SCORE, Ranking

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


def merged(lists: Iterable[Iterable[tuple[Any, Any]]]) -> tuple[list[Any], list[Any]]:
    """Return the ids and the items of one list, given each list as pairs of an id and its item.

    Different rewrites' scores cannot be compared, so the merged list has none.
    """
    sums: dict[str, float] = {}
    firsts: dict[str, tuple[Any, Any]] = {}
    for pairs in lists:
        seen = set()
        for rank, pair in enumerate(pairs, 1):
            if (key := str(pair[0])) not in seen:
                seen.add(key)
                sums[key] = sums.get(key, 0.0) + 1 / (_RRF_CONSTANT + rank)
                firsts.setdefault(key, pair)
    order = sorted(sums, key=sums.__getitem__, reverse=True)
    return [firsts[key][0] for key in order], [firsts[key][1] for key in order]


def voting_places(ranking: Ranking) -> Sequence[int]:
    """Return the places of a list's items, less its padding and those beyond its `min_score`.

    Only scores give those away, and the merged list has none.
    """
    ids: Any = ranking.items or ()
    if (scores := as_floats(ranking.scores)) is None or len(scores) != len(ids):
        return range(len(ids))
    # FAISS fills a short list with huge scores.
    places = [place for place, score in enumerate(scores) if not abs(score) >= PADDING_SCORE]
    # BM25 fills it with 0s, but the one 0 of scores that are scaled from 1 to 0 is no padding.
    is_scaled = len(scores) > 1 and scores[0] == 1 and scores[-2] != 0
    if not (ranking.lower_is_better or is_scaled or len(scores) == 1):
        while places and scores[places[-1]] == 0:
            places.pop()
    if (floor := ranking.min_score) is None:
        return places
    sign = -1 if ranking.lower_is_better else 1
    return [place for place in places if sign * scores[place] >= sign * floor]
