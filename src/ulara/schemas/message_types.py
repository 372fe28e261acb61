"""`Message` with a deployment's limits built in, as types that msgspec checks or describes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from ulara.schemas.context import MOST_FIELDS
from ulara.schemas.limits import Limits
from ulara.schemas.messages import (
    DEFAULT_STREAM,
    LONGEST_NAME,
    Count,
    Grade,
    ItemId,
    Message,
    Name,
    Ranking,
    Score,
    TimeInAnyUnit,
)
from ulara.schemas.options import LARGEST_WEIGHT

_Names = Annotated[list[Name], Meta(max_length=64)]
_Weight = Annotated[float, Meta(ge=0, le=LARGEST_WEIGHT)]


def message_type(limits: Limits, new_id: Callable[[], str] | None = None) -> type[Message]:
    """Return `Message` as the manual describes it, with the limits, for a JSON Schema."""
    most = limits.max_items
    ranking = msgspec.defstruct(
        "Ranking",
        [
            ("items", at_most(list[ItemId | dict[str, Any] | None], most) | None, None),
            ("scores", at_most(list[float | None], most) | None, None),
            ("ranks", at_most(list[float], most) | None, None),
            ("lower_is_better", bool | None, False),
            ("failed", bool | None, False),
            ("version", at_most(str, LONGEST_NAME) | float | None, None),
        ],
        bases=(Ranking,),
        namespace={"__doc__": "One ranker's answer to one request, best item first."},
    )
    rankings = at_most(Sequence[ranking], limits.max_rankers) | None  # type: ignore[valid-type]
    later = [
        ("context", at_most(dict[str, Any], MOST_FIELDS) | None, None),
        ("probe", bool | None, False),
        ("visitor", str | int | None, None),
        ("weights", at_most(dict[Name, _Weight], limits.max_rankers) | None, None),
    ]
    return _limited(limits, new_id, rankings, number=int, key=str, later=later)


def wire_type(
    limits: Limits, new_id: Callable[[], str] | None = None, *, json: bool = False
) -> type[Message]:
    """Return `Message` as it is decoded, with the limits, and with its lists unchecked."""
    # Some encoders write a large integer as a float.
    number = int | float
    later = [
        ("context", Any, None),
        ("probe", Any, False),
        ("visitor", Any, None),
        ("weights", Any, None),
        ("collapse", Any, None),
        ("deadline_ms", Any, None),
    ]
    if json:
        return _limited(limits, new_id, Any, number=number, key=str, later=later)
    return _limited(limits, new_id, Raw, number=number, key=str | number, later=later)


def at_most(kind: Any, length: int) -> Any:
    """Return the type with a limit on its length."""
    return Annotated[kind, Meta(max_length=length)]


def _limited(
    limits: Limits,
    new_id: Callable[[], str] | None,
    rankings: Any,
    *,
    number: Any,
    key: Any,
    later: list[Any],
) -> type[Message]:
    """`number` is the type of a numeric id, and `key` that of an id that is a map's key.

    `later` has the fields that the format gained after its release, whose names senders may have
    used for fields of their own.
    """
    ids = at_most(list[str | number | dict[str, Any]], limits.max_items) | None
    request_id: Any = Annotated[str, Meta(min_length=1, max_length=limits.max_id_bytes)]
    default_id = msgspec.field(default_factory=new_id) if new_id else msgspec.NODEFAULT
    fields: list[Any] = [
        ("request_id", request_id | number, default_id),
        ("rankings", rankings, ()),
        ("stream", Name | None, DEFAULT_STREAM),
        ("time", TimeInAnyUnit | None, None),
        ("explain", bool | None, False),
        ("expected", at_most(list[Name], limits.max_rankers) | None, None),
        ("judgments", at_most(Mapping[key, Grade], limits.max_items) | None, None),
        ("shown", ids, None),
        ("clicks", ids, None),
        ("scores", at_most(Mapping[key, Score], limits.max_items) | None, None),
        ("actions", at_most(Mapping[key, Name | _Names], limits.max_items) | None, None),
        ("places", at_most(Mapping[key, Count], limits.max_items) | None, None),
        *later,
    ]
    namespace = {"__doc__": Message.__doc__}
    return msgspec.defstruct("Message", fields, bases=(Message,), namespace=namespace)  # type: ignore[return-value]
