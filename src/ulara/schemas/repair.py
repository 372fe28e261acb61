"""Making a request's lists fit to fuse, so that one bad list does not lose the whole search.

The parsing kernel reads only lists of valid ids or of plain maps, and refuses any other request.
That comes here, where its items are opened and checked in Python. A bad item is dropped, bad
scores are set aside, and a ranker whose list is unusable counts as failed.
"""

import logging
import sys
from collections.abc import Sequence
from functools import cache
from math import copysign, inf
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Raw

from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.decoder import RawRanking, list_decoder, opened, too_many_lists
from ulara.schemas.directions import set_direction
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import Fields, as_numbers, is_object
from ulara.schemas.hits import Hits, hits_of, with_hits
from ulara.schemas.ids import as_id
from ulara.schemas.limits import LONGEST_CHARACTER, Limits
from ulara.schemas.lists import split
from ulara.schemas.messages import (
    LARGEST_MEASURE,
    LARGEST_RANK,
    ON_TOPIC,
    OTHER_TOPICS,
    PADDING_ID,
    PADDING_SCORE,
    Message,
    Ranking,
)
from ulara.schemas.options import checked_min_score, is_number
from ulara.schemas.settings import Settings
from ulara.schemas.versions import checked_version

_PYTHON_LISTS, _INTEGER = (list, tuple), frozenset({int})
_LARGEST_INTEGER, _LARGEST_FLOAT = 2.0**63, sys.float_info.max

log = logging.getLogger(__name__)


def _list_of(member: Any) -> Any:
    """msgspec examines a plain type anew at each conversion, but a struct's only once."""
    return msgspec.defstruct("Values", [("values", list[member])], array_like=True, gc=False)


@cache
def _short_texts(characters: int) -> Any:
    return _list_of(Annotated[str, Meta(max_length=characters)])


_FLOATS = _list_of(float)


class Loss(NamedTuple):
    """Something that was left out of one ranker's list."""

    ranker: str
    """It is empty if the list was null, and so named no ranker."""
    outcome: str
    """It is counted under this name, such as `dropped_items` or `dropped_lists`."""
    cause: str
    number: int = 1

    def __str__(self) -> str:
        return f"ranker {self.ranker!r:.260}: {self.cause}" if self.ranker else self.cause


def count_losses(losses: Sequence[Loss], counts: OutcomeCounts) -> None:
    """Add them to the counts, and log the first of each outcome, the tenth, and so on."""
    for loss in losses:
        if counts.is_worth_logging(loss.outcome, loss.number):
            log.warning("%s (%s: %d so far)", loss, loss.outcome, counts[loss.outcome])


def repair(message: Message, settings: Settings, counts: OutcomeCounts | None = None) -> None:
    """Do as `repaired` for a message, in place, and add what is left out to the `counts`."""
    fields, is_part = settings.fields_of(message.stream), bool(message.expected)
    message.rankings, losses = repaired(message.rankings, settings, fields, is_part=is_part)
    if counts is not None:
        count_losses(losses, counts)


def decode_lists(message: Message, settings: Settings, counts: OutcomeCounts | None = None) -> None:
    """If a message's lists are still encoded, make them Python lists of ids with hits attached."""
    rankings = message.rankings
    if isinstance(rankings, Raw) or RawRanking in map(type, rankings):
        repair(message, settings, counts)


def repaired(
    rankings: Sequence[Ranking] | Raw,
    limits: Limits,
    fields: Fields | None = None,
    *,
    is_part: bool = False,
) -> tuple[list[Ranking], list[Loss]]:
    """Return rankings of valid ids with their hits attached, and what had to be left out.

    Raises `InvalidMessageError` if no list is usable, unless they are part of a split request.
    """
    if len(rankings := opened(rankings, limits)) > limits.max_rankers:
        raise too_many_lists(limits)
    hits, usable = dict(hits_of(rankings)), list[Ranking]()
    max_items, max_id_bytes = limits.max_items, limits.max_id_bytes
    losses: list[Loss] = []
    indexes: dict[Any, Any] = {}
    for place, ranking in enumerate(rankings):
        is_ranking = isinstance(ranking, Ranking)
        # `NULL_LIST` is known by its fields, since it may have been copied or encoded.
        if ranking is None or (is_ranking and ranking.items is None and ranking.ranker == ""):
            losses.append(Loss("", "dropped_lists", f"rankings[{place}] is null"))
            continue
        if not is_ranking:
            raise InvalidMessageError("each of `rankings` must be a Ranking")
        name, count = ranking.ranker, len(usable)
        if not (isinstance(name, str) and (name.isascii() or _are_ids([name], sys.maxsize))):
            raise InvalidMessageError("a ranker's name must be text of 1 to 256 characters")
        latency = ranking.latency_ms
        latency = latency if latency is None else _within(latency, 0, LARGEST_MEASURE)
        try:
            if _is_usual(ranking, max_items, max_id_bytes):
                usable.append(Ranking(name, ranking.items, ranking.scores, ranking.lower_is_better))
            else:
                usable.append(_repaired(ranking, limits, fields, hits, indexes, losses))
            if ranking.min_score is not None:
                _keep_min_score(ranking, usable[-1], losses)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            del usable[count:]
            cause = str(error).removeprefix(f"ranker {ranking.ranker!r}: ")
            losses.append(Loss(ranking.ranker, "dropped_lists", cause))
            usable.append(Ranking(ranking.ranker, failed=True))
            hits.pop(ranking.ranker, None)
        usable[-1].latency_ms = latency
        if type(ranking.off_topic) is int and ON_TOPIC <= ranking.off_topic <= OTHER_TOPICS:
            usable[-1].off_topic = ranking.off_topic
        if ranking.version is not None:
            try:
                usable[-1].version = checked_version(ranking.version)
            except ValueError as error:
                losses.append(Loss(name, "dropped_versions", str(error)))
    if losses and not is_part and all(ranking.failed for ranking in usable):
        for loss in losses:
            if loss.outcome == "dropped_lists":
                raise InvalidMessageError(str(loss))
    return with_hits(usable, hits), losses


def _keep_min_score(given: Ranking, usable: Ranking, losses: list[Loss]) -> None:
    if is_number(given.min_score):
        usable.min_score = checked_min_score(given.min_score, usable)
    else:
        losses.append(Loss(given.ranker, "dropped_min_scores", "`min_score` must be a number"))


def _repaired(
    given: Ranking,
    limits: Limits,
    fields: Fields | None,
    hits: Hits,
    indexes: dict[Any, Any],
    losses: list[Loss],
) -> Ranking:
    """Return one usable ranking, or raise an error that says why there is none."""
    ranking = _decoded(given, limits.max_items)
    if ranking.failed:
        if ranking.items:
            raise ValueError("it is marked as failed, and yet has items")
        return Ranking(ranking.ranker, failed=True)
    if ranking.items is None:
        raise ValueError("it has no `items`; send an empty list, or set `failed`")
    ids: Any = ranking.items
    are_ids = not (ids and type(ids[0]) is dict) and _are_ids(ids, limits.max_id_bytes)
    if not are_ids and ranking.ranker not in hits:
        if split(ranking, fields, hits, _typical(ids), indexes) and is_number(given.min_score):
            set_direction(ranking, {}, ("", ""))
        are_ids = _are_ids(ranking.items or (), limits.max_id_bytes)
    ranking.fields = None
    values: Any
    for name, values in (("scores", ranking.scores), ("ranks", ranking.ranks)):
        if values is not None and len(values) != len(ids):
            raise ValueError(f"it has {len(ids)} items and {len(values)} {name}")
    found = [] if are_ids else _drop_bad_items(ranking, limits, hits)
    if ranking.ranks is not None:
        ranking.ranks = _checked_ranks(ranking.ranks)
    if ranking.scores is not None:
        scores: Any = ranking.scores
        ranking.scores, place = _finite(scores := scores and as_numbers(scores))
        if ranking.scores is None:
            ranking.scores, place = _finite(
                list(map(_finite_if_padding, ranking.items or (), scores))
            )
        if ranking.scores is None:
            cause = f"scores[{place}] is not a finite number, so its list is fused by its order"
            found.append(Loss(ranking.ranker, "dropped_scores", cause))
    losses += found
    return ranking


def _is_usual(ranking: Ranking, max_items: int, max_id_bytes: int) -> bool:
    """Whether it is just valid ids and any scores. A producer asks this of every list."""
    items, scores = ranking.items, ranking.scores
    return (
        isinstance(items, _PYTHON_LISTS)
        and ranking.ranks is None
        and ranking.depth is None
        and ranking.fields is None
        and ranking.failed is False
        and type(ranking.lower_is_better) is bool
        and len(items) <= max_items
        and _are_ids(items, max_id_bytes)
        and (
            scores is None
            or (
                isinstance(scores, _PYTHON_LISTS)
                and len(scores) == len(items)
                and _are_finite(scores)
            )
        )
    )


def _are_finite(values: Sequence[Any]) -> bool:
    """Test a whole list quickly. A good one may fail, and is then read value by value."""
    try:
        return bool(abs(sum(msgspec.convert((values,), _FLOATS).values)) < _LARGEST_INTEGER)
    except msgspec.ValidationError:
        return False


def _decoded(given: Ranking, most: int) -> Ranking:
    """Return a copy with Python lists.

    Go writes null for an empty list, and 0 for an unset number.
    """
    items = _as_list("items", given.items, most)
    if items is None and given.items is not None:
        items = []
    depth = _within(given.depth, 1, LARGEST_RANK) if given.depth else None
    if given.depth and depth is None:
        raise ValueError(f"`depth` must be a number from 1 to {LARGEST_RANK:.0f}")
    if given.lower_is_better not in (None, False, True) or given.failed not in (None, False, True):
        raise ValueError("`failed` and `lower_is_better` must be true or false")
    return Ranking(
        given.ranker,
        items,
        None if given.scores is None else _as_list("scores", given.scores, most) or None,
        bool(given.lower_is_better),
        None if given.ranks is None else _as_list("ranks", given.ranks, most) or None,
        depth,
        bool(given.failed),
        fields=given.fields,
    )


def _as_list(name: str, values: Any, most: int) -> Any:
    try:
        if isinstance(values, Raw):
            values = list_decoder(Any, most, bytes | None).decode(values)
        if isinstance(values, bytes):
            values = list_decoder(Any, most).decode(values)
    except msgspec.ValidationError as error:
        is_long = "length" in str(error)
        cause = f"is longer than max_items, {most}" if is_long else "must be a list"
        raise ValueError(f"`{name}` {cause}") from None
    except (msgspec.DecodeError, ValueError):
        raise ValueError(f"`{name}` is cut short, or holds text that is not UTF-8") from None
    if values is None:
        return None
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list | tuple):
        raise TypeError(f"`{name}` must be a list, not {type(values).__name__}")
    if len(values) > most:
        raise ValueError(f"`{name}` is longer than max_items, {most}")
    return values


def _typical(items: Sequence[Any]) -> Any:
    """Return the item that tells what kind of list this is.

    A stray one may stand among the others.
    """
    if type(items[0]) is dict and type(items[-1]) is dict:
        return items[0]
    objects = list(filter(is_object, items))
    typical = objects[0] if 2 * len(objects) >= len(items) else ""
    # A message has no tuples, and is about one query, so several lists in it are no batch.
    return tuple(typical) if type(typical) is list and len(items) > 1 else typical


def _are_ids(items: Sequence[Any], most_bytes: int) -> bool:
    """Test a whole list quickly. A good one may fail, and is then read item by item."""
    try:
        if len("".join(items).encode()) > most_bytes:
            msgspec.convert((items,), _short_texts(most_bytes // LONGEST_CHARACTER))
    except (UnicodeEncodeError, msgspec.ValidationError):
        return False
    except TypeError:
        are_integers = _INTEGER.issuperset(map(type, items)) and most_bytes > len(str(2**64))
        return are_integers and min(items) >= -(2**63) and max(items) < 2**64
    return all(items)


def _drop_bad_items(ranking: Ranking, limits: Limits, hits: Hits) -> list[Loss]:
    """Write every id as text or an integer, and drop the items that have no such id."""
    given: Any = ranking.items
    ids, most = list(map(as_id, given)), limits.max_id_bytes
    kept = [i for i, item in enumerate(ids) if item is not None and len(str(item).encode()) <= most]
    ranking.items = [ids[place] for place in kept]
    if len(kept) == len(ids):
        return []
    place = next((i for i, each in enumerate(kept) if i != each), len(kept))
    cause = f"items[{place}] has no id that is text or an integer"
    if ids[place] is not None:
        cause = f"items[{place}] is longer than max_id_bytes, {most}"
    if not kept:
        raise ValueError(cause)
    for name in ("scores", "ranks"):
        if (values := getattr(ranking, name)) is not None:
            setattr(ranking, name, [values[place] for place in kept])
    if ranking.ranker in hits:
        items, names = hits[ranking.ranker]
        hits[ranking.ranker] = [items[place] for place in kept], names
    return [Loss(ranking.ranker, "dropped_items", cause, len(ids) - len(kept))]


def _finite(values: Any) -> tuple[list[float] | None, int]:
    """Return the values as numbers, or else None and the place of one that is not finite."""
    if _are_finite(values):
        return values, 0
    each = [_within(value, -_LARGEST_FLOAT, _LARGEST_FLOAT) for value in values]
    return (None, each.index(None)) if None in each else (each, 0)  # type: ignore[return-value]


def _finite_if_padding(item: Any, score: Any) -> Any:
    """Some vector indexes give their padding an infinite score."""
    return copysign(PADDING_SCORE, score) if item == PADDING_ID and score in (inf, -inf) else score


def _checked_ranks(values: Any) -> list[float]:
    ranks, _ = _finite(values)
    if not ranks or list(ranks) != sorted(ranks) or ranks[0] < 1 or ranks[-1] > LARGEST_RANK:
        raise ValueError("ranks must be numbers from 1, and must never fall")
    return ranks


def _within(value: Any, least: float, most: float) -> float | None:
    """Return the value as a float, if it is a number in this range."""
    if isinstance(value, bool | str | bytes):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if least <= number <= most else None
