"""Cutting text and Parquet into `Rows`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulara.replay.inputs.formats import Format, Layout, UnknownFormatError, roles
from ulara.replay.inputs.rows import Numbers, Rows, lengths, to_arrow, to_numpy
from ulara.replay.inputs.source import Source

_Piece = tuple[dict[str, Any], Numbers]


def read_rows(source: Source, layout: Format | Layout) -> Rows:
    """The rows that hold anything, of text in columns or else of Parquet."""
    if not isinstance(layout, Layout):
        pieces = _parquet(source)
    elif layout.separator is None:
        pieces = _spaced(source, layout)
    else:
        pieces = _separated(source, layout)
    parts = list(pieces)
    columns = {role: pa.concat_arrays([part[role] for part, _ in parts]) for role in parts[0][0]}
    return Rows(source, columns, np.concatenate([lines for _, lines in parts]))


def _spaced(source: Source, layout: Layout) -> Iterator[_Piece]:
    needed = layout.width if layout.header_line else max(layout.columns.values()) + 1
    # Only a TREC run may have more columns. Elsewhere they mean that an id has a space in it.
    most = np.inf if "tag" in layout.columns or needed == 5 else needed
    for first_line, block in source.blocks():
        data = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
        bounds = np.concatenate(([0], np.flatnonzero(data == ord("\n")) + 1))
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
        text = pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)
        text = pc.ascii_trim_whitespace(text)
        words = pc.ascii_split_whitespace(text)
        lines = first_line + np.arange(len(text))
        offsets = to_numpy(words.offsets)
        used = (lengths(text) > 0) & (lines > layout.header_line)
        for row in np.flatnonzero(data[bounds[:-1]] == ord("#")):
            # A topic may be a hashtag.
            used[row] &= text[row].as_py()[1:2] not in "# \t" and len(words[row]) >= needed
        starts, counts, lines = offsets[:-1][used], np.diff(offsets)[used], lines[used]
        if (wrong := (counts < needed) | (counts > most)).any():
            row = wrong.argmax()
            raise source.error(lines[row], f"expected {needed} columns, found {counts[row]}")
        places = layout.columns.items()
        yield {role: words.values.take(to_arrow(starts + at)) for role, at in places}, lines


def _separated(source: Source, layout: Layout) -> Iterator[_Piece]:
    from pyarrow import csv

    text = bytearray()
    for _, block in source.blocks():
        text += block
    start = 0
    for _ in range(layout.header_line):
        start = text.find(b"\n", start) + 1 or len(text)
    text += b"\n"
    names = [str(at) for at in range(layout.width)]
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    try:
        table = csv.read_csv(
            pa.py_buffer(text)[start:],
            csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
            csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise source.error(0, f"a quote is never closed, or a row is too long: {error}") from None
    cells = [column.combine_chunks() for column in table.columns]
    # Arrow numbers rows, and a quoted cell may take several lines.
    breaks = np.zeros(len(table) + len(ragged), np.int64)
    whole = np.delete(np.arange(len(breaks)), [row.number - 1 for row in ragged])
    if b'"' in text:
        breaks[whole] = sum(to_numpy(pc.count_substring(column, "\n")) for column in cells)
    lines = layout.header_line + 1 + np.arange(len(breaks)) + np.cumsum(breaks) - breaks
    for row in ragged:
        if row.text.strip(" \t,;|") and not row.text.startswith("#"):
            cause = f"expected {layout.width} columns, found {row.actual_columns}"
            raise source.error(lines[row.number - 1], cause)
    if breaks[-1] and not text[-64:].rstrip().endswith(b'"'):
        raise source.error(lines[-1], "a quote is never closed")
    yield _filled({role: cells[at] for role, at in layout.columns.items()}, lines[whole])


def _parquet(source: Source) -> Iterator[_Piece]:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(source.binary.read()))
        names = file.schema_arrow.names
        if not (places := roles(names)):
            raise UnknownFormatError(
                f"expected a query and an item column, such as query_id and doc_id, in {names[:20]}"
            )
        table = file.read([names[at] for at in places.values()], use_threads=False)
        empty = pa.Array.from_buffers(pa.large_string(), 1, [None, *[pa.py_buffer(bytes(16))] * 2])
        columns = {
            role: pc.coalesce(table[names[at]].cast(pa.large_string()), empty[0]).combine_chunks()
            for role, at in places.items()
        }
    except pa.ArrowException as error:
        raise source.error(
            0, f"cannot be read as a Parquet table of plain values: {error}"
        ) from None
    yield _filled(columns, np.arange(1, len(table) + 1))


def _filled(columns: dict[str, Any], lines: Numbers) -> _Piece:
    columns = {role: pc.utf8_trim_whitespace(cells) for role, cells in columns.items()}
    kept = np.flatnonzero(sum(map(lengths, columns.values())))
    return {role: cells.take(to_arrow(kept)) for role, cells in columns.items()}, lines[kept]
