"""A table as JSON records, one on each line or in an array, as pandas saves it."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ulara.replay.inputs.header import Header
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.rows import Numbers, text_column


def read_json_rows(
    source: InputFile, read_header: Callable[[Sequence[str]], Header]
) -> tuple[Header, dict[int, Any], Numbers]:
    """The header, the wanted columns by position, and each row's line, or 0 in an array."""
    cells: dict[str, list[bytes]] = defaultdict(list)
    lines: list[int] = []
    for line, record in _records(source):
        if not isinstance(record, dict):
            raise source.error(line, 'each row must be an object, such as {"query_id": 1}')
        for name, value in record.items():
            column = cells[name]
            column += [b""] * (len(lines) - len(column))
            column.append(_cell(value))
        lines.append(line)
    if not (header := read_header(list(cells))).is_table:
        raise header.unknown()
    columns = list(cells.values())
    padded = {at: columns[at] + [b""] * (len(lines) - len(columns[at])) for at in header.wanted}
    return header, {at: text_column(each) for at, each in padded.items()}, np.array(lines)


def _records(source: InputFile) -> Iterator[tuple[int, Any]]:
    text = b"".join(block for _, block in source.blocks(whole_lines=False))
    if text.lstrip().startswith(b"["):
        return ((0, record) for record in _parsed(source, text, 1))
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


def _cell(value: object) -> bytes:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas turns whole ids into floats.
    is_nan = isinstance(value, float) and math.isnan(value)
    is_empty = value is None or is_nan or isinstance(value, list | dict)
    return b"" if is_empty else str(value).encode(errors="replace")
