"""Telling an input's format from its first lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import pairwise

from ulara.replay.inputs.column_names import ORDERING_ROLES
from ulara.replay.inputs.header import Header, UnknownFormatError
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.table_options import TableOptions

_SEPARATORS = ("\t", ",", ";", "|", None)
_PREVIEW_LINES = 20
_MESSAGE = re.compile(r'\s*\{.*"(request_id|rankings)"\s*:')
_MESSAGE_FIELDS = {"rankings", "judgments", "shown", "clicks", "scores"}
_JSON_ARRAY = re.compile(r"\s*\[\s*(\{|$)")
_KEY = r'\s*"(\\.|[^"\\])*"\s*:\s*'
_NESTED_JSON = re.compile(rf"\{{({_KEY}[{{\[]|\s*\}})")
# In a folder this keeps out settings, and the weights that replay itself writes.
_JSON_RUN = re.compile(rf'\{{{_KEY}(\[|\{{(\s*\}}|(?!\s*"queries"){_KEY}[-\d]))')
JSON_FORMS = (
    'JSON must be one message on each line, rows such as {"query_id": 1, "doc_id": "a"}, '
    '{"query": {"item": number}} as ranx saves it, or {"query": ["item"]}'
)
_LOG_NAME = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_WHOLE = re.compile(r"[-+]?\d+(\.0*)?")
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[.]?(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)

_TREC_RUN = (("request", 0), ("item", 2), ("rank", 3), ("score", 4))
_TREC_QRELS = (("request", 0), ("item", 2), ("grade", 3))
_MS_MARCO = (("request", 0), ("item", 1), ("rank", 2))
_PYFLAGR = (("request", 0), ("ranker", 1), ("item", 2), ("score", 3))
_JUDGMENTS_IN_WORDS = {
    2: {"request": 0, "item": 1},
    3: {"request": 0, "item": 1, "grade": 2},
    4: dict(_TREC_QRELS),
}
_ITERATIONS = {"Q0", "0"}
"""What TREC's files hold in their second column, which means nothing."""

_ReadHeader = Callable[[Sequence[str]], Header]


class Format(Enum):
    """The formats that need no `ColumnLayout`."""

    EMPTY = auto()
    LOG = auto()
    JSON_RUN = auto()
    JSON_ROWS = auto()
    PARQUET = auto()


@dataclass(frozen=True)
class ColumnLayout:
    """Text in columns: each role's position, the separator (None for spaces), the header's line."""

    columns: dict[str, int]
    separator: str | None
    width: int
    header_line: int = 0
    like_judgments: bool = False
    header: Header | None = None


def detect(
    source: InputFile, options: TableOptions, *, named: bool = True, judgments: bool = False
) -> Format | ColumnLayout:
    """Return the input's format. A file's extension counts only if the user `named` the file."""
    if source.is_parquet:
        return Format.PARQUET
    if source.is_zip:
        raise UnknownFormatError("it is a ZIP archive or a workbook; unpack it, or save it as CSV")
    read_header = partial(Header, options=options, judgments=judgments)
    is_log = bool(named and _LOG_NAME.search(source.name))
    lines = _first_lines(source, read_header, is_log=is_log)
    if isinstance(lines, Format):
        return lines
    if not lines:
        return Format.LOG if is_log else Format.EMPTY
    text = "".join(lines.values()).lstrip()
    if _JSON_ARRAY.match(text):
        if _MESSAGE_FIELDS.intersection(re.findall(r'"(\w+)"\s*:', text)):
            raise UnknownFormatError(f"{JSON_FORMS}; `jq -c '.[]'` turns an array into lines")
        return Format.JSON_ROWS
    if text.startswith("{") and read_header(_nested_fields(text)).is_table:
        return Format.JSON_ROWS
    if fields := _row_fields(next(iter(lines.values()))):
        raise read_header(fields).unknown()
    if (_NESTED_JSON if named else _JSON_RUN).match(text):
        return Format.JSON_RUN
    if layout := _with_header(lines, read_header):
        return layout
    if text.startswith(("{", "[")):
        raise UnknownFormatError(JSON_FORMS)
    rows = [line for line in lines.values() if not line.startswith("#")]
    if names := _unknown_header(rows, judgments=judgments):
        raise read_header(names).unknown()
    layout = _without_header(rows) or (_in_words(rows) if judgments else None)
    if layout and not _has_ids_for_iterations(rows, layout):
        return layout
    if layout := _numbered(rows, read_header):
        return layout
    raise UnknownFormatError(
        "expected a TREC run (topic Q0 item rank score tag), an MS MARCO run (topic item rank), "
        "TREC qrels (topic 0 item grade), JSON, or a header that names a query and an item column, "
        f"such as query_id and doc_id; line {min(lines)} is {lines[min(lines)][:60]!r}"
    )


def _first_lines(
    source: InputFile, read_header: _ReadHeader, *, is_log: bool
) -> dict[int, str] | Format:
    """The first lines that hold anything, by number, or the format as soon as a line shows it.

    A live pipe must not wait for more lines than it takes to tell.
    """
    lines: dict[int, str] = {}
    for number, line in enumerate(source.preview(), 1):
        if not line.strip(" \t\n,;"):
            continue
        if not lines and is_log and line.strip() == "{":
            raise UnknownFormatError("a log has one message on each line; `jq -c .` makes it so")
        # A crash can leave NULs at the start of a log, and its other lines are still good.
        if not lines and "\0" in line and (not is_log or "{\0" in line):
            raise UnknownFormatError("it is not UTF-8 text, gzip or Parquet; save it as UTF-8")
        fields = _row_fields(line)
        if fields and not lines and read_header(fields).is_table:
            return Format.JSON_ROWS
        is_array = _JSON_ARRAY.match(next(iter(lines.values()), line))
        if not is_array and (_MESSAGE.match(line) or (is_log and not fields)):
            return Format.LOG
        lines[number] = line.rstrip("\n")
        # A log may begin with any number of lines that another program wrote.
        if len(lines) >= _PREVIEW_LINES and (is_array or not is_log):
            break
    return lines


def _row_fields(line: str) -> list[str]:
    """The names in a line of JSON, if that could be a table's row and is not a message or a run."""
    try:
        record = json.loads(line) if line.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return []
    if not _MESSAGE_FIELDS.isdisjoint(record):
        return []
    has_cells = any(isinstance(value, str | int | float) for value in record.values())
    return _nested_fields(line) or (list(record) if has_cells else [])


def _nested_fields(text: str) -> list[str]:
    """Return the names at any depth, if the JSON holds a list of records."""
    has_records = re.search(r'"\s*:\s*\[\s*\{', text)
    return list(dict.fromkeys(re.findall(r'"([^"\\]+)"\s*:', text))) if has_records else []


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))
    return [cell.strip() for cell in cells]


def _has_number(cells: Iterable[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _cuts_a_list(cells: list[str]) -> bool:
    """Whether the cells were split at a separator that stands inside a list, such as `[1, 2]`."""
    is_open = any(cell.count("[") > cell.count("]") for cell in cells[:3])
    return is_open and "]" in cells[-1]


def _with_header(lines: dict[int, str], read_header: _ReadHeader) -> ColumnLayout | None:
    # Spaces come last, because a title may well speak of "query" and "document".
    for separator in _SEPARATORS:
        for number, line in lines.items():
            names = _split(line, separator)
            header = read_header(names)
            if not header.is_table or (_shape(names, separator) and _has_number(names)):
                continue
            rows = [_split(row, separator) for later, row in lines.items() if later > number]
            if separator is None and not (rows and len(rows[0]) == len(names)):
                continue
            beir = names == ["query-id", "corpus-id", "score"] and all(
                _WHOLE.fullmatch(row[-1]) for row in rows
            )
            graded = "grade" in header.places and header.places.keys().isdisjoint(ORDERING_ROLES)
            return ColumnLayout(
                header.places, separator, len(names), number, beir or graded, header
            )
    return None


def _unknown_header(lines: list[str], *, judgments: bool) -> list[str] | None:
    """The names in a line that comes before all data, has no number, and is as wide as the next."""
    for line, following in pairwise(lines):
        if any(_shape(_split(line, separator), separator) for separator in _SEPARATORS):
            break
        for separator in _SEPARATORS:
            names, row = _split(line, separator), _split(following, separator)
            is_header = sum(map(bool, names)) > 1 and not (
                _has_number(names) or _cuts_a_list(names)
            )
            # Judgments without a header need have no number either.
            if is_header and len(names) == len(row) and (_has_number(row) or not judgments):
                return names
    return None


def _separators_for(lines: list[str]) -> Sequence[str | None]:
    """Spaces come first, as in TREC's files, unless an id between tabs holds a space."""
    cells = [_split(line, "\t") for line in lines]
    is_tabbed = len({len(row) for row in cells}) == 1 and len(cells[0]) > 2
    has_spaced_id = is_tabbed and any(" " in cell for row in cells for cell in row[:3])
    if is_tabbed:
        # Any commas are then inside the cells.
        return ("\t",) if has_spaced_id else (None, "\t")
    if all(re.match(r"\S+[,;|]\s", line) for line in lines):
        # These spaces only follow the separator.
        return _SEPARATORS
    return None, *_SEPARATORS[:-1]


def _without_header(lines: list[str]) -> ColumnLayout | None:
    for separator in _separators_for(lines):
        rows = [_split(line, separator) for line in lines]
        shapes = Counter(_shape(row, separator) for row in rows)
        shapes.pop((), None)
        # Most lines decide, so that a broken one is reported by its number.
        if not shapes or 2 * shapes.total() < len(rows):
            continue
        shape = shapes.most_common(1)[0][0]
        rows = [row for row in rows if _shape(row, separator) == shape]
        columns = dict(shape)
        if shape == _TREC_QRELS and not all(_WHOLE.fullmatch(row[3]) for row in rows):
            columns = dict(_MS_MARCO, score=3) if _counts_up(rows) else columns
        if shape == _MS_MARCO and not all(_WHOLE.fullmatch(row[2]) for row in rows):
            columns["score"] = columns.pop("rank")
        if shape == _PYFLAGR and len({(row[0], row[1]) for row in rows}) == len(rows):
            continue  # No list has two items, so the second column is not the ranker.
        if "tag" in columns and any(row[1] not in _ITERATIONS for row in rows):
            columns["voter"] = 1  # pyflagr's six columns differ from TREC's only in this one.
        grades = "grade" in columns or (
            columns == dict(_MS_MARCO) and 2 * len({(row[0], row[2]) for row in rows}) <= len(rows)
        )
        return ColumnLayout(columns, separator, min(map(len, rows)), like_judgments=grades)
    return None


def _in_words(lines: list[str]) -> ColumnLayout | None:
    """Judgments without a header whose grades are words, or that are only the relevant pairs."""
    for separator in _SEPARATORS:
        widths = {len(_split(line, separator)) for line in lines}
        if len(widths) == 1 and (width := widths.pop()) in _JUDGMENTS_IN_WORDS:
            return ColumnLayout(_JUDGMENTS_IN_WORDS[width], separator, width)
    return None


def _has_ids_for_iterations(lines: list[str], layout: ColumnLayout) -> bool:
    """Whether what looks like TREC's judgments may be an item with two grades, in that order."""
    if layout.columns != dict(_TREC_QRELS):
        return False
    rows = [row for line in lines if len(row := _split(line, layout.separator)) == 4]
    are_ids = len({row[1] for row in rows}) > 1 and len({(row[0], row[1]) for row in rows}) == len(
        rows
    )
    return are_ids and any(_NUMBER.fullmatch(row[2]) for row in rows)


def _numbered(lines: list[str], read_header: _ReadHeader) -> ColumnLayout | None:
    """Return a table in no known format that has no header.

    The user names its columns by number.
    """
    for separator in _SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        if len(widths := set(map(len, rows))) != 1 or sum(map(bool, rows[0])) < 2:
            continue
        if _cuts_a_list(rows[0]):
            continue
        if separator is None and not _has_number(rows[0]):
            break  # This is prose.
        width = widths.pop()
        header = read_header([f"column{number}" for number in range(1, width + 1)])
        if header.is_table:
            return ColumnLayout(header.places, separator, width, header=header)
        raise UnknownFormatError(
            f"it has {width} columns and no header, and is no TREC or MS MARCO file; add a header "
            "such as query_id and doc_id, or give --column request=column1 --column item=column2 "
            "with the right numbers, and likewise for any ranker, rank, score or grade"
        )
    return None


def _counts_up(rows: list[list[str]]) -> bool:
    """Whether the third column holds ranks, as in ColBERT's runs, rather than judged items."""
    return rows[0][2] in {"0", "1"} and rows[0][1] not in _ITERATIONS


def _shape(row: list[str], separator: str | None) -> tuple[tuple[str, int], ...]:
    """Return the roles of a row's cells, if the row fits a format that has no header."""
    if _cuts_a_list(row):
        return ()
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in row[:5]]
    if len(row) < 5:
        return {3: _MS_MARCO, 4: _TREC_QRELS}.get(len(row), ()) if row and numeric[-1] else ()
    if row[1] == "Q0" or (all(numeric[3:]) and (row[1] == "0" or _WHOLE.fullmatch(row[3]))):
        return _TREC_RUN if len(row) == 5 else (*_TREC_RUN, ("tag", 5))
    is_pyflagr = separator and not any(row[5:]) and numeric[3:] == [True, False]
    return _PYFLAGR if is_pyflagr and row[1] not in _ITERATIONS else ()
