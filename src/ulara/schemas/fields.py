"""Finding the id, the score and the text in a caller's own items, which are dicts or objects."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from operator import attrgetter
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

from msgspec import Struct

from ulara.schemas.errors import InvalidMessageError

FieldNames = Mapping[str, Any]
"""The name of the field that plays each role, or for `id` a tuple of names.

A dot in a name leads into a nested field.
"""
Fields = Mapping[str, str | Sequence[str] | FieldNames]
"""Field names for all rankers, by role, beside those for single rankers, by ranker."""

ROLES = ("id", "score", "distance", "text")
_SCALARS = (str, int, float, bytes, NoneType, Decimal, UUID, PurePath)
_MOST_NAMES_SHOWN, _MOST_ID_FIELDS, _MOST_TYPES = 12, 8, 1000
_ITEMS_PROBED = 3
_ABSENT = object()
# A message chooses these names, so they are short, shallow, and never Python's own attributes.
_is_name = re.compile(r"(?!__)[^.]{1,128}(?:\.(?!__)[^.]{1,128}){0,7}").fullmatch


class _Better(Enum):
    """Which way a field's numbers run."""

    HIGHER, LOWER = "higher", "lower"
    BY_ORDER = "by order"
    """One field holds similarities or distances, as the index's metric has it."""


_HIGHER, _LOWER, _BY_ORDER = _Better


class _Names(Struct):
    """The fields that are found unasked in one kind of item. The first that it has counts."""

    ids: tuple[str, ...] = ("id", "_id", "node_id", "docno")
    scores: tuple[tuple[str, _Better], ...] = (("score", _HIGHER), ("_score", _HIGHER))
    texts: tuple[str, ...] = ("text", "page_content", "content")
    index: str | None = None
    """The field with the name of an Elasticsearch index, within which alone an id is unique."""


_NESTED_TEXTS = ("_source.text", "payload.text", "metadata.text", "entity.text", "fields.text")
_OF_MAPS = _Names(
    # LanceDB's own columns come first, since a table may have a `score` that means something else.
    scores=(
        ("_relevance_score", _HIGHER),
        ("_score", _HIGHER),
        ("_distance", _LOWER),
        ("score", _HIGHER),
        ("vector_distance", _LOWER),
        ("distance", _BY_ORDER),
    ),
    texts=(*_Names().texts, *_NESTED_TEXTS, "document"),
    index="_index",
)
SCORES_OF_MAPS = {
    name: {_HIGHER: "score", _LOWER: "distance"}.get(better) for name, better in _OF_MAPS.scores
}
"""A map's usual score fields in their order, each with its role if its name tells that."""
_OF_DSL = _Names(("meta.id",), (("meta.score", _HIGHER),), index="meta.index")
_OF_VECTOR_INDEXES = _Names(
    scores=(("score", _BY_ORDER), ("_score", _BY_ORDER), ("vector_distance", _LOWER)),
    texts=_OF_MAPS.texts,
)
_BY_PACKAGE = {
    "elasticsearch": _OF_DSL,
    "elasticsearch_dsl": _OF_DSL,
    "opensearchpy": _OF_DSL,
    "pinecone": _OF_VECTOR_INDEXES,
    "pymilvus": _OF_VECTOR_INDEXES,
    "qdrant_client": _OF_VECTOR_INDEXES,
    "redis": _OF_VECTOR_INDEXES,
    "weaviate": _Names(
        ("uuid",),
        # A vector search that is asked for all its metadata gives a `score` of 0.
        (
            ("metadata.rerank_score", _HIGHER),
            ("metadata.distance", _LOWER),
            ("metadata.score", _HIGHER),
        ),
        ("properties.text", "properties.content"),
    ),
}


class _Kind(Struct):
    """What is known of an item from its type alone."""

    is_object: bool
    has_keys: bool
    usual: _Names


class _Kinds(dict[type, _Kind]):
    """Each type is examined once. A dict finds it again in a third of the time of `lru_cache`."""

    def __missing__(self, of: type) -> _Kind:
        if len(self) > _MOST_TYPES:
            self.clear()
        is_id = issubclass(of, _SCALARS) or hasattr(of, "dtype") or of.__name__ == "ObjectId"
        packages = (base.__module__.partition(".")[0] for base in of.__mro__)
        usual = next(filter(None, map(_BY_PACKAGE.get, packages)), None)
        # A database's row may have keys without being a `Mapping`. The clients' own items are read
        # by attribute, since some have keys for only a few of their fields.
        has_keys = usual is None and hasattr(of, "keys")
        self[of] = kind = _Kind(not is_id, has_keys, usual or (_OF_MAPS if has_keys else _Names()))
        return kind


_KINDS = _Kinds()


def is_object(item: Any) -> bool:
    """Whether an item has fields, as opposed to being an id itself."""
    return _KINDS[type(item)].is_object


def is_field_name(name: Any) -> bool:
    """Whether a caller or a message may name a field so."""
    return isinstance(name, str) and bool(_is_name(name))


def has_field(item: Any, name: str) -> bool:
    """Whether an item has the field, even if its value is null."""
    return field_of(item, name, _ABSENT) is not _ABSENT


def names_for(ranker: str, fields: Fields) -> dict[str, Any]:
    """Return the field names that apply to one ranker. Its own come before those for all."""
    try:
        names: dict[str, Any] = {
            role: name for role, name in fields.items() if not hasattr(name, "keys")
        }
        if hasattr(own := fields.get(ranker), "keys"):
            if "score" in own:  # type: ignore[operator]
                names.pop("distance", None)
            names.update(own)  # type: ignore[arg-type]
        for role, name in names.items():
            if role == "id" and isinstance(name, list | tuple):
                names[role] = tuple(name)
                is_valid = 0 < len(name) <= _MOST_ID_FIELDS and all(map(_is_name, name))
            else:
                is_valid = role in ROLES and bool(_is_name(name))
            if not is_valid:
                raise ValueError(role)
    except (AttributeError, TypeError, ValueError):
        raise InvalidMessageError(
            f"`fields` must name the field for any of {', '.join(ROLES)}, such as "
            "{'id': '_id'}, or hold such names under a ranker's name"
        ) from None
    return names


def ids_of(items: Sequence[Any], names: FieldNames, indexes: dict[Any, Any]) -> list[Any]:
    """Return each item's id, or None for one that has none.

    `indexes` collects the Elasticsearch index of each id, over all of a request's lists. Raises
    `ValueError` if no item has an id, since the field is then misnamed, or an id names two items.
    """
    first = items[0]
    if (name := names.get("id")) is None:
        name = _KINDS[type(first)].usual.ids[0]
        if field_of(first, name) is None:
            name = _usual_name(items, "ids") or name
    ids = column(items, name) if type(name) is str else _joined(items, name)
    if not ids[0] and all(each is None or each == "" for each in ids):
        # A lone item whose id is null or empty is a bad item, and no sign of a wrong name.
        if len(ids) == 1 and type(name) is str and has_field(first, name):
            return ids
        which = " that is not empty" if type(name) is str and has_field(first, name) else ""
        raise ValueError(
            f"its items have no {name!r}{which}; name the field that identifies them, as "
            f"in fields={{'id': …}}. They have: {_described(items)}"
        )
    if name != "id" and "id" not in names:
        _check_indexes(items, ids, name, indexes)
    return ids


def _joined(items: Sequence[Any], names: Sequence[str]) -> list[str | None]:
    """Return ids such as `index/id`. A slash is escaped wherever it could be taken for a joint."""
    ids: list[str | None] = []
    for *outer, last in zip(*(column(items, name) for name in names), strict=True):
        if any(part is None or part == "" or is_object(part) for part in (*outer, last)):
            ids.append(None)
        else:
            escaped = [str(part).replace("%", "%25").replace("/", "%2F") for part in outer]
            ids.append("/".join([*escaped, str(last)]))
    return ids


def _check_indexes(items: Sequence[Any], ids: list[Any], name: str, known: dict[Any, Any]) -> None:
    index_name = _KINDS[type(items[0])].usual.index
    if index_name is None or field_of(items[0], index_name) is None:
        return
    own = column(items, index_name)
    if (others := list(map(known.setdefault, ids, own))) == own:
        return
    for item, index, other in zip(ids, own, others, strict=True):
        if index != other and item and index and other:
            raise ValueError(
                f"the indexes {other!r:.80} and {index!r:.80} have hits with the same {name!r}. If "
                f"those are different items, set fields={{'id': [{index_name!r}, {name!r}]}}; if "
                f"they are one, set fields={{'id': {name!r}}}"
            )


def scores_of(items: Sequence[Any], names: FieldNames) -> tuple[list[Any] | None, bool | None]:
    """Return the items' scores, if any, and whether they are distances, or None if they may be."""
    if names and (name := names.get("distance") or names.get("score")):
        return as_numbers(column(items, name)), "distance" in names
    first = items[0]
    is_dict = type(first) is dict
    for name, better in _KINDS[type(first)].usual.scores:
        if name in first if is_dict else field_of(first, name, _ABSENT) is not _ABSENT:
            scores = column(items, name)
            if type(scores[0]) is not float:
                if all(score is None for score in scores):
                    continue
                scores = as_numbers(scores)
            return scores, None if better is _BY_ORDER else better is _LOWER
    return None, False


def as_numbers(scores: list[Any]) -> list[Any]:
    """Redis gives its scores as text. Other text is left as it is, to be found a bad score."""
    return (isinstance(scores[0], str | bytes) and as_floats(scores)) or scores


def as_floats(scores: Any) -> list[float] | None:
    """Return the scores as floats, or None unless all of them are numbers."""
    try:
        return list(map(float, scores))
    except (TypeError, ValueError, OverflowError):
        return None


def texts(items: Sequence[Any], names: FieldNames) -> list[str | None]:
    """Return each item's text, or None where it has none."""
    if (name := names.get("text") or _usual_name(items, "texts", str)) is None:
        return [None] * len(items)
    return [text if isinstance(text, str) and text else None for text in column(items, name)]


def _usual_name(items: Sequence[Any], role: str, kind: type = object) -> str | None:
    """Return the first usual name under which one of the first few items has such a value."""
    for item in items[:_ITEMS_PROBED]:
        for name in getattr(_KINDS[type(item)].usual, role):
            if (value := field_of(item, name)) is not None and isinstance(value, kind):
                return str(name)
    return None


def column(items: Sequence[Any], name: str) -> list[Any]:
    """Return one field of every item, or None where an item lacks it.

    >>> column([{"meta": {"page": 3}}, {}], "meta.page")
    [3, None]
    """
    try:
        if type(first := items[0]) is dict:
            if name in first:
                return [item[name] for item in items]
            outer, _, inner = name.partition(".")
            if inner:
                return column([item[outer] for item in items], inner)
        elif (kind := _KINDS[type(first)]).is_object and not kind.has_keys:
            # Python reads an attribute that is named in the source twice as fast as any other.
            if name == "id":
                return [item.id for item in items]
            if name == "score":
                return [item.score for item in items]
            return list(map(attrgetter(name), items))
    except (LookupError, TypeError, AttributeError):
        pass
    return [field_of(item, name) for item in items]


def field_of(item: Any, name: str, default: Any = None) -> Any:
    """Return one field of one item. A key that has a dot in it comes before a nested field."""
    if type(item) is dict:
        if name in item:
            return item[name]
    elif not (kind := _KINDS[type(item)]).is_object:
        return default
    elif kind.has_keys and name in item.keys():  # noqa: SIM118
        return item[name]
    if "." in name:
        outer, _, inner = name.partition(".")
        return (
            default if (part := field_of(item, outer)) is None else field_of(part, inner, default)
        )
    return default if type(item) is dict else getattr(item, name, default)


def _described(items: Sequence[Any]) -> str:
    item: Any = next(filter(is_object, items), None)
    names = item.keys() if hasattr(type(item), "keys") else getattr(item, "__dict__", ())
    shown = [repr(name)[:40] for name in list(names)[:_MOST_NAMES_SHOWN]]
    return ", ".join(shown) or f"the type {type(item).__name__}"
