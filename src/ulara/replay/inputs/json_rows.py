"""A table as JSON records, on lines or in an array, which may hold further records in lists."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ulara.replay.inputs.column_names import ROLES, simplified
from ulara.replay.inputs.header import Header, listed
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.rows import Numbers, text_column

_ITEM_NAMES = {name for group in ROLES["item"][:-1] for name in group}


def read_json_rows(
    source: InputFile, read_header: Callable[[Sequence[str]], Header]
) -> tuple[Header, dict[int, Any], Numbers]:
    """Return the header, the wanted columns by position, and each row's line, or 0 in an array."""
    cells: dict[str, list[bytes]] = defaultdict(list)
    lines: list[int] = []
    for line, record in _records(source):
        if not isinstance(record, dict):
            raise source.error(line, 'each row must be an object, such as {"query_id": 1}')
        for row in _rows(record, {}, partial(source.error, line)):
            for name, value in row.items():
                column = cells[name]
                column += [b""] * (len(lines) - len(column))
                column.append(as_cell(value))
            lines.append(line)
    if not (header := read_header(list(cells))).is_table:
        raise header.unknown()
    columns = list(cells.values())
    padded = {at: columns[at] + [b""] * (len(lines) - len(columns[at])) for at in header.wanted}
    return header, {at: text_column(each) for at, each in padded.items()}, np.array(lines)


def _rows(
    record: dict[str, Any], outer: dict[str, Any], error: Callable[[str], Exception]
) -> Iterator[dict[str, Any]]:
    """A record that holds a list of hits or ratings gives a row for each, with its own fields too.

    The fields of an object in a record get names such as `query.text`.
    """
    row, nested = dict(outer), {}
    for name, value in record.items():
        if isinstance(value, dict):
            row |= {f"{name}.{inner}": each for inner, each in value.items()}
        elif isinstance(value, list) and all(isinstance(each, dict) for each in value):
            nested[name] = value
        else:
            row[name] = value
    # A row that has its item may hold lists of other things, such as authors.
    if not nested or _ITEM_NAMES.intersection(map(simplified, record.keys() - nested.keys())):
        yield row
        return
    if len(filled := [name for name, each in nested.items() if each]) > 1:
        raise error(f"a record has several lists, {listed(filled)}; keep one, as with `jq`")
    for name in filled:
        for each in nested[name]:
            yield from _rows(each, row, error)


def _records(source: InputFile) -> Iterator[tuple[int, Any]]:
    text = b"".join(block for _, block in source.blocks(whole_lines=False))
    if text.lstrip().startswith(b"["):
        return ((0, record) for record in _parsed(source, text, 1))
    if re.match(rb"\s*\{\s*\n", text):
        return iter([(0, _parsed(source, text, 1))])
    numbered = enumerate(text.split(b"\n"), 1)
    return ((number, _parsed(source, line, number)) for number, line in numbered if line.strip())


def _parsed(source: InputFile, text: bytes, first_line: int) -> Any:
    """The standard library's parser also reads the NaN that its writer puts out."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise source.error(
            first_line + error.lineno - 1, f"JSON is malformed: {error.msg}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise source.error(first_line, f"JSON cannot be read: {error}") from None


def as_cell(value: object) -> bytes:
    """Return a value as a table's text. A list is written as JSON."""
    if isinstance(value, list):
        return json.dumps(value, default=str).encode()
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas turns whole ids into floats.
    is_nan = isinstance(value, float) and math.isnan(value)
    is_empty = value is None or is_nan or isinstance(value, dict)
    return b"" if is_empty else str(value).encode(errors="replace")
