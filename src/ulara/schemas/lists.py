"""The ways in which a caller may hand over a request's lists, and their one common form."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from ulara.schemas.containers import check_pair_order, listed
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
from ulara.schemas.messages import NULL_LIST, Ranking

Results = Iterable[Any] | Mapping[Any, Any] | BaseException | None
"""What one ranker returned, best first. None or an exception says that it failed."""
Lists = Mapping[str, Results] | Iterable[Ranking] | Iterable[Mapping[str, Any]]

_NO_NAMES: FieldNames = {}


def as_rankings(lists: Lists, fields: Fields | None = None) -> list[Ranking]:
    """Return rankings of ids from `{ranker: results}`, or from `Ranking`s or dicts of their fields.

    Single items are not checked here. Items that have fields stay attached to the result, as its
    hits.
    """
    if type(lists) is RankingsWithHits:
        return lists
    hits: Hits = {}
    if type(lists) is dict or (type(lists) is not list and isinstance(lists, Mapping)):
        rankings = []
        for ranker, results in lists.items():
            if type(results) is list and results and type(results[0]) is str:
                rankings.append(Ranking(ranker, results))
            else:
                rankings.append(_from_results(ranker, results, fields, hits))
    else:
        try:
            given = [each if isinstance(each, Ranking) else _from_dict(each) for each in lists]
        except TypeError as error:
            raise InvalidMessageError(f"expected {{ranker: ids}} or rankings: {error}") from None
        rankings = [_from_ranking(each, fields, hits) for each in given]
    return with_hits(rankings, hits) if hits else rankings


def _from_dict(fields: Any) -> Ranking:
    return NULL_LIST if fields is None else Ranking(**fields)


def _from_results(ranker: str, results: Any, fields: Fields | None, hits: Hits) -> Ranking:
    # The commonest forms come first, since finding out the form can cost more than fusing does.
    if type(results) is list and results:
        first = results[0]
        if type(first) is tuple:
            # Any other pair that begins with a number may be the wrong way round.
            if len(first) == 2 and (
                type(first[0]) is str or (type(first[0]) is int and type(first[1]) is float)
            ):
                try:
                    ids, scores = zip(*results, strict=True)
                    return Ranking(ranker, ids, scores)
                except (TypeError, ValueError):
                    pass
        elif type(first) is int:
            return Ranking(ranker, results)
        else:
            names = names_for(ranker, fields) if fields else _NO_NAMES
            if found := usual_ids_and_scores(results, names):
                hits[ranker] = results, names
                return Ranking(ranker, found[0], found[1])
    if results is None or isinstance(results, BaseException):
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
            ranking.items = items = listed(ranking, names)
        if typical is None and items:
            typical = _first_of(items) if items[0] is None else items[0]
        if type(typical) is not dict:
            if _is_pair(typical):
                items, scores = _unzipped(items, typical)
                check_pair_order(items, scores)
                ranking.items, ranking.scores, typical = items, scores, _first_of(items)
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
