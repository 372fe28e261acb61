"""A monitor's tables and examples as fields of a checkpoint."""

from functools import cache
from typing import Any

from xxhash import xxh3_64_intdigest

from ulara.monitor.examples import Example
from ulara.monitor.monitor import Monitor
from ulara.monitor.tables import Layout, Stored, Tables, layouts_of, stored_tables
from ulara.schemas.errors import StateError
from ulara.state.format import Changes, Fields, deserialise, serialise

FIELDS = _TABLES, _BULKY, _LAYOUTS, _EXAMPLES = (
    "detectors:",
    "remembered-lists:",
    "detector-layouts:",
    "examples:",
)
"""A monitor's fields have these prefixes, followed by the stream's name."""


@cache
def _serialised_layouts(kinds: tuple[type[Tables], ...]) -> bytes:
    """Every stream stores the same layouts, so they are encoded once and share their memory."""
    return serialise(layouts_of(kinds))


class MonitorFields:
    """Writes only those of one monitor's fields that have changed."""

    def __init__(self) -> None:
        self._bulky_digest = 0
        self._has_layouts = False
        self._examples: list[Example] = []

    def changes(self, monitor: Monitor, stream: str) -> Changes:
        """The fields that differ from the last call's."""
        small, bulky = stored_tables(parts := monitor.parts)
        changes: Changes = {_TABLES + stream: serialise(small)}
        if (digest := xxh3_64_intdigest(stored := serialise(bulky))) != self._bulky_digest:
            changes[_BULKY + stream], self._bulky_digest = stored, digest
        if not self._has_layouts:
            changes[_LAYOUTS + stream] = _serialised_layouts(tuple(map(type, parts)))
            self._has_layouts = True
        if monitor.examples is not self._examples:
            self._examples = monitor.examples
            changes[_EXAMPLES + stream] = serialise(monitor.examples)
        return changes


def restore(monitor: Monitor, stream: str, fields: Fields) -> None:
    """Fill a monitor that has its slots. A detector with no stored tables starts afresh."""

    def read(prefix: str, kind: Any, absent: Any) -> Any:
        name = prefix + stream
        return deserialise(fields[name], kind, name) if name in fields else absent

    tables = read(_TABLES, dict[str, Stored], {}) | read(_BULKY, dict[str, Stored], {})
    layouts = read(_LAYOUTS, dict[str, Layout], {})
    monitor.examples = read(_EXAMPLES, list[Example], [])
    try:
        for part in monitor.parts:
            part.restore(tables, layouts)
    except (KeyError, TypeError, ValueError) as error:
        raise StateError(f"{_TABLES}{stream} is corrupt: {error}") from None
