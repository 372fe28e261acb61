"""The ways in which a caller may hand over a request's lists, and their one common form."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from ulara.schemas.containers import are_two_arrays, listed
from ulara.schemas.directions import Rises, check_not_rising, seem_distances, set_direction
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import (
    FieldNames,
    Fields,
    as_floats,
    ids_of,
    is_object,
    names_for,
    scores_of,
)
from ulara.schemas.hits import Hits, RankingsWithHits, with_hits
from ulara.schemas.messages import NULL_LIST, Ranking
from ulara.schemas.options import checked_min_score
from ulara.schemas.pairs import is_pair, unzipped
from ulara.schemas.responses import PartialResponseError
from ulara.schemas.rewrites import Rewrites, merged, voting_places

Results = Iterable[Any] | Mapping[Any, Any] | Rewrites | BaseException | None
"""What one ranker returned, best first. None or an exception says that it failed."""
Lists = Mapping[str, Results] | Iterable[Ranking] | Iterable[Mapping[str, Any]]

_NO_NAMES: FieldNames = {}

log = logging.getLogger(__name__)


def as_rankings(
    lists: Lists, fields: Fields | None = None, rises: Rises | None = None, stream: str = ""
) -> list[Ranking]:
    """Return rankings of ids from `{ranker: results}`, or from `Ranking`s or dicts of their fields.

    Single items are not checked here. Items that have fields stay attached to the result, as its
    hits. A caller that lives long passes the same `rises` each time, with the request's `stream`.
    """
    if type(lists) is RankingsWithHits:
        return lists
    if type(lists) is dict or (type(lists) is not list and isinstance(lists, Mapping)):
        rankings = []
        for ranker, results in lists.items():
            is_list = type(results) is list
            rankings.append(Ranking(ranker, results) if is_list else _named(ranker, results))  # type: ignore[arg-type]
    else:
        try:
            rankings = list(map(_copied, lists))
        except TypeError as error:
            raise InvalidMessageError(f"expected {{ranker: ids}} or rankings: {error}") from None
    hits: Hits = {}
    indexes: dict[Any, Any] = {}
    rises = {} if rises is None else rises
    for ranking in rankings:
        if type(items := ranking.items) is list:
            if (
                items
                and type(items[0]) is str
                and ranking.fields is None
                and ranking.min_score is None
            ):
                continue
        elif items is None or isinstance(items, Raw | bytes):
            continue
        elif isinstance(items, Rewrites):
            _merge(ranking, fields, hits, indexes, rises, stream)
            continue
        else:
            _open(ranking, fields, rises, stream)
        may_be_distances = split(ranking, fields, hits, None, indexes)
        if ranking.min_score is not None:
            _check_min_score(ranking, may_be_distances or are_two_arrays(items), rises, stream)
    return with_hits(rankings, hits) if hits else rankings


def _check_min_score(ranking: Ranking, may_be_distances: bool, rises: Rises, stream: str) -> None:
    """A floor that took distances for scores would keep only the worst items."""
    # A dict's order counts under the ranker's own name, and the dict has been sorted since.
    key = stream, f"{ranking.ranker} min_score"
    try:
        ranking.min_score = checked_min_score(ranking.min_score, ranking)
        if ranking.scores is None:
            return
        if (scores := as_floats(ranking.scores)) is None:
            raise ValueError("it has a `min_score`, but no usable scores")
        if may_be_distances:
            set_direction(ranking, rises, key)
        elif not ranking.lower_is_better:
            check_not_rising(scores, rises, key)
    except ValueError as error:
        raise InvalidMessageError(f"ranker {ranking.ranker!r:.260}: {error}") from None


def _named(ranker: str, results: Any) -> Ranking:
    if results is None or isinstance(results, BaseException):
        return Ranking(ranker, failed=True)
    if type(results) is Ranking:
        return replace(results, ranker=ranker)
    # Only within a `Ranking` do bytes stand for an encoded list.
    return Ranking(ranker, bytearray(results) if type(results) is bytes else results)


def _copied(given: Any) -> Ranking:
    if isinstance(given, Ranking):
        return replace(given)
    return NULL_LIST if given is None else Ranking(**given)


def _names(ranking: Ranking, fields: Fields | None) -> FieldNames:
    names = names_for(ranking.ranker, fields) if fields else _NO_NAMES
    if ranking.fields is None:
        return names
    return {**names, **names_for(ranking.ranker, ranking.fields)}


def _open(ranking: Ranking, fields: Fields | None, rises: Rises, stream: str) -> None:
    """Put the list of its results in place of a ranking's dict, array, frame or response."""
    names = _names(ranking, fields)
    try:
        ranking.items = listed(ranking, names, rises, stream)
    except PartialResponseError as error:
        _warn_once(ranking.ranker, str(error))
        ranking.items, ranking.scores, ranking.ranks, ranking.failed = None, None, None, True
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InvalidMessageError(f"ranker {ranking.ranker!r:.260}: {error}") from None


def _merge(
    ranking: Ranking,
    fields: Fields | None,
    hits: Hits,
    indexes: dict[Any, Any],
    rises: Rises,
    stream: str,
) -> None:
    """Put one list of ids in place of a ranking's `Rewrites`. Its options hold for each list."""
    rewrites: Any = ranking.items
    name, names, lists = ranking.ranker, _names(ranking, fields), []
    if not rewrites.answers:
        raise InvalidMessageError(f"ranker {name!r:.260}: its `Rewrites` holds no results")
    for answer in rewrites.answers:
        part: Any = _named(name, answer)
        part.lower_is_better = part.lower_is_better or ranking.lower_is_better
        if part.min_score is None:
            part.min_score = ranking.min_score
        if (given := part.items) is not None and type(given) is not list:
            _open(part, names, rises, stream)
        may_be_distances = split(part, names, own := Hits(), None, indexes)
        if part.min_score is not None:
            _check_min_score(part, may_be_distances or are_two_arrays(given), rises, stream)
        if not part.failed:
            ids = part.items or []
            items = own[name][0] if own else ids
            lists.append([(ids[place], items[place]) for place in voting_places(part)])
    ids, items = merged(lists)
    ranking.lower_is_better, ranking.min_score = False, None
    ranking.items, ranking.failed, ranking.fields = ids if lists else None, not lists, None
    if any(map(is_object, items)):
        hits[name] = items, names


@lru_cache(1000)
def _warn_once(ranker: str, cause: str) -> None:
    log.warning(
        "ranker %r counts as failed, now and whenever %s. To fuse part of an answer, pass the "
        "list of its hits",
        *(ranker, cause),
    )


def split(
    ranking: Ranking,
    fields: Fields | None,
    hits: Hits,
    typical: Any = None,
    indexes: dict[Any, Any] | None = None,
) -> bool:
    """Turn a ranking's list into ids and scores, in place. Items that have fields go to `hits`.

    The `typical` item, which is the first unless it is given, tells what kind of list this is.
    `indexes` is for `ids_of`, and lasts for one request. Returns whether the scores came from a
    field that may hold distances instead, so that only their order says which.
    """
    names = _names(ranking, fields) if fields or ranking.fields is not None else _NO_NAMES
    items: Any = ranking.items
    ranking.fields = None
    if not items:
        return False
    if typical is None:
        typical = _first_of(items) if items[0] is None else items[0]
    try:
        if type(typical) is not dict:
            if is_pair(typical):
                if ranking.scores is not None:
                    raise ValueError("it has scores, so its items must be ids and not pairs")
                items, ranking.scores = unzipped(items, typical)
                ranking.items, typical = items, _first_of(items)
            if not is_object(typical):
                if isinstance(items[0], float):
                    _check_whole_numbers(items)
                return False
        ranking.items = ids_of(items, names, {} if indexes is None else indexes)
        are_distances: bool | None = False
        if ranking.scores is None:
            ranking.scores, are_distances = scores_of(items, names)
            if are_distances or (are_distances is None and seem_distances(ranking.scores)):
                ranking.lower_is_better = True
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InvalidMessageError(f"ranker {ranking.ranker!r:.260}: {error}") from None
    hits[ranking.ranker] = items, names
    return are_distances is None


def _first_of(items: Sequence[Any]) -> Any:
    return next((item for item in items if item is not None), None)


def _check_whole_numbers(items: Sequence[Any]) -> None:
    """A list of scores would otherwise keep its whole numbers, such as 0.0, as ids."""
    if any(isinstance(item, float) and item % 1 > 0 for item in items):
        raise ValueError("it holds scores, and not ids: pass (id, score) pairs, or {id: score}")
