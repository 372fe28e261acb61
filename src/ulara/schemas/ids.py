"""Reading an id that came as another type than text, or inside an item."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import Fields, ids_of, is_object, names_for

ID_TYPES = frozenset({str, int})


def is_array(value: Any) -> bool:
    """Whether the value is an array of NumPy's or of a library like it, which is not imported."""
    return hasattr(value, "ndim") and hasattr(value, "tolist") and value.ndim > 0


def label_ids(field: str, items: Collection[Any], fields: Fields) -> list[str]:
    """Return the ids in one field of feedback, as text.

    Its items may be hits from any of the rankers.
    """
    if ID_TYPES.issuperset(map(type, items)):
        return list(map(str, items))
    named = [names_for(ranker, fields).get("id") for ranker in fields]
    choices = [{"id": name} for name in dict.fromkeys(named) if name] + [{}]
    ids = []
    for item in items:
        found = as_id(item)
        for names in choices if is_object(item) else ():
            with suppress(ValueError):
                found = as_id(ids_of([item], names, {})[0]) if found is None else found
        if found is None:
            raise InvalidMessageError(
                f"`{field}`: {item!r:.80} has no id that is text or an integer"
            )
        ids.append(str(found))
    return ids


def as_id(item: Any) -> str | int | None:
    """Return the item as text or as a 64-bit integer, or None if it is empty or not an id."""
    if hasattr(type(item), "dtype") and not is_array(item):
        item = item.tolist()
    if item is None or isinstance(item, bool) or is_object(item) or is_array(item):
        return None
    try:
        if isinstance(item, bytes):
            return item.decode() or None
        if isinstance(item, str):
            return item.encode().decode() or None
        if not hasattr(item, "as_integer_ratio"):
            return str(item)
        whole, denominator = item.as_integer_ratio()
    except (ValueError, OverflowError):
        return None
    if denominator != 1:
        return None if isinstance(item, float) else str(item)
    return int(whole) if -(2**63) <= whole < 2**64 else str(whole)
