"""Cutting text and Parquet into `Rows`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulara.replay.inputs.formats import Format, Layout, UnknownFormatError, roles, unread
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.rows import Numbers, Rows, lengths, to_arrow, to_numpy

_Piece = tuple[dict[str, Any], Numbers]


def read_rows(source: InputFile, layout: Format | Layout) -> Rows:
    """The rows that hold anything, of text in columns or else of Parquet."""
    if not isinstance(layout, Layout):
        return _parquet(source)
    columns, lines = (_separated if layout.separator else _spaced)(source, layout)
    return Rows(source, columns, lines, layout.unread)


def _spaced(source: InputFile, layout: Layout) -> _Piece:
    blocks, lines = zip(*_blocks_of_words(source, layout), strict=True)
    columns = {role: pa.chunked_array([each[role] for each in blocks]) for role in layout.columns}
    return columns, np.concatenate(lines)


def _blocks_of_words(source: InputFile, layout: Layout) -> Iterator[_Piece]:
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


def _separated(source: InputFile, layout: Layout) -> _Piece:
    cells, ragged, is_closed = _cells(source, layout)

    tall = [
        column
        for column in cells
        if any(b"\n" in chunk.buffers()[2].to_pybytes() for chunk in column.chunks)
    ]

    def per_row(count: Any, pattern: str) -> Any:
        return sum(to_numpy(count(column, pattern)) for column in tall)

    # Arrow numbers rows, and a quoted cell may take several lines.
    breaks = np.zeros(len(cells[0]) + len(ragged), np.int32)
    whole = np.ones(len(breaks), bool)
    whole[[row.number - 1 for row in ragged]] = False
    breaks[whole] = per_row(pc.count_substring, "\n")
    lines = layout.header_line + np.cumsum(breaks + 1) - breaks
    if layout.separator == "\t" and breaks.any():
        # TSV is often written with no quoting, and then a lone quote would swallow whole rows.
        merged = per_row(pc.match_substring_regex, r"\t.*\n.*\t")
        if merged.any():
            raise source.error(lines[whole][merged.argmax()], "a quote is never closed")
    for row in ragged:
        if row.text.strip(" \t,;|") and not row.text.startswith("# "):
            cause = f"expected {layout.width} columns, found {row.actual_columns}"
            raise source.error(lines[row.number - 1], cause)
    if breaks[-1] and not is_closed:
        raise source.error(lines[-1], "a quote is never closed")
    columns = {role: cells[at].cast(pa.large_string()) for role, at in layout.columns.items()}
    cells.clear()
    tall.clear()
    return _filled(columns, lines[whole])


def _cells(source: InputFile, layout: Layout) -> tuple[list[Any], list[Any], bool]:
    """The columns under the header, rows of another width, and whether a quote ends the text."""
    from pyarrow import csv

    text = bytearray()
    for _, block in source.blocks():
        text += block
    start = 0
    for _ in range(layout.header_line):
        start = text.find(b"\n", start) + 1 or len(text)
    if start == len(text) or not text.endswith(b"\n"):
        text += b"\n"
    names = [str(at) for at in range(layout.width)]
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    # `open_csv` would need less memory, but with a handler it can abort the process at its exit.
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
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise source.error(0, f"a quote is never closed, or a row is too long: {error}") from None
    return table.columns, ragged, text[-64:].rstrip().endswith(b'"')


def _parquet(source: InputFile) -> Rows:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(source.binary.read()))
        names = file.schema_arrow.names
        if not (places := roles(names)):
            raise UnknownFormatError(
                f"expected a query and an item column, such as query_id and doc_id, in {names[:20]}"
            )
        columns = {role: _as_text(file.read([names[at]])[0], role) for role, at in places.items()}
    except (pa.ArrowException, OSError) as error:
        cause = f"cannot be read as a Parquet table of plain values: {error}"
        raise source.error(0, cause) from None
    rows = np.arange(1, file.metadata.num_rows + 1)
    return Rows(source, *_filled(columns, rows), unread(names, places))


def _as_text(column: Any, role: str) -> Any:
    if role in ("topic", "item") and pa.types.is_floating(column.type):
        # pandas turns whole numbers into floats, and a long one would be written as 1.2e+12.
        column = column.cast(pa.int64())
    empty = pa.Array.from_buffers(pa.large_string(), 1, [None, *[pa.py_buffer(bytes(16))] * 2])
    return pc.coalesce(column.cast(pa.large_string()), empty[0])


def _filled(columns: dict[str, Any], lines: Numbers) -> _Piece:
    """Trim the cells and drop empty rows, in place so that only one column is ever held twice."""
    for role in list(columns):
        columns[role] = pc.utf8_trim_whitespace(columns[role])
    kept = np.flatnonzero(sum(map(lengths, columns.values())))
    if len(kept) < len(lines):
        for role in list(columns):
            columns[role] = columns[role].take(to_arrow(kept))
    return columns, lines[kept]
