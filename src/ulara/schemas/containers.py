"""Turning one ranker's results into a list, best first, if their container is a known one."""

from collections.abc import (
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    Sequence,
    Set,
    ValuesView,
)
from functools import lru_cache
from itertools import pairwise
from typing import Any

from ulara.schemas.directions import Rises
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import FieldNames, is_object, scores_of
from ulara.schemas.ids import is_array
from ulara.schemas.messages import PADDING_ID, Ranking
from ulara.schemas.options import is_number
from ulara.schemas.pairs import is_pair
from ulara.schemas.responses import PartialResponseError, hits_in, only_query
from ulara.schemas.score_dicts import by_score, holds_scores


def listed(ranking: Ranking, names: FieldNames, rises: Rises, stream: str) -> list[Any]:
    """Return the ranking's items as a list. Scores that come apart from them go to the ranking."""
    results: Any = ranking.items
    if isinstance(results, Mapping):
        if holds_scores(results):
            return by_score(results, ranking, rises, stream)
    elif are_two_arrays(results):
        return _from_arrays(ranking, *results)
    elif type(results) is tuple or isinstance(results, Iterator | KeysView | ValuesView):
        return list(results)
    elif isinstance(results, ItemsView):
        _check_sorted([score for _, score in results])
        return list(results)
    elif isinstance(results, str | bytes | bytearray | Set):
        raise TypeError(f"a {type(results).__name__} is not a ranking")
    elif is_array(results):
        return _from_ids(ranking, results)
    elif _is_frame(results):
        return _rows_of(results, names)
    if (hits := hits_in(results, ranking)) is not None:
        return hits
    if isinstance(results, Mapping):
        raise TypeError("a dict must be {id: score}; for items, pass the list of them")
    if isinstance(results, Sequence) and not hasattr(results, "_fields"):
        return list(results)
    # A response that is not known may iterate as its fields' names, or as pairs of them and values.
    if isinstance(results, Iterable) and not isinstance(results, tuple):
        items = list(results)
        if not items or (is_object(items[0]) and not is_pair(items[0])):
            return items
    raise TypeError(
        f"expected ids or items, best first, not {type(results).__name__}: pass a list of them"
    )


def are_two_arrays(results: Any) -> bool:
    """Whether these are ids and floats. The tuple of bm25s has its number of queries as `len`."""
    return isinstance(results, tuple) and len(results[:3]) == 2 and all(map(is_array, results))


def drained(results: Any) -> Any:
    """Read a generator, a cursor or a lazy query to its end, so that its work is done here."""
    if isinstance(results, Iterator):
        return list(results)
    is_plain = isinstance(results, Sequence | Mapping | Set) or is_array(results)
    if is_plain or _is_frame(results) or not isinstance(results, Iterable):
        return results
    ranking = Ranking("", results)  # type: ignore[arg-type]
    try:
        return listed(ranking, {}, {}, "")
    except (TypeError, ValueError, PartialResponseError) as error:
        raise InvalidMessageError(str(error)) from None


def _is_frame(results: Any) -> bool:
    has_rows = any(hasattr(type(results), name) for name in ("to_dicts", "to_pylist", "iterrows"))
    return has_rows and (hasattr(results, "column_names") or hasattr(results, "columns"))


def _rows_of(frame: Any, names: FieldNames) -> list[Any]:
    """Return the rows of a data frame of pandas or Polars, or of an Arrow table, as dicts."""
    as_dicts = getattr(frame, "to_dicts", None) or getattr(frame, "to_pylist", None)
    rows: list[Any] = as_dicts() if as_dicts else frame.to_dict("records")
    if rows:
        _check_sorted(scores_of(rows, names)[0] or [])
    return rows


def _check_sorted(scores: list[Any]) -> None:
    """Frames and dicts often keep the order in which they were filled, which is no ranking."""
    steps = list(pairwise(filter(is_number, scores)))
    if any(a < b for a, b in steps) and any(a > b for a, b in steps):
        raise ValueError("it is not in the order of its scores: sort them, and put the best first")


def _from_ids(ranking: Ranking, array: Any) -> list[Any]:
    """Read an array or a Series of ids. One of floats, or of counts by label, holds scores."""
    kind, labels = _name_of(array.dtype), getattr(array, "index", None)
    is_labelled = labels is not None and (labels.dtype.kind == "O" or labels.name is not None)
    if "float" in kind or ("int" in kind and is_labelled):
        raise TypeError(
            "its array may hold scores: pass ids, best first, as with tolist(), or {id: score}, "
            "as with to_dict()"
        )
    if is_array(ranking.scores):
        ranking.scores = _only_row(ranking.scores)
    ids = _only_row(array)
    if getattr(array, "hasnans", False):
        ids = [None if is_na else each for each, is_na in zip(ids, array.isna(), strict=True)]
    if ranking.scores is None and ranking.ranks is None and "int" in kind:
        while ids and ids[-1] == PADDING_ID:
            ids.pop()
    return ids


def _from_arrays(ranking: Ranking, one: Any, other: Any) -> list[Any]:
    """Libraries differ on whether ids or distances come first, so the floats are the distances."""
    if (is_scores := "float" in _name_of(one.dtype)) == ("float" in _name_of(other.dtype)):
        raise TypeError("cannot tell the ids from the scores: pass Ranking(ranker, ids, scores)")
    scores, ids = map(_only_row, (one, other) if is_scores else (other, one))
    ranking.scores = scores
    if scores and scores[0] < scores[-1]:
        ranking.lower_is_better = True
    return ids


def _only_row(array: Any) -> list[Any]:
    values: list[Any] = (only_query(array) if array.ndim > 1 else array).tolist()
    return values


@lru_cache(100)
def _name_of(dtype: Any) -> str:
    """NumPy takes longer to name a type than we take to fuse a short list."""
    return str(dtype).lower()
