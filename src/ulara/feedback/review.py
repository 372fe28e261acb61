"""The judgments most likely to be wrong, by their pairwise decision scores."""

import csv
import heapq
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ulara.feedback.example import Example
from ulara.feedback.fitting import Fit
from ulara.feedback.pairs import features_of, grades_of
from ulara.kernels.compiled import Floats

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


class Suspect(NamedTuple):
    """A judgment, with the evidence against it.

    Its pairs are with those of its request's items that have another grade.
    """

    stream: str
    request_id: str
    query: str
    item: str
    grade: float
    looks: str
    """The grade looks `too high` or `too low`."""
    doubt: float
    """The doubt runs from 0 to 1. It orders the suspects, and is not a calibrated chance."""
    decision_score: float
    """This is the mean over its pairs, in logits. Below 0, the rankers contradict the judgment."""
    contradicted: int
    pairs: int
    place: int
    """This is its place by fitted score, among the request's judged items."""
    judged: int
    returned_by: int
    rankers: int
    rival: str
    """The rival is the other item of its worst pair."""


def suspects(stream: str, examples: Iterable[Example], fit: Fit, top: int) -> list[Suspect]:
    """The judgments that the rankers contradict in most of their pairs, most doubtful first.

    Clicks are too noisy to be wrong, and nobody corrects a model's scores, so both are left out.
    """
    judged = [example for example in examples if example.source == "judgments"]
    column_of = {ranker: column for column, ranker in enumerate(fit.rankers)}
    weights = np.array(fit.weights)
    given = np.concatenate([[np.nan], *(example.grade_array() for example in judged)])
    levels = np.unique(given[~np.isnan(given)])
    # On a scale such as 1 to 5, the lowest grade is no better than none.
    lacks_zero = len(levels) > 1 and levels[0] > 0
    found = (
        suspect
        for example in judged
        for suspect in _of_one(
            stream,
            example,
            (example.grade_array() if lacks_zero else grades_of(example)).astype(float),
            features_of(example, column_of) @ weights,
            top,
        )
    )
    return most_doubtful(found, top)


def most_doubtful(found: Iterable[Suspect], top: int) -> list[Suspect]:
    """The first so many, in an order that does not depend on how they came."""
    return heapq.nsmallest(top, found, key=lambda each: (-each.doubt, each))


def _of_one(
    stream: str, example: Example, grades: Floats, scores: Floats, top: int
) -> Iterator[Suspect]:
    is_judged = ~np.isnan(example.grade_array())
    in_order = np.sort(-scores[is_judged])
    returned_by = (example.worth_matrix() > 0).sum(1)
    graded = np.flatnonzero(~np.isnan(grades))
    # This has the sign of each item's mean decision score, and takes no loop over its pairs.
    products = (grades[graded] - grades[graded].mean()) * (scores[graded] - scores[graded].mean())
    rows = graded[is_judged[graded] & (products + products.mean() < 0)]

    gaps, leads = grades[rows, None] - grades[graded], scores[rows, None] - scores[graded]
    decisions, pairs = np.sign(gaps) * leads, (gaps != 0).sum(1)
    contradicted = (decisions < 0).sum(1)
    kept = np.flatnonzero(2 * contradicted > pairs)
    means = (gaps * leads)[kept].sum(1) / np.abs(gaps[kept]).sum(1)
    # A rare grade needs more support, since most errors fall on the grade that few items have.
    odds = np.exp(means.clip(-50, 50)) * (len(graded) - pairs[kept]) / pairs[kept]
    for place in np.argsort(odds, kind="stable")[:top].tolist():
        index = kept[place]
        row, worst = rows[index], (gaps[index] * leads[index]).argmin()
        yield Suspect(
            stream,
            example.request_id,
            example.query or "",
            example.items[row],
            float(f"{grades[row]:g}"),
            "too high" if gaps[index, worst] > 0 else "too low",
            float(1 / (1 + odds[place])),
            float(means[place]),
            int(contradicted[index]),
            int(pairs[index]),
            int(in_order.searchsorted(-scores[row])) + 1,
            len(in_order),
            int(returned_by[row]),
            len(example.rankers),
            example.items[graded[worst]],
        )


def as_csv(found: Iterable[Suspect]) -> str:
    """The suspects as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows([Suspect._fields, *(map(_cell, each) for each in found)])
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return f"{value:g}" if isinstance(value, float) else value
