"""How a value is stored: behind a mark, the version of its section, and a checksum.

A section is one kind of stored value, such as a stream's statistics. Each has its own version, so
changing one leaves the others as they are. A type that `section` does not decorate has version 1.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from ulara.schemas.errors import StateError

_MARK = b"ULARA"
_HEADER = struct.Struct("<5sHQ")
_Value = TypeVar("_Value")

Fields = dict[str, bytes]
"""A checkpoint: serialised values by name."""
Changes = dict[str, bytes | None]
"""The fields that differ from the last checkpoint. None deletes one."""
Migration = Callable[[Any], Any]
"""Turns one version of a value into the next. Both are plain dicts, lists, numbers and bytes."""


class NewerStateError(StateError):
    """Stored state comes from a newer release, so no part of it may be set aside."""


class _Section(NamedTuple):
    name: bytes = b""
    migrations: tuple[Migration, ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    @property
    def label(self) -> bytes:
        """From version 2 the name comes first, so any value's version can be checked."""
        return bytes([len(self.name)]) + self.name if self.migrations else b""


_UNCHANGED = _Section()
_sections: dict[Any, _Section] = {}


def section(name: str, *migrations: Migration) -> Callable[[type[_Value]], type[_Value]]:
    """Declare the migrations of a stored type, oldest first. Each one raises its version by 1.

    A new field with a default needs none. A migration is not applied to a value that is nested in
    another, unless the outer value holds it as serialised bytes.

    >>> @section("greeting", lambda old: {"words": old["text"].split()})
    ... class Greeting(msgspec.Struct):
    ...     words: list[str]
    >>> deserialise(serialise({"text": "good day"}), Greeting, "the example")
    Greeting(words=['good', 'day'])
    """

    def declare(kind: type[_Value]) -> type[_Value]:
        _sections[kind] = _sections[name.encode()] = _Section(name.encode(), migrations)
        return kind

    return declare


def serialise(value: Any) -> bytes:
    """Return the value as it is stored."""
    own = _sections.get(type(value), _UNCHANGED)
    body = own.label + msgspec.msgpack.encode(value)
    return _HEADER.pack(_MARK, own.version, xxh3_64_intdigest(body)) + body


def serialised_like(sample: bytes, encoded: bytes, place: str) -> bytes:
    """Turn MessagePack into a stored value with the section and version of a stored sample."""
    version, sample_body = _opened(sample, place)
    body = sample[_HEADER.size : len(sample) - len(sample_body)] + encoded
    return _HEADER.pack(_MARK, version, xxh3_64_intdigest(body)) + body


def deserialise(stored: bytes, kind: type[_Value], place: str) -> _Value:
    """Return the value in its present version, or a `StateError` that names the place.

    With `msgspec.Raw` as the kind, the value is only checked.
    """
    version, body = _opened(stored, place)
    try:
        if migrations := _sections.get(kind, _UNCHANGED).migrations[version - 1 :]:
            value = msgspec.msgpack.decode(body)
            for migrate in migrations:
                value = migrate(value)
            body = memoryview(msgspec.msgpack.encode(value))
        return msgspec.msgpack.decode(body, type=kind)
    except (msgspec.DecodeError, LookupError, TypeError, ValueError) as error:
        raise StateError(f"{place} is corrupt: {error}") from None


def too_new(place: str, version: int, readable: int) -> StateError:
    """Return the error for state that a later release wrote."""
    return NewerStateError(
        f"{place} has state format {version}, and this release reads up to {readable}: "
        "upgrade ulara"
    )


def _opened(stored: bytes, place: str) -> tuple[int, memoryview]:
    """Return the version and the MessagePack of a stored value, once both have been checked."""
    if len(stored) <= _HEADER.size or not stored.startswith(_MARK):
        raise StateError(f"{place} is not ulara's state")
    _, version, checksum = _HEADER.unpack_from(stored)
    body = memoryview(stored)[_HEADER.size :]
    start = 0 if version == 1 else 1 + body[0]
    readable = _sections.get(bytes(body[1:start]), _UNCHANGED).version
    if not 1 <= version <= readable:
        raise too_new(place, version, readable)
    if xxh3_64_intdigest(body) != checksum:
        raise StateError(f"{place} is corrupt: its checksum does not match")
    return version, body[start:]
