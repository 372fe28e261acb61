"""Cutting text, Parquet and JSON records into `TableRows`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulara.replay.inputs.formats import ColumnLayout, Format
from ulara.replay.inputs.header import Header
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.json_rows import as_cell, read_json_rows
from ulara.replay.inputs.list_cells import spread_lists
from ulara.replay.inputs.rows import (
    Numbers,
    TableRows,
    lengths,
    matches,
    text_column,
    to_arrow,
    to_numpy,
)
from ulara.replay.inputs.table_options import TableOptions

_Piece = tuple[dict[int, Any], Numbers]
"""Columns by position, and each row's line."""


def read_rows(
    source: InputFile,
    layout: Format | ColumnLayout,
    options: TableOptions,
    *,
    judgments: bool = False,
) -> TableRows:
    """Return the rows that hold anything, with their cells trimmed."""
    header: Header | None
    if isinstance(layout, ColumnLayout):
        header, places = layout.header, layout.columns
        wanted = header.wanted if header else list(places.values())
        if layout.separator:
            cells, lines = _separated(source, layout, wanted, judgments=judgments)
        else:
            cells, lines = _spaced(source, layout, wanted)
    else:
        read = _parquet if layout is Format.PARQUET else read_json_rows
        header, cells, lines = read(source, partial(Header, options=options, judgments=judgments))
        places = header.places
    is_trimmed = isinstance(layout, ColumnLayout) and not layout.separator
    for at in [] if is_trimmed else list(cells):
        cells[at] = pc.utf8_trim_whitespace(cells[at])
    rows = TableRows(source, {role: cells[at] for role, at in places.items()}, lines, header)
    rows.rivals = {at: cells.pop(at) for at in list(cells) if at not in places.values()}
    cells.clear()
    if not is_trimmed:
        rows.keep(sum(map(lengths, rows.columns.values()), np.zeros(len(lines), int)) > 0)
    spread_lists(rows)
    return rows


def _spaced(source: InputFile, layout: ColumnLayout, wanted: list[int]) -> _Piece:
    blocks, lines = zip(*_blocks_of_words(source, layout, wanted), strict=True)
    columns = {at: pa.chunked_array([each[at] for each in blocks]) for at in wanted}
    return columns, np.concatenate(lines)


def _blocks_of_words(
    source: InputFile, layout: ColumnLayout, wanted: list[int]
) -> Iterator[_Piece]:
    needed = layout.width if layout.header else max(layout.columns.values()) + 1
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
        if (longer := np.flatnonzero(counts > needed)).size:
            shifted = _has_spaced_id(words.values, starts[longer], counts[longer], needed)
            if shifted.any():
                row = longer[shifted.argmax()]
                raise source.error(
                    lines[row],
                    f"expected {needed} columns, found {counts[row]}: an id seems to hold a space; "
                    "separate the columns with tabs",
                )
        yield {at: words.values.take(to_arrow(starts + at)) for at in wanted}, lines


def _has_spaced_id(words: Any, starts: Numbers, counts: Numbers, needed: int) -> Numbers:
    """Whether each of a run's longer lines has a rank and a score where they belong from its end.

    Such a line has a space in an id, rather than more columns after the tag.
    """

    def is_number(places: Numbers, pattern: str = r"^[-+]?[\d.]+([eE][-+]?\d+)?$") -> Numbers:
        return matches(words.take(to_arrow(places)), pattern)

    ends = starts + counts
    ranks = ends - (needed - 3)
    has_tag_in_place = ~is_number(starts + 5) & is_number(ends - 1)
    found: Numbers = is_number(ranks, r"^\d+$") & is_number(ranks + 1) & ~has_tag_in_place
    return found


def _separated(
    source: InputFile, layout: ColumnLayout, wanted: list[int], *, judgments: bool
) -> _Piece:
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
        # Quepid writes a query that has no rating as a row that ends before the grade.
        if judgments and layout.header and row.actual_columns <= layout.columns.get("grade", 0):
            continue
        if row.text.strip(" \t,;|") and not row.text.startswith("# "):
            cause = f"expected {layout.width} columns, found {row.actual_columns}"
            raise source.error(lines[row.number - 1], cause)
    if breaks[-1] and not is_closed:
        raise source.error(lines[-1], "a quote is never closed")
    return {at: cells[at].cast(pa.large_string()) for at in wanted}, lines[whole]


def _cells(source: InputFile, layout: ColumnLayout) -> tuple[list[Any], list[Any], bool]:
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


def _parquet(
    source: InputFile, read_header: Callable[[Sequence[str]], Header]
) -> tuple[Header, dict[int, Any], Numbers]:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(source.binary.read()))
        schema = file.schema_arrow
        if not (header := read_header(schema.names)).is_table:
            raise header.unknown()
        ids = header.places["request"], header.places["item"]
        cells = {
            at: _as_text(file.read([schema.names[at]])[0], is_id=at in ids)
            for at in header.wanted
            if at in header.places.values() or not pa.types.is_nested(schema.types[at])
        }
    except (pa.ArrowException, OSError) as error:
        cause = f"cannot be read as a Parquet table of plain values: {error}"
        raise source.error(0, cause) from None
    return header, cells, np.arange(1, file.metadata.num_rows + 1)


def _as_text(column: Any, *, is_id: bool) -> Any:
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return text_column(list(map(as_cell, column.to_pylist())))
    if is_id and pa.types.is_floating(column.type):
        # pandas turns whole numbers into floats, and a long one would be written as 1.2e+12.
        column = column.cast(pa.int64())
    empty = pa.Array.from_buffers(pa.large_string(), 1, [None, *[pa.py_buffer(bytes(16))] * 2])
    return pc.coalesce(column.cast(pa.large_string()), empty[0])
