"""Reading `{id: score}`, which is the one form whose order comes from its scores."""

from collections.abc import Mapping
from math import inf, isnan, nan
from operator import gt, lt
from typing import Any

from ulara.schemas.directions import Rises, check_not_rising
from ulara.schemas.fields import is_object
from ulara.schemas.ids import ID_TYPES, as_id
from ulara.schemas.messages import Ranking

_NUMBER_TYPES = frozenset({float, int})


def holds_scores(results: Mapping[Any, Any]) -> bool:
    """Whether the mapping is `{id: score}`, as opposed to a response or a single hit."""
    if "id" in results and "score" in results:
        return False
    kinds = set(map(type, results.values()))
    return kinds <= _NUMBER_TYPES or all(map(_is_score_type, kinds))


def _is_score_type(kind: type) -> bool:
    """Names tell NumPy's truth values, texts and arrays, which also convert to floats."""
    is_other = kind.__name__.startswith(("bool", "str", "ndarray"))
    return kind is type(None) or (hasattr(kind, "__float__") and not is_other)


def by_score(scores: Mapping[Any, Any], ranking: Ranking, rises: Rises, stream: str) -> list[Any]:
    """Return the ids, best first, and give the ranking their scores.

    Ties fall as they do in trec_eval, and ids without a score come last.
    """
    if ranking.scores is not None or ranking.ranks is not None:
        raise ValueError("a dict has its own scores, so leave out `scores` and `ranks`")
    ids, values, is_distance = list(scores), list(scores.values()), ranking.lower_is_better
    if not _NUMBER_TYPES.issuperset(map(type, values)):
        values = [nan if value is None else float(value) for value in values]
    if not is_distance:
        check_not_rising(values, rises, (stream, ranking.ranker))
    if not all(map(lt if is_distance else gt, values, values[1:])):
        keys, order = values, list(range(len(ids)))
        if isnan(sum(map(abs, values))):
            keys = [(inf if is_distance else -inf) if isnan(each) else each for each in values]
        elif len(set(values)) < len(values) and not any(map(is_object, ids[:1])):
            names = ids if ID_TYPES.issuperset(map(type, ids)) else map(as_id, ids)
            order.sort(key=list(map(str, names)).__getitem__, reverse=True)
        order.sort(key=keys.__getitem__, reverse=not is_distance)
        ids, values = [ids[place] for place in order], [values[place] for place in order]
    ranking.scores = values or None
    return ids
