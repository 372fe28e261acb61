"""Judgments from a file."""

import os
from collections.abc import Iterator
from pathlib import Path

from ulara.replay.inputs.formats import Format, Layout, UnknownFormatError, detect
from ulara.replay.inputs.input_file import InputFile, opened
from ulara.replay.inputs.json_run import read_numbers

# trec_eval sets aside memory for every grade up to the highest.
_HIGHEST_GRADE = 10**6
_NOT_A_GRADE = f"is not a whole number within ±{_HIGHEST_GRADE}"


def read_qrels(path: str | os.PathLike[str]) -> dict[str, dict[str, int]]:
    """`{topic: {item: grade}}` from TREC or BEIR qrels, ranx JSON or a table.

    An item judged twice keeps its higher grade, so the order of the lines does not matter.
    """
    qrels: dict[str, dict[str, int]] = {}
    with opened(Path(path)) as source:
        try:
            for topic, item, grade in _judgments(source):
                grades = qrels.setdefault(topic, {})
                grades[item] = max(grade, grades.get(item, grade))
        except UnknownFormatError as error:
            raise source.error(0, str(error)) from None
        if not qrels:
            raise source.error(0, "there are no judgments in it")
    return qrels


def _judgments(source: InputFile) -> Iterator[tuple[str, str, int]]:
    layout = detect(source)
    if layout is Format.LOG:
        raise source.error(0, "this is a log; judgments are TREC or BEIR qrels, JSON or a table")
    if layout is Format.JSON_RUN:
        for topic, grades in read_numbers(source):
            for item, grade in grades.items():
                if grade % 1 or abs(grade) > _HIGHEST_GRADE:
                    raise source.error(0, f"query {topic[:60]!r}: the grade {grade} {_NOT_A_GRADE}")
                yield topic, item, int(grade)
    elif layout is not Format.EMPTY:
        yield from _from_rows(source, layout)


def _from_rows(source: InputFile, layout: Format | Layout) -> Iterator[tuple[str, str, int]]:
    from ulara.replay.inputs.columns import read_rows
    from ulara.replay.inputs.rows import lengths

    rows = read_rows(source, layout)
    columns = rows.columns
    if "grade" not in columns:
        # BEIR calls the grade a score, and three bare columns look like an MS MARCO run.
        bare = isinstance(layout, Layout) and not layout.header_line
        others = columns.keys() - {"topic", "item", "query"}
        if others != {"score"} and not (bare and others == {"rank"}):
            raise source.error(0, "this looks like a run: it has no relevance or grade column")
        columns["grade"] = columns[others.pop()]
    for role in ("topic", "item"):
        rows.refuse(lengths(columns[role]) == 0, role, "")
    grades = rows.numbers("grade")
    rows.refuse((grades % 1 != 0) | (abs(grades) > _HIGHEST_GRADE), "grade", _NOT_A_GRADE)
    topics, items = columns["topic"].to_pylist(), columns["item"].to_pylist()
    return zip(topics, items, grades.astype(int).tolist(), strict=True)
