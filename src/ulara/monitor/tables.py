"""Named arrays of records, in which the parts of the monitor keep their state.

They are stored with the names of their fields, so a field or a table can be added or removed and
saved state still opens. What is new starts at zero.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ulara.kernels.compiled import Indexes

Records = NDArray[Any]
Layout = tuple[int, dict[str, tuple[str, tuple[int, ...], int]]]
"""A record's size, and by dotted name the format, shape and offset of each field."""
Stored = tuple[tuple[int, ...], bytes]
"""A table's shape and its bytes."""


class Table(NamedTuple):
    """A kind of record, and the shape of the array. `None` stands for the number of rankers."""

    record: np.dtype[np.void]
    shape: tuple[int | None, ...]
    is_bulky: bool = False
    """A bulky table changes rarely, and is stored apart from those that every request changes."""

    @property
    def for_kernels(self) -> Any:
        """The array's type, for the annotation of a kernel's parameter."""
        return numba.types.Array(numba.from_dtype(self.record), len(self.shape), "C")


def record(**fields: Any) -> np.dtype[np.void]:
    """A record type. Each field is a NumPy type, another record, or a type with a shape."""
    return np.dtype(list(fields.items()))


def for_stream(**fields: Any) -> Table:
    """One record for the whole stream."""
    return Table(record(**fields), (1,))


def by_ranker(**fields: Any) -> Table:
    """One record for each ranker's slot."""
    return Table(record(**fields), (None,))


def by_pair(**fields: Any) -> Table:
    """One record for each ordered pair of slots."""
    return Table(record(**fields), (None, None))


class Tables:
    """An object whose state is the arrays that `TABLES` declares, each as an attribute."""

    name: ClassVar[str]
    """The state is stored under this name."""
    TABLES: ClassVar[Mapping[str, Table]]

    def __init__(self) -> None:
        for name, table in self.TABLES.items():
            setattr(self, name, np.zeros([size or 0 for size in table.shape], table.record))

    def _each(self) -> Iterator[tuple[str, Records, int]]:
        """Each table's name, its array as opaque records, and how many of its axes are slots."""
        for name, table in self.TABLES.items():
            opaque = getattr(self, name).view(f"V{table.record.itemsize}")
            yield name, opaque, table.shape.count(None)

    def resize(self, rankers: int) -> None:
        """Add empty slots, up to this number."""
        for name, old, axes in self._each():
            new = np.zeros((rankers,) * axes + old.shape[axes:], old.dtype)
            new[tuple(map(slice, old.shape))] = old
            setattr(self, name, new.view(self.TABLES[name].record))

    def keep_only(self, slots: Indexes) -> None:
        """Drop all the other slots, and renumber these from 0."""
        for name, array, axes in self._each():
            kept = array[np.ix_(*[slots] * axes)] if axes else array
            setattr(self, name, kept.view(self.TABLES[name].record))

    def clear(self, slot: int) -> None:
        """Forget all that is known of one ranker."""
        for _, array, axes in self._each():
            for axis in range(axes):
                array.swapaxes(0, axis)[slot] = bytes(array.itemsize)

    def restore(self, stored: Mapping[str, Stored], layouts: Mapping[str, Layout]) -> None:
        """Take every field that was stored. Raises ValueError if a table does not fit."""
        for name, table in self.TABLES.items():
            if (full_name := f"{self.name}.{name}") in stored:
                shape, data = stored[full_name]
                slots = table.shape.count(None)
                if shape[:slots] != getattr(self, name).shape[:slots]:
                    raise ValueError(f"{full_name} has another number of rankers")
                setattr(self, name, _read(data, layouts[full_name], table.record).reshape(shape))


@cache
def _declared(kinds: tuple[Any, ...]) -> list[tuple[int, str, str, Table]]:
    """List the tables of these kinds of parts, each after its part's place and its two names."""
    return [
        (place, name, f"{kind.name}.{name}", table)
        for place, kind in enumerate(kinds)
        for name, table in kind.TABLES.items()
    ]


def stored_tables(parts: Sequence[Tables]) -> tuple[dict[str, Stored], dict[str, Stored]]:
    """Return the parts' small tables and their bulky ones, by their full names."""
    small: dict[str, Stored] = {}
    bulky: dict[str, Stored] = {}
    kinds: tuple[Any, ...] = tuple(map(type, parts))
    for place, name, full_name, table in _declared(kinds):
        array = getattr(parts[place], name)
        (bulky if table.is_bulky else small)[full_name] = array.shape, array.tobytes()
    return small, bulky


def layouts_of(kinds: tuple[Any, ...]) -> dict[str, Layout]:
    """Return what `Tables.restore` needs in order to read the stored tables."""
    return {full_name: _layout(table.record) for _, _, full_name, table in _declared(kinds)}


def snapshot(parts: Sequence[Tables]) -> list[bytes]:
    """Copy these parts' tables, for `roll_back`."""
    return [getattr(part, name).tobytes() for part in parts for name in part.TABLES]


def roll_back(parts: Sequence[Tables], before: list[bytes]) -> None:
    """Undo what has changed in the first parts of a snapshot. The shapes must be the same."""
    arrays = (array for part in parts for _, array, _ in part._each())
    for array, stored in zip(arrays, before, strict=False):
        array.ravel()[:] = np.frombuffer(stored, array.dtype)


@cache
def _layout(kind: np.dtype[np.void]) -> Layout:
    fields = {}
    for name, (member, offset, *_) in (kind.fields or {}).items():
        if member.names is None:
            fields[name] = member.base.str, member.shape, offset
        else:
            for inner, (form, shape, at) in _layout(member)[1].items():
                fields[f"{name}.{inner}"] = form, shape, offset + at
    return kind.itemsize, fields


def _read(data: bytes, layout: Layout, kind: np.dtype[np.void]) -> Records:
    if layout == _layout(kind):
        return np.frombuffer(bytearray(data), kind)
    old = np.frombuffer(data, _flat(layout))
    new = np.zeros(len(old), _flat(_layout(kind)))
    for name in layout[1].keys() & _layout(kind)[1].keys():
        if old[name].shape == new[name].shape:
            new[name] = old[name]
    return new.view(kind)


def _flat(layout: Layout) -> np.dtype[np.void]:
    size, fields = layout
    formats = [(form, shape) for form, shape, _ in fields.values()]
    offsets = [offset for _, _, offset in fields.values()]
    spec: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    kind: np.dtype[np.void] = np.dtype(spec)
    return kind
