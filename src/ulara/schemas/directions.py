"""Telling a ranker's distances from its scores, where a mistake would put its worst items first.

One short list says little, so the evidence adds up over a ranker's requests.
"""

from collections.abc import Sequence
from math import factorial
from operator import le
from typing import Any

from ulara.schemas.fields import as_floats
from ulara.schemas.messages import Ranking

_SURELY_RISING = 8
"""So many different values in a random order rise all the way once in 40,320 times."""
_REFUSED_ODDS = factorial(_SURELY_RISING)
_TRUSTED_ODDS = 1e-8
"""A ranker starts from these odds once a list of its own did not rise."""
_MOST_RANKERS = 10_000

Rises = dict[tuple[str, str], float]
"""By stream and ranker, the odds against chance that all its latest lists rose as they did."""


def check_not_rising(scores: Sequence[Any], rises: Rises, key: tuple[str, str]) -> None:
    """Refuse a ranker whose scores rise too often for chance."""
    if _add_evidence(scores, rises, key) == _REFUSED_ODDS and scores and scores[0] != scores[-1]:
        raise ValueError(
            "its scores keep rising, as distances do. If they are distances, pass "
            "Ranking(ranker, results, lower_is_better=True); if not, put the best first"
        )


def set_direction(ranking: Ranking, rises: Rises, key: tuple[str, str]) -> None:
    """Decide whether a ranking's numbers, which may be scores or distances, are distances.

    A single hit does not tell, so the ranker's earlier lists do. Without them it is refused.
    """
    odds = _add_evidence(as_floats(ranking.scores) or [], rises, key)
    if odds == 1 and not ranking.lower_is_better:
        raise ValueError(
            "it has a `min_score`, and its order does not tell scores from distances: name the "
            "field in `fields` as its `score` or its `distance`, or pass Ranking(ranker, ids, "
            "scores, lower_is_better=…)"
        )
    ranking.lower_is_better = ranking.lower_is_better or odds > 1


def _add_evidence(scores: Sequence[Any], rises: Rises, key: tuple[str, str]) -> float:
    """Update a ranker's odds with one list, and return them. They are 1 if nothing is known."""
    if len(rises) > _MOST_RANKERS:
        rises.clear()
    odds = _TRUSTED_ODDS
    if all(map(le, scores, scores[1:])):
        different = min(len(set(scores)), 2 * _SURELY_RISING)
        odds = min(rises.get(key, 1.0) * factorial(different), _REFUSED_ODDS)
    rises[key] = odds
    return odds


def seem_distances(scores: Any) -> bool:
    """The list is best first, so its ends tell. Nothing but 0 is the distance of exact matches."""
    try:
        return bool(scores[0] < scores[-1] or scores[0] == scores[-1] == 0)
    except TypeError:
        return False
