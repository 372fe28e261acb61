"""Tables with a whole list in each cell of the item's column, as pandas and AutoRAG write them."""

import ast
import json
import re
from typing import Any

import numpy as np

from ulara.replay.inputs.column_names import ORDERING_ROLES
from ulara.replay.inputs.json_rows import as_cell
from ulara.replay.inputs.rows import TableRows, matches, text_column, to_arrow

_OF_EACH_ITEM = ("item", *ORDERING_ROLES, "grade", "text")
_LIST = r"""(?s)^\[\s*(\]|["'\d-].*\])$"""
_LACKS_COMMAS = re.compile(r"""['"]\s+['"]""")
"""NumPy prints its arrays so, and Python would join their texts into one."""


def spread_lists(rows: TableRows) -> None:
    """Give each item of such lists a row of its own. Scores and the like must be lists too."""
    if not (rows.header and len(rows.lines) and matches(rows.columns["item"][:1], _LIST)[0]):
        return
    lists = {role: _lists(rows, role) for role in _OF_EACH_ITEM if role in rows.columns}
    counts = np.array(list(map(len, lists["item"])))
    for role, own in lists.items():
        uneven = np.array(list(map(len, own))) != counts
        rows.refuse(uneven, role, "does not have one value for each item of its row")
    repeated = np.repeat(np.arange(len(counts)), counts)
    for columns in (rows.columns, rows.rivals):
        for key in list(columns):
            columns[key] = columns[key].take(to_arrow(repeated))  # type: ignore[index]
    for role, own in lists.items():
        rows.columns[role] = text_column([as_cell(value) for each in own for value in each])
    rows.lines = rows.lines[repeated]


def _lists(rows: TableRows, role: str) -> list[Any]:
    lists = list(map(_parsed, rows.columns[role].to_pylist()))
    advice = "" if role == "item" else f", or give --column {role}= to leave the column out"
    fault = f'is not a list, as the first item is; write it as ["a", "b"]{advice}'
    rows.refuse(np.array([each is None for each in lists]), role, fault)
    return lists


def _parsed(cell: str) -> list[Any] | None:
    """Read a list of plain values, in JSON or as Python prints it. An empty cell has none."""
    try:
        try:
            values = json.loads(cell or "[]")
        except ValueError:
            values = None if _LACKS_COMMAS.search(cell) else ast.literal_eval(cell)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    is_list = isinstance(values, list)
    return (
        values if is_list and not any(isinstance(v, list | tuple | dict) for v in values) else None
    )
