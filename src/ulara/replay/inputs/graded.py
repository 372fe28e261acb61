"""From the rows of a table to judgments."""

import logging
from collections.abc import Iterator, Mapping
from shlex import quote

import numpy as np

from ulara.replay.inputs.column_names import ORDERING_ROLES
from ulara.replay.inputs.doubts import check_rivals
from ulara.replay.inputs.header import listed
from ulara.replay.inputs.rows import NO_VALUE, TableRows, lengths, matches, text_column, to_arrow
from ulara.replay.inputs.table_options import (
    HIGHEST_GRADE,
    MAY_BE_A_SCORE,
    NOT_A_GRADE,
    TableOptions,
)

_MOST_WORDS = 8

_log = logging.getLogger(__name__)


def read_graded(rows: TableRows, options: TableOptions) -> Iterator[tuple[str, str, float]]:
    """Return each rated row's topic, item and grade."""
    is_named = "grade" in rows.columns
    _find_grades(rows)
    check_rivals(rows, judgments=True)
    if rows.header:
        rows.header.report(rows.source.name, ("request", "item", "grade"))
    if "grade" in rows.columns and len(rows.lines):
        _replace_words(rows, options.grades)
        if (unrated := matches(rows.columns["grade"], NO_VALUE)).any():
            _log.warning("%s: rows with no grade, passed over: %d", rows.source.name, unrated.sum())
            rows.keep(~unrated)
    if not len(rows.lines):
        return iter(())
    for role in ("request", "item"):
        rows.refuse(lengths(rows.columns[role]) == 0, role, "")
    grades = np.ones(len(rows.lines))
    if "grade" in rows.columns:
        grades = rows.numbers("grade")
        rows.refuse(abs(grades) > HIGHEST_GRADE, "grade", NOT_A_GRADE)
        if not is_named:
            rows.refuse(grades % 1 != 0, "grade", MAY_BE_A_SCORE)
    topics, items = rows.columns["request"].to_pylist(), rows.columns["item"].to_pylist()
    values = grades if (grades % 1).any() else grades.astype(int)
    return zip(topics, items, values.tolist(), strict=True)


def _find_grades(rows: TableRows) -> None:
    """Give a column the role of the grade, unless the file only lists the relevant pairs."""
    columns, header = rows.columns, rows.header
    if "grade" in columns or (header and "grade" in header.chosen):
        return
    others = columns.keys() - {"request", "item", "query", "text"}
    # BEIR calls the grade a score, and three bare columns look like an MS MARCO run.
    if others == {"score"} or (not header and others == {"rank"}):
        columns["grade"] = columns.pop(role := others.pop())
        if header:
            header.places["grade"] = header.places.pop(role)
    elif not others.isdisjoint(ORDERING_ROLES):
        advice = "; if it has, give --column grade=NAME" if header else ""
        raise rows.source.error(0, f"this looks like a run: it has no column of grades{advice}")
    elif header and header.unread:
        question = (
            f"cannot tell which column is the grade, among {listed(header.unread)}; say so with "
            "--column grade=NAME, or give --column grade= if every row is relevant"
        )
        raise rows.source.error(0, header.question(question))


def _replace_words(rows: TableRows, grades: Mapping[str, int]) -> None:
    """Put each word's number in its place, or ask for the numbers that are not known."""
    codes, texts = rows.distinct("grade")
    numbers = text_column([str(grades.get(text.casefold(), text)).encode() for text in texts])
    is_word = matches(numbers, r"^\pL") & ~matches(numbers, NO_VALUE)
    if is_word.any():
        words = sorted({texts[at] for at in np.flatnonzero(is_word).tolist()})
        options = " ".join(f"--grade {quote(f'{word[:60]}=N')}" for word in words[:_MOST_WORDS])
        more = " and so on" if len(words) > _MOST_WORDS else ""
        cause = f"grades are words; give each a number, with 0 for not relevant: {options}{more}"
        raise rows.error(int(is_word[codes].argmax()), cause)
    rows.columns["grade"] = numbers.take(to_arrow(codes))
