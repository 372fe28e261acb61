"""A request's context, which is whatever changes its results besides the query's text."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import LONGEST_NAME

Context = Mapping[str, Any]
"""A context as callers give it. In a message that has been checked, every value is text."""

MOST_FIELDS = 32
_LONGEST_VALUE = 256
_HASH_CHARACTERS = 16
HIDDEN_QUERY = re.compile("#ulara:(?P<key>[0-9a-f]{16})(?P<tag>[0-9a-f]{16})")
"""This is what `hiding.hidden_texts` puts in a query's place."""

_packed_in_order = msgspec.msgpack.Encoder(order="deterministic").encode
_json_in_order = msgspec.json.Encoder(order="deterministic").encode


def query_key(query: str | None, context: Mapping[str, str] | None) -> int:
    """Return the 64-bit key of a query in its checked context, or 0 if there is no query.

    Checkpoints store these keys, so they must never change.

    >>> query_key("tea", {"locale": "de", "user": "7"}) == query_key("tea", {"locale": "de"})
    False
    """
    if not query:
        return 0
    if query[0] == "#" and (hidden := HIDDEN_QUERY.fullmatch(query)):
        return int(hidden["key"], 16)
    return xxh3_64_intdigest(query.encode(), context_key(context))


def context_key(context: Mapping[str, str] | None) -> int:
    """Return a 64-bit hash of a checked context, whatever its order, or 0 if there is none."""
    return xxh3_64_intdigest(_packed_in_order(context)) if context else 0


def checked_context(context: Any) -> dict[str, str] | None:
    """Return a copy whose values are text, or None if it is empty. Checking twice changes nothing.

    Raises `InvalidMessageError` if it is not a context.

    >>> checked_context({"user": 7, "safe": True, "filter": {"size": [1, 2]}, "shop": None})
    {'user': '7', 'safe': 'true', 'filter': '{"size":[1,2]}'}
    """
    if type(context) is not dict and not isinstance(context, Mapping):
        raise InvalidMessageError(
            f"`context` must map names to values, as in {{'locale': 'de'}}, and not be a "
            f"{type(context).__name__}"
        )
    if len(context) > MOST_FIELDS:
        raise InvalidMessageError(f"`context` has {len(context)} fields, of {MOST_FIELDS} allowed")
    checked = {}
    for name, value in context.items():
        # A segment is written `name=value`.
        if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()) or (
            "=" in name
        ):
            raise InvalidMessageError(
                f"`context`: the name {name!r:.80} must be text of 1 to {LONGEST_NAME} characters, "
                "without `=`"
            )
        if type(value) is str and len(value) <= _LONGEST_VALUE and value.isascii():
            checked[name] = value
        elif value is not None:
            checked[name] = _as_text(name, value)
    return checked or None


def _as_text(name: str, value: Any) -> str:
    """A long value, such as a filter, ends in its hash, so that it stays distinct but is small."""
    try:
        plain = msgspec.to_builtins(value, enc_hook=_as_builtin, order="deterministic")
        if type(plain) is float and plain.is_integer():
            plain = int(plain)  # Some languages cannot tell 7 from 7.0.
        encoded = plain.encode() if isinstance(plain, str) else _json_in_order(plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidMessageError(
            f"`context`: the value of {name!r} must be text, a number, or what JSON can hold "
            f"({error!s:.100})"
        ) from None
    if len(text := encoded.decode()) <= _LONGEST_VALUE:
        return text
    return f"{text[: _LONGEST_VALUE - _HASH_CHARACTERS - 1]}…{xxh3_64_hexdigest(encoded)}"


def _as_builtin(value: Any) -> Any:
    """Convert NumPy's values, and the pydantic models in which search clients hold filters."""
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it has a {type(value).__name__}")
