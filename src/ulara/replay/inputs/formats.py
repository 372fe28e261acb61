"""Telling an input's format from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ulara.replay.inputs.input_file import InputFile

# Each role's column names, with letters and digits only. The first that a table has is taken.
_NAMES = {
    "topic": "requestid queryid qid topicid searchid questionid request topic query question",
    "item": "docno docid documentid itemid corpusid passageid pid productid chunkid did item doc"
    " document passage url id",
    "rank": "rank position pos ranking",
    "score": "score similarity sim relevancescore",
    "distance": "distance dist",
    "ranker": "ranker rankerid rankername system systemid systemname run runid runname runtag"
    " retriever engine tag model method",
    "stream": "stream",
    "time": "time timestamp eventtime datetime ts date",
    "query": "querytext query question",
    "grade": "relevance rel grade label judgment judgement relevant rating",
}
_SEPARATORS = ("\t", ",", ";", "|", None)
_PREVIEW_LINES = 20
_MESSAGE = re.compile(r'\s*\{.*"(request_id|rankings)"\s*:')
_JSON_ARRAY = re.compile(r"\s*\[\s*(\{|$)")
_KEY = r'\s*"(\\.|[^"\\])*"\s*:\s*'
_NESTED_JSON = re.compile(rf"\{{({_KEY}\{{|\s*\}})")
# In a folder this keeps out settings, and the weights that replay itself writes.
_JSON_RUN = re.compile(rf'\{{{_KEY}\{{(\s*\}}|(?!\s*"queries"){_KEY}[-\d])')
_JSON_FORMS = (
    'JSON must be one message on each line, or {"query": {"item": number}} as ranx saves it'
)
_LOG_NAME = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_NOT_IN_NAMES = re.compile(r"[\W_]")
_WHOLE = re.compile(r"[-+]?\d+(\.0*)?")
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[.]?(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)

_TREC_RUN = (("topic", 0), ("item", 2), ("rank", 3), ("score", 4))
_TREC_QRELS = (("topic", 0), ("item", 2), ("grade", 3))
_MS_MARCO = (("topic", 0), ("item", 1), ("rank", 2))


class Format(Enum):
    """The formats that need no `Layout`."""

    EMPTY = auto()
    LOG = auto()
    JSON_RUN = auto()
    PARQUET = auto()


@dataclass(frozen=True)
class Layout:
    """Text in columns: each role's position, the separator (None for spaces), the header's line."""

    columns: dict[str, int]
    separator: str | None
    width: int
    header_line: int = 0
    like_judgments: bool = False
    unread: Sequence[str] = ()
    """The names of the columns that have no role."""


class UnknownFormatError(Exception):
    """The input is in none of the formats. The text says what was expected."""


def detect(source: InputFile, *, named: bool = True) -> Format | Layout:
    """The input's format. A file's extension counts only if the user `named` the file."""
    if source.is_parquet:
        return Format.PARQUET
    is_log = named and _LOG_NAME.search(source.name)
    lines: dict[int, str] = {}
    for number, line in enumerate(source.preview(), 1):
        if not lines and _JSON_ARRAY.match(line):
            raise UnknownFormatError(f"{_JSON_FORMS}; `jq -c '.[]'` turns an array into lines")
        if not lines and is_log and line.strip() == "{":
            raise UnknownFormatError("a log has one message on each line; `jq -c .` makes it so")
        # A crash can leave NULs at the start of a log, and its other lines are still good.
        if not lines and "\0" in line and (not is_log or "{\0" in line):
            raise UnknownFormatError("it is not UTF-8 text, gzip or Parquet; save it as UTF-8")
        # A live pipe must not wait for more lines than it takes to tell.
        if is_log or _MESSAGE.match(line):
            return Format.LOG
        if line.strip(" \t\n,;"):
            lines[number] = line.rstrip("\n")
        if len(lines) == _PREVIEW_LINES:
            break
    text = "".join(lines.values()).lstrip()
    if not text:
        return Format.LOG if is_log else Format.EMPTY
    if (_NESTED_JSON if named else _JSON_RUN).match(text):
        return Format.JSON_RUN
    if layout := _with_header(lines) or _without_header(list(lines.values())):
        return layout
    if text.startswith(("{", "[")):
        raise UnknownFormatError(_JSON_FORMS)
    raise UnknownFormatError(
        "expected a TREC run (topic Q0 item rank score tag), an MS MARCO run (topic item rank), "
        "TREC qrels (topic 0 item grade), JSON, or a header that names a query and an item column, "
        f"such as query_id and doc_id; line {min(lines)} is {lines[min(lines)][:60]!r}"
    )


def roles(header: Sequence[str]) -> dict[str, int]:
    """The position of each column that is understood; none unless it has queries and items."""
    names = [_NOT_IN_NAMES.sub("", name.lower()) for name in header]
    if set(names).isdisjoint(_NAMES["topic"].split()):
        return {}
    found: dict[str, int] = {}
    for role, known in _NAMES.items():
        for name in known.split():
            if name in names and names.index(name) not in found.values():
                found[role] = names.index(name)
                break
    return found if {"topic", "item"} <= found.keys() else {}


def unread(header: Sequence[str], places: dict[str, int]) -> list[str]:
    """The names of the other columns. pandas writes its index with none."""
    return [name for at, name in enumerate(header) if name and at not in places.values()]


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))
    return [cell.strip() for cell in cells]


def _with_header(lines: dict[int, str]) -> Layout | None:
    # Spaces come last, because a title may well speak of "query" and "document".
    for separator in _SEPARATORS:
        for number, line in lines.items():
            header = _split(line, separator)
            columns = roles(header)
            if not columns or (_shape(header) and any(map(_NUMBER.fullmatch, header))):
                continue
            rows = [_split(row, separator) for later, row in lines.items() if later > number]
            if separator is None and not (rows and len(rows[0]) == len(header)):
                continue
            ordered = columns.keys() & {"rank", "score", "distance"}
            beir = header == ["query-id", "corpus-id", "score"] and all(
                _WHOLE.fullmatch(row[-1]) for row in rows
            )
            judgments = beir or ("grade" in columns and not ordered)
            return Layout(
                columns, separator, len(header), number, judgments, unread(header, columns)
            )
    return None


def _without_header(lines: list[str]) -> Layout | None:
    lines = [line for line in lines if not line.startswith("#")]
    for separator in (None, *_SEPARATORS[:-1]):
        rows = [_split(line, separator) for line in lines]
        shapes = Counter(map(_shape, rows))
        shapes.pop((), None)
        # Most lines decide, so that a broken one is reported by its number.
        if not shapes or 2 * shapes.total() < len(rows):
            continue
        shape = shapes.most_common(1)[0][0]
        rows = [row for row in rows if _shape(row) == shape]
        columns = dict(shape)
        if shape == _TREC_QRELS and not all(_WHOLE.fullmatch(row[3]) for row in rows):
            columns = dict(_MS_MARCO, score=3) if _counts_up(rows) else columns
        if shape == _MS_MARCO and not all(_WHOLE.fullmatch(row[2]) for row in rows):
            columns["score"] = columns.pop("rank")
        grades = "grade" in columns or (
            columns == dict(_MS_MARCO) and 2 * len({(row[0], row[2]) for row in rows}) <= len(rows)
        )
        return Layout(columns, separator, min(map(len, rows)), like_judgments=grades)
    return None


def _counts_up(rows: list[list[str]]) -> bool:
    """Whether the third column holds ranks, as in ColBERT's runs, rather than judged items."""
    return rows[0][2] in {"0", "1"} and rows[0][1] not in {"0", "Q0"}


def _shape(row: list[str]) -> tuple[tuple[str, int], ...]:
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in row[:5]]
    if len(row) >= 5 and (all(numeric[3:]) or row[1] == "Q0"):
        return _TREC_RUN if len(row) == 5 else (*_TREC_RUN, ("tag", 5))
    return {3: _MS_MARCO, 4: _TREC_QRELS}.get(len(row), ()) if row and numeric[-1] else ()
