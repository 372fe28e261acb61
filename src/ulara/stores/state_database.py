"""An engine's snapshot as rows of an SQLite database, so that a save writes only what changed.

Each field of the snapshot is a part. A dict has a row for each entry, a list a row for each
element, and any other value one row. Read back, the rows give the bytes that `serialise` would have
made of the whole snapshot, so both forms of a state file share their versions and migrations.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct, msgpack
from xxhash import xxh3_64_intdigest

from ulara.schemas.errors import StateError
from ulara.state.format import deserialise, serialise, serialised_like, too_new

MAGIC = b"SQLite format 3\0"
_APPLICATION_ID = int.from_bytes(b"ulra")
_LAYOUT_VERSION = 1
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_LAYOUT_VERSION};
CREATE TABLE head (value BLOB NOT NULL);
CREATE TABLE entries (part TEXT NOT NULL, key NOT NULL, value BLOB NOT NULL, UNIQUE (part, key));
INSERT INTO head VALUES (x'');
"""
_PUT = """
INSERT INTO entries VALUES (?, ?, ?) ON CONFLICT (part, key) DO UPDATE SET value = excluded.value
"""
_DELETE = "DELETE FROM entries WHERE part = ? AND key = ?"
_BUSY_SECONDS = 10

_Key = str | int
_Shape = Literal["dict", "list", "value"]


class _Head(Struct):
    empty: bytes
    """An empty snapshot, serialised. It gives the rows' section and version."""
    shapes: dict[str, _Shape]
    checksum: int
    """The XOR of all the rows' hashes, since SQLite itself does not notice a flipped bit."""
    writer: str = ""
    """A token of the process that saved it, by which that knows the file for its own."""


class _Part(NamedTuple):
    values: dict[_Key, Any]
    hashes: dict[_Key, int]


class Written(NamedTuple):
    """What a database holds, against which the next snapshot is compared."""

    parts: dict[str, _Part]
    checksum: int
    writer: str


def create(path: Path, snapshot: Struct, writer: str = "") -> Written:
    """Fill an empty file, which nobody else knows of yet."""
    with closing(_connect(path)) as database:
        database.executescript(f"PRAGMA journal_mode = MEMORY; {_SCHEMA}")
        return _write(database, snapshot, Written({}, 0, writer))


def update(path: Path, snapshot: Struct, before: Written) -> Written:
    """Write the differences in one transaction. A snapshot's values must never change in place."""
    with closing(_connect(path)) as database:
        return _write(database, snapshot, before)


def signature(path: Path) -> tuple[str, int] | None:
    """Return a database's writer and checksum, or None if the file is no such database."""
    try:
        with closing(_connect(path)) as database:
            [(stored,)] = database.execute("SELECT value FROM head")
        head = deserialise(stored, _Head, str(path))
    except sqlite3.DatabaseError as error:
        if _is_passing(error):
            raise
        return None
    except (StateError, ValueError, TypeError):
        return None
    return head.writer, head.checksum


def copy(source: Path, target: Path) -> None:
    """Give an empty file or a database all the pages of another, in one transaction."""
    with closing(_connect(source)) as pages, closing(_connect(target)) as database:
        # The backup itself would wait for a lock without end.
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        pages.backup(database)


def read(path: Path, content: bytes | None = None) -> bytes:
    """Return the serialised snapshot. `content` stands in for a file that SQLite cannot open."""
    try:
        with closing(
            _connect(path) if content is None else sqlite3.connect(":memory:")
        ) as database:
            if content is not None:
                database.deserialize(content)
            database.execute("BEGIN")
            return _read(database, str(path))
    except (sqlite3.Error, msgspec.MsgspecError, LookupError, TypeError, ValueError) as error:
        problem = "cannot be read" if _is_passing(error) else "is corrupt"
        raise StateError(f"{path} {problem}: {error}") from None


def _is_passing(error: Exception) -> bool:
    names = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")
    return str(getattr(error, "sqlite_errorname", "")).startswith(names)


def _connect(path: Path) -> sqlite3.Connection:
    """A connection lasts for one save, so that a forked child inherits none."""
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", _BUSY_SECONDS, uri=True)


def _write(database: sqlite3.Connection, snapshot: Struct, before: Written) -> Written:
    parts, checksum, fields = {}, before.checksum, msgspec.structs.asdict(snapshot)
    # Otherwise a deleted row's query would stay readable in the file's free pages.
    database.execute("PRAGMA secure_delete = ON")
    with database:
        for name, field in fields.items():
            old = before.parts.get(name, _Part({}, {}))
            new = parts[name] = _Part(_keyed(field, old.values), old.hashes.copy())
            for key in old.values.keys() - new.values.keys():
                database.execute(_DELETE, (name, key))
                checksum ^= new.hashes.pop(key)
            for key, encoded in _possibly_changed(old.values, new.values):
                if (digest := _hash(name, key, encoded)) != (earlier := new.hashes.get(key, 0)):
                    database.execute(_PUT, (name, key, encoded))
                    new.hashes[key], checksum = digest, checksum ^ earlier ^ digest
        shapes = {name: _shape(field) for name, field in fields.items()}
        head = _Head(serialise(type(snapshot)()), shapes, checksum, before.writer)
        database.execute("UPDATE head SET value = ?", (serialise(head),))
    return Written(parts, checksum, before.writer)


def _shape(field: object) -> _Shape:
    return "dict" if isinstance(field, dict) else "list" if isinstance(field, list) else "value"


def _keyed(field: Any, old: dict[_Key, Any]) -> dict[_Key, Any]:
    """Key a field's rows. If a list only loses elements and gains at its end, the rest stay put."""
    if isinstance(field, dict):
        return field
    if not isinstance(field, list):
        return {0: field}
    kept: dict[_Key, Any] = {}
    for key, value in old.items():
        if len(kept) < len(field) and value == field[len(kept)]:
            kept[key] = value
    return kept | dict(enumerate(field[len(kept) :], int(next(reversed(old), -1)) + 1))


def _possibly_changed(old: dict[_Key, Any], new: dict[_Key, Any]) -> Iterator[tuple[_Key, bytes]]:
    for key, value in new.items():
        if key not in old or old[key] is not value:
            yield key, msgpack.encode(value)


def _hash(part: str, key: _Key, encoded: bytes) -> int:
    return xxh3_64_intdigest(encoded, xxh3_64_intdigest(msgpack.encode((part, key))))


def _read(database: sqlite3.Connection, place: str) -> bytes:
    def one(query: str) -> Any:
        return database.execute(query).fetchone()[0]

    if one("PRAGMA application_id") != _APPLICATION_ID:
        raise StateError(f"{place} is not ulara's state")
    if (version := one("PRAGMA user_version")) > _LAYOUT_VERSION:
        raise too_new(place, version, _LAYOUT_VERSION)
    if (damage := one("PRAGMA integrity_check")) != "ok":
        raise StateError(f"{place} is corrupt: {' '.join(damage.split())[:200]}")
    head = deserialise(one("SELECT value FROM head"), _Head, place)
    parts: dict[str, dict[_Key, Raw]] = {name: {} for name in head.shapes}
    checksum = 0
    for name, key, value in database.execute("SELECT part, key, value FROM entries ORDER BY rowid"):
        parts[name][key], checksum = Raw(value), checksum ^ _hash(name, key, value)
    if checksum != head.checksum:
        raise StateError(f"{place} is corrupt: its checksum does not match")
    whole = {name: _unkeyed(parts[name], shape) for name, shape in head.shapes.items()}
    return serialised_like(head.empty, msgpack.encode(whole), place)


def _unkeyed(rows: dict[_Key, Raw], shape: _Shape) -> object:
    if shape == "dict":
        return rows
    return [rows[key] for key in sorted(rows)] if shape == "list" else rows[0]
