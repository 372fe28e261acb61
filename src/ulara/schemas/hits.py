"""The caller's own items, which travel beside a request's lists of ids."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ulara.schemas.fields import FieldNames, is_object, texts
from ulara.schemas.messages import Message, Ranking

Hits = dict[str, tuple[Sequence[Any], FieldNames]]
"""By ranker, the item behind each of its ids, and the names of those items' fields."""

_STANDARD_NAMES = {"id": "id", "text": "text"}


class RankingsWithHits(list[Ranking]):
    """Rankings of plain ids that remember the items from which the ids were taken.

    Encoders see only a list. So the items' other fields reach no kernel and no stored state.
    """

    __slots__ = ("hits", "is_respelt")
    hits: Hits
    is_respelt: bool
    """URL identity has replaced some ids with other spellings, in the copy that is fused."""


def with_hits(rankings: list[Ranking], hits: Hits) -> list[Ranking]:
    """Return the rankings, with these hits attached if there are any."""
    if not hits:
        return rankings
    attached = RankingsWithHits(rankings)
    attached.hits, attached.is_respelt = hits, False
    return attached


def hits_of(rankings: Sequence[Ranking]) -> Hits:
    """Return the hits that are attached to the rankings, if any."""
    return rankings.hits if type(rankings) is RankingsWithHits else {}


def with_failures(rankings: Sequence[Ranking], rankers: Iterable[str]) -> list[Ranking]:
    """Return the rankings and their hits, with a failure for each ranker that has no list."""
    absent = set(rankers).difference(each.ranker for each in rankings)
    failures = [Ranking(ranker, failed=True) for ranker in sorted(absent)]
    return with_hits([*rankings, *failures], hits_of(rankings))


def texts_of(rankings: Sequence[Ranking]) -> dict[str, str]:
    """Return the text of each item that has one, by id, for a request that was fused or admitted.

    >>> from ulara.schemas.lists import as_rankings
    >>> texts_of(as_rankings({"bm25": [{"id": 7, "text": "Tea"}, {"id": 8}], "dense": ["9"]}))
    {'7': 'Tea'}
    """
    found: dict[str, str] = {}
    if hits := hits_of(rankings):
        # In the order of their names, so that the order of the lists does not matter.
        for ranking in sorted(rankings, key=lambda each: each.ranker, reverse=True):
            if ranking.ranker in hits:
                ids: Any = ranking.items
                pairs = zip(ids, texts(*hits[ranking.ranker]), strict=True)
                found.update((str(item), text) for item, text in pairs if text)
    return found


def without_hits(message: Message) -> Message:
    """Return the message as a learner needs it, with ids and scores alone."""
    if not hits_of(message.rankings):
        return message
    return replace(message, rankings=list(message.rankings), collapse=None)


def as_published(ranking: Ranking, hits: Hits) -> Ranking:
    """Return the ranking as a message holds it, with its hits as maps in place of its ids."""
    if ranking.ranker not in hits:
        return ranking
    items, names = hits[ranking.ranker]
    if all(type(item) is dict for item in items):
        return replace(ranking, items=items, fields=names or None)
    # An object's id and text may be properties, which are not among its stored fields.
    ids: Any = ranking.items
    maps = [
        _as_map(item) | {"id": item_id} | ({"text": text} if text else {})
        for item, item_id, text in zip(items, ids, texts(items, names), strict=True)
    ]
    return replace(ranking, items=maps, fields=_STANDARD_NAMES)


def _as_map(item: Any) -> dict[str, Any]:
    if not is_object(item):
        return {}
    plain = portable(item._asdict() if hasattr(item, "_asdict") else item)
    return plain if isinstance(plain, dict) else {}


def portable(value: Any, depth: int = 32) -> Any:
    """Return the value in types that both JSON and MessagePack hold.

    Whatever has none becomes text.
    """
    if value is None or type(value) in (bool, float, bytes):
        return value
    if type(value) is int:
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if depth == 0:
        return None
    if isinstance(value, Mapping):
        return {portable(str(key)): portable(each, depth - 1) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [portable(each, depth - 1) for each in value]
    return portable(_simpler(value), depth - 1)


def _simpler(value: Any) -> Any:
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name, None) for name in value.__dataclass_fields__}
    if isinstance(value, msgspec.msgpack.Ext):
        return bytes(value.data)
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        public = {
            key: each for key, each in getattr(value, "__dict__", {}).items() if key[0] != "_"
        }
        return public or str(value)
