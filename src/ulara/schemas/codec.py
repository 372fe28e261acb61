"""Encoding messages, and packing and unpacking their lists."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.hits import portable
from ulara.schemas.messages import (
    Fused,
    Ranking,
)

_LISTS = ("items", "scores", "ranks")


def _as_builtin(value: Any) -> Any:
    """Convert a NumPy array or scalar, which is what vector stores answer with."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not a type that a message can hold")


_encoder = msgspec.msgpack.Encoder(enc_hook=_as_builtin, decimal_format="number")
_UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError)
_json_encoder = msgspec.json.Encoder(enc_hook=_as_builtin, decimal_format="number")


def encode_json(value: Any) -> bytes:
    """Return the JSON for any message. A field of a hit that JSON cannot hold becomes text."""
    try:
        return _json_encoder.encode(value)
    except _UNENCODABLE:
        if not isinstance(value, Fused):
            raise
        return _json_encoder.encode(_portable(value))


def encode_own(value: Fused | Sequence[Any]) -> bytes:
    """Return the MessagePack for a caller's own items, or for a fused message that holds some."""
    try:
        return _encoder.encode(value)
    except _UNENCODABLE:
        return encode(_portable(value))


def _portable(value: Any) -> Any:
    return (
        replace(value, hits=portable(value.hits)) if isinstance(value, Fused) else portable(value)
    )


def encode(value: Any) -> bytes:
    """Return the MessagePack for any message."""
    try:
        return _encoder.encode(value)
    except _UNENCODABLE as error:
        raise InvalidMessageError(f"cannot be encoded: {error}") from None


def encode_into(value: Any, buffer: bytearray) -> None:
    """Encode as `encode` does, in place of what the buffer held."""
    try:
        _encoder.encode_into(value, buffer)
    except _UNENCODABLE as error:
        raise InvalidMessageError(f"cannot be encoded: {error}") from None


def packed(ranking: Ranking) -> Ranking:
    """Return the ranking with each list in a byte string, which a decoder steps over at once."""
    lists = {name: getattr(ranking, name) for name in _LISTS}
    return replace(
        ranking,
        **{
            name: Raw(encode(encode(values)))
            for name, values in lists.items()
            if values is not None and not isinstance(values, Raw)
        },
    )


def unpacked(ranking: Ranking) -> Ranking:
    """Return a ranking that has been checked, with Python lists and its ids as text."""
    items, scores, ranks = (as_list(getattr(ranking, name)) for name in _LISTS)
    return replace(ranking, items=items and list(map(str, items)), scores=scores, ranks=ranks)


def as_list(values: Any) -> Any:
    """Return a plain, packed or Python list as a Python list; None stays None."""
    if isinstance(values, Raw):
        values = msgspec.msgpack.decode(values)
    if isinstance(values, bytes):
        values = msgspec.msgpack.decode(values)
    if isinstance(values, str | bytes | dict):
        raise TypeError("expected a list")
    return values if values is None else list(values)
