"""A file's columns as Arrow text, with the line that each row came from.

Arrow imports pandas, which takes longer than reading most inputs, whenever it converts a Python
value or a NumPy array. So the two libraries meet only in `to_arrow` and `to_numpy`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ulara.replay.inputs.header import Header
from ulara.replay.inputs.input_file import InputFile
from ulara.schemas.errors import InputError

Numbers = NDArray[Any]

NO_VALUE = r"(?i)^(|nan|null|none|na|n/a|#n/a|<na>|\\N)$"
"""How pandas, R, databases and spreadsheets write a cell that has no value."""


def to_arrow(values: Numbers) -> Any:
    """Return an Arrow array on the same memory."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(array: Any) -> Numbers:
    """Return a NumPy array, on the same memory if that is in one piece.

    Booleans come as 0 and 1.
    """
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return np.from_dlpack(array.cast(pa.uint8()) if pa.types.is_boolean(array.type) else array)


def text_column(cells: Sequence[bytes]) -> Any:
    """Return an Arrow column of these texts."""
    bounds = np.cumsum([0, *map(len, cells)], dtype=np.int64)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(b"".join(cells))]
    return pa.chunked_array([pa.Array.from_buffers(pa.large_string(), len(cells), buffers)])


def matches(texts: Any, pattern: str) -> Numbers:
    """Whether each text matches a regular expression."""
    found: Numbers = to_numpy(pc.match_substring_regex(texts, pattern)) == 1
    return found


def grouped(columns: Iterable[Any]) -> Numbers:
    """A number for each row, shared by rows that agree in these columns, in order of appearance."""
    encoded = (column.dictionary_encode().combine_chunks() for column in columns)
    groups = to_numpy(next(encoded).indices)
    for each in encoded:
        pairs = groups.astype(np.int64) * len(each.dictionary) + to_numpy(each.indices)
        groups = to_numpy(to_arrow(pairs).dictionary_encode().indices)
    return groups


def lengths(texts: Any) -> Numbers:
    """Return each text's bytes."""
    return to_numpy(pc.binary_length(texts))


@dataclass
class TableRows:
    """Columns by role, in the chunks in which they were read. An empty cell is empty text."""

    source: InputFile
    columns: dict[str, Any]
    lines: Numbers
    header: Header | None = None
    rivals: dict[int, Any] = field(default_factory=dict)
    """By position, the columns that could have had one of the roles."""

    def of(self, *roles: str) -> list[Any]:
        """Return the columns of those of these roles that the file has."""
        return [self.columns[role] for role in roles if role in self.columns]

    def keep(self, kept: Numbers) -> None:
        """Drop all other rows, a column at a time so that only one is ever held twice."""
        if not kept.all():
            for columns in (self.columns, self.rivals):
                for key in list(columns):
                    columns[key] = columns[key].take(to_arrow(np.flatnonzero(kept)))  # type: ignore[index]
            self.lines = self.lines[kept]

    def repeats_across(self, column: Any, *roles: str) -> bool:
        """Whether rows that agree in these roles ever differ in the column."""
        own = self.of(*roles)
        return bool(grouped([*own, column]).max() > grouped(own).max())

    def error(self, row: int, cause: str) -> InputError:
        """Return an error that names a row's file and line."""
        return self.source.error(self.lines[row], cause)

    def refuse(self, wrong: Numbers, role: str, fault: str) -> None:
        """Raise for the first row that is `wrong`, quoting its cell."""
        if wrong.any():
            row = int(wrong.argmax())
            cell = self.columns[role][row].as_py()
            raise self.error(
                row, f"the {role} " + (f"{cell[:60]!r} {fault}" if cell else "is empty")
            )

    def require(self, role: str, most_bytes: int, limit: str) -> None:
        """Raise unless every cell of a column has text, and no more than a limit allows."""
        sizes = lengths(self.columns[role])
        self.refuse((sizes == 0) | (sizes > most_bytes), role, f"is over {limit}")

    def distinct(self, role: str) -> tuple[Numbers, list[str]]:
        """Return a number for each row's cell, and the text that each number stands for."""
        encoded = self.columns[role].dictionary_encode().combine_chunks()
        return to_numpy(encoded.indices), encoded.dictionary.to_pylist()

    def numbers(self, role: str) -> Numbers:
        """Return a column of finite numbers, with NaN for an empty cell.

        A table may also spell out that a cell has no value. A run may not.
        """
        cells = self.columns[role]
        filled = lengths(cells) > 0
        try:
            values = to_numpy(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            values = np.full(len(cells), np.nan)
            cells = _plainly_written(cells)
            plain = pc.match_substring_regex(cells, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
            values[to_numpy(plain) == 1] = to_numpy(cells.filter(plain).cast(pa.float64()))
        if self.header and np.isnan(values).any():
            filled = ~matches(cells, NO_VALUE)
        self.refuse(filled & ~np.isfinite(values), role, "is not a finite number in plain digits")
        return values


def _plainly_written(cells: Any) -> Any:
    """Numbers as spreadsheets show them. A column whose commas could mean either is left alone."""

    def found(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())

    def without(mark: str) -> Any:
        return pc.replace_substring_regex(cells, mark + r"(\d{3}\b)", r"\1")

    cells = pc.replace_substring(without("[\u00a0\u202f]"), "\u2212", "-")
    if found(r",\d{3}\."):
        return without(",")
    if found(r"\.\d{3},"):
        cells = without(r"\.")
    elif found(r"\.") or not found(r"(^-?0|\d{4}),|,(\d{1,2}|\d{4,})($|[eE])"):
        return cells
    return pc.replace_substring(cells, ",", ".")
