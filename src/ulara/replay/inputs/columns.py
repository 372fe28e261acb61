"""Cutting text and Parquet into `Rows`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulara.replay.inputs.formats import Format, Layout, UnknownFormatError, roles, unread
from ulara.replay.inputs.rows import Numbers, Rows, lengths, to_arrow, to_numpy
from ulara.replay.inputs.source import Source

_Piece = tuple[dict[str, Any], Numbers]


def read_rows(source: Source, layout: Format | Layout) -> Rows:
    """The rows that hold anything, of text in columns or else of Parquet."""
    if not isinstance(layout, Layout):
        return _parquet(source)
    columns, lines = (_separated if layout.separator else _spaced)(source, layout)
    return Rows(source, columns, lines, layout.unread)


def _spaced(source: Source, layout: Layout) -> _Piece:
    blocks, lines = zip(*_blocks_of_words(source, layout), strict=True)
    columns = {role: pa.chunked_array([each[role] for each in blocks]) for role in layout.columns}
    return columns, np.concatenate(lines)


def _blocks_of_words(source: Source, layout: Layout) -> Iterator[_Piece]:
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


def _separated(source: Source, layout: Layout) -> _Piece:
    text, ragged = _under_header(source, layout), list[Any]()
    is_closed = text[-64:].tobytes().rstrip().endswith(b'"')
    pieces: dict[str, list[Any]] = {role: [] for role in layout.columns}
    inner_breaks, merged = [np.zeros(0, int)], [np.zeros(0, int)]
    for cells in _cells(source, layout, text, ragged):
        for role, at in layout.columns.items():
            pieces[role].append(cells[at])
        tall = [column for column in cells if b"\n" in column.buffers()[2].to_pybytes()]
        inner_breaks.append(_matches(tall, "\n", len(cells[0])))
        merged.append(_matches(tall, r"\t.*\n.*\t", len(cells[0])))
    del text
    # Arrow numbers rows, and a quoted cell may take several lines.
    breaks = np.zeros(sum(map(len, inner_breaks)) + len(ragged), np.int32)
    whole = np.ones(len(breaks), bool)
    whole[[row.number - 1 for row in ragged]] = False
    breaks[whole] = np.concatenate(inner_breaks)
    lines = layout.header_line + np.cumsum(breaks + 1) - breaks
    # TSV is often written with no quoting, and then a lone quote would swallow whole rows.
    if layout.separator == "\t" and (swallowing := np.concatenate(merged) > 0).any():
        raise source.error(lines[whole][swallowing.argmax()], "a quote is never closed")
    for row in ragged:
        if row.text.strip(" \t,;|") and not row.text.startswith("# "):
            cause = f"expected {layout.width} columns, found {row.actual_columns}"
            raise source.error(lines[row.number - 1], cause)
    if breaks[-1] and not is_closed:
        raise source.error(lines[-1], "a quote is never closed")
    columns = {role: pa.chunked_array(pieces.pop(role), pa.large_string()) for role in list(pieces)}
    return _filled(columns, lines[whole])


def _matches(columns: list[Any], pattern: str, rows: int) -> Numbers:
    counts = (to_numpy(pc.count_substring_regex(column, pattern)) for column in columns)
    return sum(counts, np.zeros(rows, int))


def _under_header(source: Source, layout: Layout) -> memoryview:
    text = bytearray()
    for _, block in source.blocks():
        text += block
    start = 0
    for _ in range(layout.header_line):
        start = text.find(b"\n", start) + 1 or len(text)
    if start == len(text) or not text.endswith(b"\n"):
        text += b"\n"
    return memoryview(text)[start:]


def _cells(
    source: Source, layout: Layout, text: memoryview, ragged: list[Any]
) -> Iterator[list[Any]]:
    """All the columns, some rows at a time. Rows of another width go to `ragged`."""
    from pyarrow import csv

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    names = [str(at) for at in range(layout.width)]
    try:
        for batch in csv.open_csv(
            pa.py_buffer(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
            csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ):
            yield batch.columns
    except pa.ArrowInvalid as error:
        raise source.error(0, f"a quote is never closed, or a row is too long: {error}") from None


def _parquet(source: Source) -> Rows:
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
