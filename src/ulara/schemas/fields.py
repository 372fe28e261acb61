"""Finding the id, the score and the text in a caller's own items, which are dicts or objects."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from operator import attrgetter
from types import NoneType
from typing import Any
from uuid import UUID

from ulara.schemas.errors import InvalidMessageError

FieldNames = Mapping[str, str]
"""The name of the field that plays each role. A dot in a name leads into a nested field."""
Fields = Mapping[str, str | FieldNames]
"""Field names for all rankers, by role, beside those for single rankers, by ranker."""

# These are the names that Elasticsearch, Qdrant, LangChain, LlamaIndex, Haystack and PyTerrier use.
_USUAL_NAMES = {
    "id": ("id", "_id", "node_id", "docno"),
    "score": ("score", "_score"),
    "distance": (),
    "text": ("text", "page_content", "content", "_source.text", "payload.text"),
}
ROLES = tuple(_USUAL_NAMES)
_SCALARS = (str, int, float, bytes, NoneType, Decimal, UUID)
_MOST_NAMES_SHOWN = 12
# A message chooses these names, so they are short, shallow, and never Python's own attributes.
_is_name = re.compile(r"(?!__)[^.]{1,128}(?:\.(?!__)[^.]{1,128}){0,7}").fullmatch


def is_object(item: Any) -> bool:
    """Whether an item has fields, as opposed to being an id itself."""
    kind: Any = type(item)
    return _has_fields(kind)


@lru_cache(1000)
def _has_fields(kind: Any) -> bool:
    return not (issubclass(kind, _SCALARS) or hasattr(kind, "dtype"))


def _is_mapping(item: Any) -> bool:
    """A database's row may have keys without being a `Mapping`."""
    kind: Any = type(item)
    return _has_keys(kind)


@lru_cache(1000)
def _has_keys(kind: Any) -> bool:
    return hasattr(kind, "keys")


def usual_ids_and_scores(
    items: list[Any], names: FieldNames
) -> tuple[list[Any], list[Any] | None] | None:
    """Do as `ids_and_scores` for alike, flat dicts, or for objects with an `id` and a `score`.

    Return None for any other items. Python reads an attribute that is named in the source twice as
    fast as one that is named by a variable, and one loop beats two.
    """
    first, ids, scores = items[0], [], []
    try:
        if names and (type(first) is not dict or "distance" in names):
            return None
        if type(first) is not dict:
            for item in items:
                ids.append(item.id)
                scores.append(item.score)
        else:
            id_name = names.get("id") or ("id" if "id" in first else "_id")
            score_name = names.get("score") or ("score" if "score" in first else "_score")
            if score_name in first or "score" in names:
                for item in items:
                    ids.append(item[id_name])
                    scores.append(item[score_name])
            else:
                ids = [item[id_name] for item in items]
    except (LookupError, TypeError, AttributeError):
        return None
    return None if ids[0] is None or (scores and scores[0] is None) else (ids, scores or None)


def names_for(ranker: str, fields: Fields) -> dict[str, str]:
    """Return the field names that apply to one ranker.

    Its own come before those for all rankers.
    """
    try:
        names = {role: name for role, name in fields.items() if type(name) is str}
        if (own := fields.get(ranker)) is not None and not isinstance(own, str):
            if "score" in own:
                names.pop("distance", None)
            names.update(own)
        for role, name in names.items():
            if role not in _USUAL_NAMES or not _is_name(name):
                raise ValueError(role)
    except (AttributeError, TypeError, ValueError):
        raise InvalidMessageError(
            f"`fields` must name the field for any of {', '.join(ROLES)}, such as "
            "{'id': '_id'}, or hold such names under a ranker's name"
        ) from None
    return names


def ids_and_scores(items: Sequence[Any], names: FieldNames) -> tuple[list[Any], list[Any] | None]:
    """Return each item's id and score, with None for what an item lacks.

    Raises `ValueError` if the items have no ids at all, since the field is then misnamed.
    """
    id_name = names.get("id") or _usual_id_name(items)
    ids = _column(items, id_name)
    if ids[0] is None and ids.count(None) == len(ids) and (ids[1:] or not _has(items[0], id_name)):
        raise ValueError(
            f"its items have no {id_name!r}; name the field that identifies them, as in "
            f"fields={{'id': …}}. They have: {_described(items)}"
        )
    if score_name := names.get("distance") or names.get("score"):
        return ids, _column(items, score_name)
    for score_name in _USUAL_NAMES["score"]:
        if _has(items[0], score_name):
            scores = _column(items, score_name)
            is_unscored = scores[0] is None and scores.count(None) == len(scores)
            return ids, None if is_unscored else scores
    return ids, None


def texts(items: Sequence[Any], names: FieldNames) -> list[str | None]:
    """Return each item's text, or None where it has none."""
    for name in (names["text"],) if "text" in names else _USUAL_NAMES["text"]:
        found = [text if isinstance(text, str) and text else None for text in _column(items, name)]
        if any(found):
            break
    return found


def _usual_id_name(items: Sequence[Any]) -> str:
    for item in items:
        for name in _USUAL_NAMES["id"]:
            if _has(item, name):
                return name
    return "id"


def _has(item: Any, name: str) -> bool:
    if type(item) is dict:
        return name in item
    return name in item.keys() if _is_mapping(item) else hasattr(item, name)  # noqa: SIM118


def _column(items: Sequence[Any], name: str) -> list[Any]:
    """Return one field of every item. It is read a list at a time, unless the items are unalike."""
    try:
        if type(items[0]) is dict:
            return [item[name] for item in items]
        if is_object(items[0]) and not _is_mapping(items[0]):
            return list(map(attrgetter(name), items))
    except (LookupError, TypeError, AttributeError, ValueError):
        pass
    outer, _, inner = name.partition(".")
    if inner and not _has(items[0], name):
        return _column(_column(items, outer), inner)
    return [_field(item, name) for item in items]


def _field(item: Any, name: str) -> Any:
    try:
        return item[name] if _is_mapping(item) else getattr(item, name)
    except (LookupError, AttributeError, ValueError):
        return None


def _described(items: Sequence[Any]) -> str:
    item = next(filter(is_object, items), None)
    names = item.keys() if _is_mapping(item) else getattr(item, "__dict__", ())  # type: ignore[union-attr]
    shown = [repr(name)[:40] for name in list(names)[:_MOST_NAMES_SHOWN]]
    return ", ".join(shown) or f"the type {type(item).__name__}"
