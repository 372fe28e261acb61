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
        return _parquet(source)
    columns, lines = (_separated if layout.separator else _joined)(source, layout)
    return Rows(source, columns, lines, layout.width > len(columns))


def _joined(source: Source, layout: Layout) -> _Piece:
    blocks, lines = zip(*_spaced(source, layout), strict=True)
    columns = {
        role: pa.concat_arrays([each.pop(role) for each in blocks]) for role in layout.columns
    }
    return columns, np.concatenate(lines)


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


def _separated(source: Source, layout: Layout) -> _Piece:
    cells, ragged, is_closed = _cells(source, layout)

    def per_row(count: Any, pattern: str) -> Any:
        return sum(to_numpy(count(column, pattern).combine_chunks()) for column in cells)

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
    columns = {role: cells[at] for role, at in layout.columns.items()}
    cells.clear()
    return _filled(columns, lines[whole])


def _cells(source: Source, layout: Layout) -> tuple[list[Any], list[Any], bool]:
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
    return table.columns, ragged, text[-64:].rstrip().endswith(b'"')


def _parquet(source: Source) -> Rows:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(source.binary.read()))
        names = file.schema_arrow.names
        if not (places := roles(names)):
            raise UnknownFormatError(
                f"expected a query and an item column, such as query_id and doc_id, in {names[:20]}"
            )
        empty = pa.Array.from_buffers(pa.large_string(), 1, [None, *[pa.py_buffer(bytes(16))] * 2])
        columns = {
            role: pc.coalesce(file.read([names[at]])[0].cast(pa.large_string()), empty[0])
            for role, at in places.items()
        }
    except (pa.ArrowException, OSError) as error:
        raise source.error(
            0, f"cannot be read as a Parquet table of plain values: {error}"
        ) from None
    return Rows(
        source,
        *_filled(columns, np.arange(1, file.metadata.num_rows + 1)),
        len(names) > len(places),
    )


def _filled(columns: dict[str, Any], lines: Numbers) -> _Piece:
    """Trim the cells and drop empty rows, in place so that only one column is ever held twice."""
    for role in list(columns):
        columns[role] = pc.utf8_trim_whitespace(columns[role])
        columns[role] = columns[role].combine_chunks()
    kept = np.flatnonzero(sum(map(lengths, columns.values())))
    if len(kept) < len(lines):
        for role in list(columns):
            columns[role] = columns[role].take(to_arrow(kept))
    return columns, lines[kept]
