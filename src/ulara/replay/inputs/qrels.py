"""Judgments from a file."""

import os
from collections.abc import Iterator
from pathlib import Path

from ulara.replay.inputs.formats import Format, detect
from ulara.replay.inputs.header import UnknownFormatError
from ulara.replay.inputs.input_file import InputFile, opened
from ulara.replay.inputs.json_run import read_items
from ulara.replay.inputs.table_options import (
    HIGHEST_GRADE,
    MAY_BE_A_SCORE,
    NOT_A_GRADE,
    TableOptions,
)


def read_qrels(
    path: str | os.PathLike[str], options: TableOptions | None = None
) -> dict[str, dict[str, float]]:
    """`{topic: {item: grade}}`. An item that is judged twice keeps its higher grade.

    Args:
        path: TREC or BEIR qrels, JSON, or a table.
        options: Which columns have which roles, and which grades words stand for.
    """
    qrels: dict[str, dict[str, float]] = {}
    with opened(Path(path)) as source:
        try:
            for topic, item, grade in _judgments(source, options or TableOptions()):
                grades = qrels.setdefault(topic, {})
                grades[item] = max(grade, grades.get(item, grade))
        except UnknownFormatError as error:
            raise source.error(0, str(error)) from None
        if not qrels:
            raise source.error(0, "there are no judgments in it")
    return qrels


def _judgments(source: InputFile, options: TableOptions) -> Iterator[tuple[str, str, float]]:
    layout = detect(source, options, judgments=True)
    if layout is Format.LOG:
        raise source.error(0, "this is a log; judgments are TREC or BEIR qrels, JSON or a table")
    if layout is Format.JSON_RUN:
        for topic, items in read_items(source):
            grades = items if isinstance(items, dict) else dict.fromkeys(items, 1.0)
            for item, grade in grades.items():
                if grade % 1 or abs(grade) > HIGHEST_GRADE:
                    fault = MAY_BE_A_SCORE if grade % 1 else NOT_A_GRADE
                    raise source.error(0, f"query {topic[:60]!r}: the grade {grade} {fault}")
                yield topic, item, int(grade)
    elif layout is not Format.EMPTY:
        # Arrow is slow to import, and JSON does without it.
        from ulara.replay.inputs.columns import read_rows
        from ulara.replay.inputs.graded import read_graded

        yield from read_graded(read_rows(source, layout, options, judgments=True), options)
