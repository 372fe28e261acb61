"""The ways in which a caller may hand over a request's lists, and their one common form."""

from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from math import isnan, nan
from operator import itemgetter, le
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import (
    FieldNames,
    Fields,
    ids_and_scores,
    is_object,
    names_for,
    usual_ids_and_scores,
)
from ulara.schemas.hits import Hits, RankingsWithHits, with_hits
from ulara.schemas.messages import PADDING_ID, PADDING_SCORE, Ranking

Results = Iterable[Any] | Mapping[Any, Any] | None
"""What one ranker returned, best first. None says that it failed."""
Lists = Mapping[str, Results] | Iterable[Ranking] | Iterable[Mapping[str, Any]]

_SURELY_RISING = 8
"""So many different values in a random order rise all the way once in 40,320 times."""
_PADDING = str(PADDING_ID)
_ID_TYPES, _NUMBER_TYPES = frozenset({str, int}), frozenset({float, int})
_NO_NAMES: FieldNames = {}


def as_rankings(lists: Lists, fields: Fields | None = None) -> list[Ranking]:
    """Rankings of ids from `{ranker: results}`, or from `Ranking`s or dicts of their fields.

    Single items are not checked here. Items that have fields stay attached to the result, as its
    hits.
    """
    hits: Hits = {}
    if type(lists) is dict or isinstance(lists, Mapping):
        rankings = [
            Ranking(ranker, results)
            if type(results) is list and results and type(results[0]) is str
            else _from_results(ranker, results, fields, hits)
            for ranker, results in lists.items()
        ]
    elif type(lists) is RankingsWithHits:
        return lists
    else:
        try:
            given = [each if isinstance(each, Ranking) else Ranking(**each) for each in lists]
        except TypeError as error:
            raise InvalidMessageError(f"expected {{ranker: ids}} or rankings: {error}") from None
        rankings = [_from_ranking(each, fields, hits) for each in given]
    return with_hits(rankings, hits) if hits else rankings


def _from_results(ranker: str, results: Any, fields: Fields | None, hits: Hits) -> Ranking:
    # The commonest forms come first, since finding out the form can cost more than fusing does.
    if type(results) is list and results:
        first = results[0]
        if type(first) is tuple:
            if len(first) == 2 and type(first[0]) in _ID_TYPES:
                try:
                    ids, scores = zip(*results, strict=True)
                    return Ranking(ranker, ids, scores)
                except (TypeError, ValueError):
                    pass
        elif type(first) is int:
            return Ranking(ranker, results)
        elif not fields and (found := usual_ids_and_scores(results)):
            hits[ranker] = results, _NO_NAMES
            return Ranking(ranker, *found)
    if results is None:
        return Ranking(ranker, failed=True)
    if type(results) is Ranking:
        return _from_ranking(replace(results, ranker=ranker), fields, hits)
    return split(Ranking(ranker, results), fields, hits)


def _from_ranking(ranking: Ranking, fields: Fields | None, hits: Hits) -> Ranking:
    items = ranking.items
    is_plain = type(items) is list and items and type(items[0]) is str
    if (is_plain and ranking.fields is None) or items is None or isinstance(items, Raw | bytes):
        return ranking
    return split(replace(ranking), fields, hits)


def split(ranking: Ranking, fields: Fields | None, hits: Hits, typical: Any = None) -> Ranking:
    """Give the ranking lists of ids and scores, in place. Items that have fields go to `hits`.

    The `typical` item, which is the first unless it is given, tells what kind of list this is.
    """
    names = names_for(ranking.ranker, fields) if fields else _NO_NAMES
    if ranking.fields is not None:
        names, ranking.fields = {**names, **names_for(ranking.ranker, ranking.fields)}, None
    try:
        items: Any = ranking.items
        if type(items) is not list:
            ranking.items = items = _listed(ranking, names)
        if typical is None and items:
            typical = _first_of(items) if items[0] is None else items[0]
        if type(typical) is not dict:
            if _is_pair(typical):
                items, ranking.scores = _unzipped(items, typical)
                ranking.items, typical = items, _first_of(items)
            if not is_object(typical):
                return ranking
        ranking.items, scores = ids_and_scores(items, names)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InvalidMessageError(f"ranker {ranking.ranker!r:.260}: {error}") from None
    hits[ranking.ranker] = items, names
    if ranking.scores is None:
        ranking.scores = scores
        if "distance" in names:
            ranking.lower_is_better = True
    return ranking


def _first_of(items: Sequence[Any]) -> Any:
    return next((item for item in items if item is not None), None)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and not hasattr(item, "id")


def _unzipped(pairs: Sequence[Any], first: Sequence[Any]) -> tuple[Any, Any]:
    if len(first) != 2:
        raise ValueError(f"expected ids or (id, score) pairs, but an item has {len(first)} parts")
    try:
        return [item for item, _ in pairs], [score for _, score in pairs]
    except (TypeError, ValueError):
        whole = [each if _is_pair(each) and len(each) == 2 else (None, None) for each in pairs]
        return _unzipped(whole, first)


def is_plain_iterable(results: Any) -> bool:
    """Whether iterating is the way to read these results, as it is for a generator or a cursor."""
    if isinstance(results, str | bytes | set | frozenset | tuple | list | Mapping):
        return False
    is_special = _is_array(results) or _is_frame(results) or _inside_response(results) is not None
    return isinstance(results, Iterable) and not is_special and not isinstance(results, Awaitable)


def _is_frame(results: Any) -> bool:
    has_rows = any(hasattr(results, name) for name in ("to_dicts", "to_pylist", "iterrows"))
    return has_rows and (hasattr(results, "column_names") or hasattr(results, "columns"))


def _listed(ranking: Ranking, names: FieldNames) -> list[Any]:
    """The items of any other container. Scores that come apart from them go to the ranking."""
    results: Any = ranking.items
    if type(results) is dict and _NUMBER_TYPES.issuperset(map(type, results.values())):
        return _by_score(results, bool(ranking.lower_is_better))
    if isinstance(results, str | bytes | set | frozenset):
        raise TypeError(f"a {type(results).__name__} is not a ranking")
    if _is_frame(results):
        return _rows_of(results, names)
    if (inside := _inside_response(results)) is not None:
        return inside
    if isinstance(results, Mapping):
        return _by_score(results, bool(ranking.lower_is_better))
    if type(results) is tuple and len(results) == 2 and all(map(_is_array, results)):
        return _from_arrays(ranking, *results)
    if _is_array(results):
        if hasattr(results, "index") and getattr(results.dtype, "kind", "") == "f":
            raise TypeError("a Series of floats may hold ids or scores: use tolist() or to_dict()")
        ranking.scores = _only_row(ranking.scores) if _is_array(ranking.scores) else ranking.scores
        ids = _only_row(results)
        if ranking.scores is None and ranking.ranks is None and _holds_integers(results):
            while ids and ids[-1] == PADDING_ID:
                ids.pop()
        return ids
    if not isinstance(results, Iterable):
        raise TypeError(f"expected ids or items, best first, not {type(results).__name__}")
    return list(results)


def _inside_response(response: Any) -> list[Any] | None:
    """The results within a whole response of Elasticsearch, Qdrant or Haystack, if it is one."""
    body = getattr(response, "body", response)
    if isinstance(body, Mapping):
        inside = body.get("hits", body.get("documents"))
        inside = inside.get("hits") if isinstance(inside, Mapping) else inside
    else:
        inside = getattr(response, "points", None)
    return inside if isinstance(inside, list) else None


def _rows_of(frame: Any, names: FieldNames) -> list[Any]:
    """The rows of a data frame of pandas or Polars, or of an Arrow table, as dicts."""
    as_dicts = getattr(frame, "to_dicts", None) or getattr(frame, "to_pylist", None)
    rows: list[Any] = as_dicts() if as_dicts else frame.to_dict("records")
    if rows and (scores := ids_and_scores(rows, names)[1]):
        steps = [b - a for a, b in pairwise(scores) if a is not None and b is not None]
        if any(step > 0 for step in steps) and any(step < 0 for step in steps):
            raise ValueError("its rows are not in the order of their scores: sort them, best first")
    return rows


def _is_array(value: Any) -> bool:
    return hasattr(value, "ndim") and hasattr(value, "tolist") and value.ndim > 0


def _only_row(array: Any) -> list[Any]:
    """A vector index answers a single query with a matrix of one row."""
    if array.ndim > 1 and len(array) > 1 and (array.shape[1] != 2 or _holds_integers(array)):
        raise ValueError(f"its array has {len(array)} rows: pass the row of one query")
    values: list[Any] = array.tolist()
    return values[0] if array.ndim == 2 and len(values) == 1 else values


def _holds_integers(array: Any) -> bool:
    return "int" in str(array.dtype)


def _from_arrays(ranking: Ranking, one: Any, other: Any) -> list[Any]:
    """Libraries differ on whether ids or distances come first, so the floats are the distances."""
    if ("float" in str(one.dtype)) == ("float" in str(other.dtype)):
        raise TypeError("cannot tell the ids from the scores: pass Ranking(ranker, ids, scores)")
    scores, ids = map(_only_row, (one, other) if "float" in str(one.dtype) else (other, one))
    ranking.scores = scores
    if scores and scores[0] < scores[-1]:
        ranking.lower_is_better = True
    return ids


def _by_score(scores: Mapping[Any, Any], lower_is_better: bool) -> list[Any]:
    """The pairs of `{id: score}`, best first. Ties fall as they do in trec_eval."""
    ids, values = list(scores), list(scores.values())
    if not _NUMBER_TYPES.issuperset(map(type, values)):
        if any(is_object(score) or isinstance(score, str | bytes) for score in values):
            raise TypeError("a dict must be {id: score}; for items, pass the list of them")
        values = [nan if score is None else float(score) for score in values]
    ids = list(map(str if _ID_TYPES.issuperset(map(type, ids)) else _key_as_id, ids))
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


def label_ids(field: str, items: Collection[Any], fields: Fields) -> list[str]:
    """The ids in one field of feedback, as text. Its items may be hits from any of the rankers."""
    if _ID_TYPES.issuperset(map(type, items)):
        return list(map(str, items))
    named = [names_for(ranker, fields).get("id") for ranker in fields]
    choices = [{"id": name} for name in dict.fromkeys(named) if name] + [{}]
    ids = []
    for item in items:
        found = as_id(item)
        for names in choices if is_object(item) else ():
            with suppress(ValueError):
                found = as_id(ids_and_scores([item], names)[0][0]) if found is None else found
        if found is None:
            raise InvalidMessageError(
                f"`{field}`: {item!r:.80} has no id that is text or an integer"
            )
        ids.append(str(found))
    return ids


def as_id(item: Any) -> str | int | None:
    """The item as text or as an integer that MessagePack holds, or None if it is not an id."""
    if hasattr(type(item), "dtype") and not _is_array(item):
        item = item.tolist()
    if item is None or isinstance(item, bool) or is_object(item) or _is_array(item):
        return None
    try:
        if isinstance(item, bytes):
            return item.decode()
        if isinstance(item, str):
            return item.encode().decode()
        if not hasattr(item, "as_integer_ratio"):
            return str(item)
        whole, denominator = item.as_integer_ratio()
    except (ValueError, OverflowError):
        return None
    if denominator != 1:
        return None if isinstance(item, float) else str(item)
    return int(whole) if -(2**63) <= whole < 2**64 else str(whole)
