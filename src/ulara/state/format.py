"""The envelope of everything stored: a mark, a format version and a checksum."""

import struct
from itertools import chain
from typing import Any, TypeVar

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

from ulara.schemas.errors import StateError

STATE_VERSION = 1
_MARK = b"ULARA"
_HEADER = struct.Struct("<5sHQ")
_COUNTED, _ARRAY, _MAP = struct.Struct(">BI"), 0xDD, 0xDF  # MessagePack headers.
_Value = TypeVar("_Value")

Fields = dict[str, bytes]
"""A checkpoint: sealed values by name."""
Changes = dict[str, bytes | None]
"""The fields that differ from the last checkpoint. None deletes one."""


def serialise(value: Any) -> bytes:
    """Bytes that `deserialise` can vouch for."""
    body = msgspec.msgpack.encode(value)
    return _HEADER.pack(_MARK, STATE_VERSION, xxh3_64_intdigest(body)) + body


def serialise_in_pieces(value: msgspec.Struct) -> list[bytes]:
    """As `serialise`, but an entry at a time, so that other threads can run meanwhile."""
    encode, checksum = msgspec.msgpack.Encoder().encode, xxh3_64()
    fields = msgspec.structs.asdict(value)
    pieces = [_COUNTED.pack(_MAP, len(fields))]
    for name, field in fields.items():
        is_map = isinstance(field, dict)
        pieces += encode(name), _COUNTED.pack(_MAP if is_map else _ARRAY, len(field))
        entries = chain.from_iterable(field.items()) if is_map else field
        pieces += [encode(entry) for entry in entries]
    for piece in pieces:
        checksum.update(piece)
    return [_HEADER.pack(_MARK, STATE_VERSION, checksum.intdigest()), *pieces]


def deserialise(stored: bytes, kind: type[_Value], place: str) -> _Value:
    """The value, or a `StateError` that names the place."""
    if len(stored) < _HEADER.size or not stored.startswith(_MARK):
        raise StateError(f"{place} is not ulara's state")
    _, version, checksum = _HEADER.unpack_from(stored)
    if version != STATE_VERSION:
        raise StateError(
            f"{place} has state format {version}, and this release reads {STATE_VERSION}: "
            "upgrade ulara"
        )
    body = memoryview(stored)[_HEADER.size :]
    if xxh3_64_intdigest(body) != checksum:
        raise StateError(f"{place} is corrupt: its checksum does not match")
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except msgspec.DecodeError as error:
        raise StateError(f"{place} is corrupt: {error}") from None
