"""Turning one ranker's dict, array, data frame or whole response into a list, best first."""

import re
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from math import isnan, nan
from numbers import Integral, Number
from operator import ge, gt, itemgetter, le
from typing import Any
from uuid import UUID

from ulara.schemas.fields import FieldNames, ids_and_scores, is_object
from ulara.schemas.ids import ID_TYPES, as_id, is_array
from ulara.schemas.messages import PADDING_ID, PADDING_SCORE, Ranking

_SURELY_RISING = 8
"""So many different values in a random order rise all the way once in 40,320 times."""
_PADDING = str(PADDING_ID)
_NUMBER_TYPES = frozenset({float, int})
_LEAST_FLOAT_ID = 2**31
"""Some encoders write an integer of this size as a float."""
_is_fraction = re.compile(r"-?\d+\.\d+(e[-+]?\d+)?").fullmatch


def is_plain_iterable(results: Any) -> bool:
    """Whether iterating is the way to read these results, as it is for a generator or a cursor."""
    if isinstance(results, str | bytes | set | frozenset | tuple | list | Mapping):
        return False
    is_special = is_array(results) or _is_frame(results) or _inside_response(results) is not None
    return isinstance(results, Iterable) and not is_special and not isinstance(results, Awaitable)


def _is_frame(results: Any) -> bool:
    has_rows = any(hasattr(results, name) for name in ("to_dicts", "to_pylist", "iterrows"))
    return has_rows and (hasattr(results, "column_names") or hasattr(results, "columns"))


def listed(ranking: Ranking, names: FieldNames) -> list[Any]:
    """Return the items of any other container.

    Scores that come apart from them go to the ranking.
    """
    results: Any = ranking.items
    if type(results) is dict and _NUMBER_TYPES.issuperset(map(type, results.values())):
        return _by_score(ranking, results, list(results.values()))
    if isinstance(results, tuple) and len(results) == 2 and all(map(is_array, results)):
        return _from_arrays(ranking, *results)
    if isinstance(results, str | bytes | set | frozenset):
        raise TypeError(f"a {type(results).__name__} is not a ranking")
    if _is_frame(results):
        return _rows_of(results, names)
    if (inside := _inside_response(results)) is not None:
        return inside
    if isinstance(results, Mapping):
        return _by_score(ranking, results, _as_numbers(list(results.values())))
    if is_array(results):
        if _may_hold_scores(results):
            raise TypeError("this Series may hold ids or scores: use tolist() or to_dict()")
        ranking.scores = _only_row(ranking.scores) if is_array(ranking.scores) else ranking.scores
        ids = _only_row(results)
        if getattr(results, "hasnans", False):
            ids = [None if is_na else each for each, is_na in zip(ids, results.isna(), strict=True)]
        if ranking.scores is None and ranking.ranks is None and _holds_integers(results):
            while ids and ids[-1] == PADDING_ID:
                ids.pop()
        return ids
    if not isinstance(results, Iterable):
        raise TypeError(f"expected ids or items, best first, not {type(results).__name__}")
    return list(results)


def check_pair_order(firsts: Sequence[Any], seconds: Sequence[Any]) -> None:
    """Refuse pairs that seem to be `(score, id)`, since a whole score would pass for an id."""
    if not isinstance(first := firsts[0], Number):
        return
    if isinstance(second := seconds[0], Integral) and isinstance(first, Integral | Decimal):
        is_swapped = _only_the_firsts_fall(firsts, seconds)
    elif isinstance(second, Integral):
        is_swapped = abs(float(firsts[0])) < _LEAST_FLOAT_ID
    else:
        # Redis gives its scores as text.
        is_text = isinstance(second, str | bytes | UUID) and not _is_fraction(str(as_id(second)))
        is_swapped = is_text or is_object(second)
    if is_swapped:
        raise ValueError(
            "its pairs seem to be (score, id): put the id first, or if it is first already, "
            "pass Ranking(ranker, ids, scores)"
        )


def _only_the_firsts_fall(firsts: Sequence[Any], seconds: Sequence[Any]) -> bool:
    """Whether the first column of integers is sorted as scores are, and the second is not.

    A few ids may fall by chance, so a short column counts only if it repeats a value.
    """
    try:
        if not all(map(ge, firsts, firsts[1:])):
            return False
        is_ordered = any(all(map(step, seconds, seconds[1:])) for step in (ge, le))
    except TypeError:
        return False
    return not is_ordered and (len(firsts) >= _SURELY_RISING or len(set(firsts)) < len(firsts))


def _may_hold_scores(array: Any) -> bool:
    """Whether it is a Series of floats, or of integers under labels, such as counts by id."""
    if not hasattr(array, "index"):
        return False
    kind = getattr(array.dtype, "kind", "")
    return kind == "f" or (kind in ("i", "u") and array.index.dtype.kind == "O")


def _inside_response(response: Any) -> list[Any] | None:
    """Return the results in a response of Elasticsearch, Qdrant or Haystack, if it is one."""
    body = getattr(response, "body", response)
    if isinstance(body, Mapping):
        # Chroma's `documents` are bare texts, whose ids stand apart.
        inside = body.get("hits", None if "ids" in body else body.get("documents"))
        if isinstance(inside, Mapping):
            # With `filter_path`, Elasticsearch leaves out a list of hits that is empty.
            inside = inside.get("hits", [] if "total" in inside else None)
    else:
        inside = getattr(response, "points", None)
    return inside if isinstance(inside, list) else None


def _rows_of(frame: Any, names: FieldNames) -> list[Any]:
    """Return the rows of a data frame of pandas or Polars, or of an Arrow table, as dicts."""
    as_dicts = getattr(frame, "to_dicts", None) or getattr(frame, "to_pylist", None)
    rows: list[Any] = as_dicts() if as_dicts else frame.to_dict("records")
    if rows and (scores := ids_and_scores(rows, names)[1]):
        steps = [b - a for a, b in pairwise(scores) if a is not None and b is not None]
        if any(step > 0 for step in steps) and any(step < 0 for step in steps):
            raise ValueError("its rows are not in the order of their scores: sort them, best first")
    return rows


def _only_row(array: Any) -> list[Any]:
    """A vector index answers a single query with a matrix of one row."""
    if array.ndim > 1 and len(array) > 1 and (array.shape[1] != 2 or _holds_integers(array)):
        raise ValueError(f"its array has {len(array)} rows: pass the row of one query")
    values: list[Any] = array.tolist()
    return values[0] if array.ndim == 2 and len(values) == 1 else values


def _holds_integers(array: Any) -> bool:
    return "int" in _name_of(array.dtype)


@lru_cache(100)
def _name_of(dtype: Any) -> str:
    """NumPy takes longer to name a type than we take to fuse a short list."""
    return str(dtype)


def _from_arrays(ranking: Ranking, one: Any, other: Any) -> list[Any]:
    """Libraries differ on whether ids or distances come first, so the floats are the distances."""
    if (is_scores := "float" in _name_of(one.dtype)) == ("float" in _name_of(other.dtype)):
        raise TypeError("cannot tell the ids from the scores: pass Ranking(ranker, ids, scores)")
    scores, ids = map(_only_row, (one, other) if is_scores else (other, one))
    ranking.scores = scores
    if scores and scores[0] < scores[-1]:
        ranking.lower_is_better = True
    return ids


def _as_numbers(values: list[Any]) -> list[Any]:
    """Return a dict's values as plain numbers, with NaN for a missing score."""
    if _NUMBER_TYPES.issuperset(map(type, values)):
        return values
    if any(is_object(score) or isinstance(score, str | bytes) for score in values):
        raise TypeError("a dict must be {id: score}; for items, pass the list of them")
    return [nan if score is None else float(score) for score in values]


def _by_score(ranking: Ranking, scores: Mapping[Any, Any], values: list[Any]) -> list[Any]:
    """Return the ids of `{id: score}`, best first, and give the ranking their scores."""
    ids, lower_is_better = list(scores), ranking.lower_is_better
    is_plain = ID_TYPES.issuperset(map(type, ids))
    is_plain = is_plain and not (lower_is_better or _PADDING in scores or PADDING_ID in scores)
    if not (is_plain and all(map(gt, values, values[1:]))):
        pairs = _sorted_pairs(ids, values, bool(lower_is_better))
        ids, values = [item for item, _ in pairs], [score for _, score in pairs]
    ranking.scores = values or ranking.scores
    return ids


def _sorted_pairs(ids: list[Any], values: list[Any], lower_is_better: bool) -> list[Any]:
    """Return pairs of an id and its score, best first. Ties fall as they do in trec_eval."""
    ids = list(map(str if ID_TYPES.issuperset(map(type, ids)) else _key_as_id, ids))
    pairs = list(zip(ids, values, strict=True))
    if _PADDING in ids:
        pairs = [
            pair for pair in pairs if not (pair[0] == _PADDING and abs(pair[1]) >= PADDING_SCORE)
        ]
        values = [score for _, score in pairs]
    if isnan(sum(map(abs, values))):
        return pairs
    is_long = len(values) >= _SURELY_RISING and not lower_is_better
    if is_long and all(map(le, values, values[1:])) and len(set(values)) >= _SURELY_RISING:
        raise ValueError(
            "the values of its dict rise all the way, as distances do. If they are, pass "
            "Ranking(ranker, distances, lower_is_better=True); if not, put the best first"
        )
    if lower_is_better or None in ids:
        pairs.sort(key=lambda pair: pair[0] or "", reverse=True)
        return sorted(pairs, key=itemgetter(1), reverse=not lower_is_better)
    return sorted(pairs, key=itemgetter(1, 0), reverse=True)


def _key_as_id(key: Any) -> str | None:
    """Keys such as paths and database ids stand for their text, as they do in a JSON object."""
    if is_object(key):
        return str(key)
    item = as_id(key)
    return None if item is None else str(item)
