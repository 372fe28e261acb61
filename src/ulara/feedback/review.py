"""The judgments most likely to be wrong, by their pairwise decision scores."""

import csv
import heapq
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ulara.feedback.example import Example
from ulara.feedback.fitting import Fit
from ulara.feedback.pairs import features_of, grades_of
from ulara.kernels.compiled import Floats

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_CONTRARY_SHARE = 2 / 3
"""The scale looks reversed if the grades oppose the rankers in over this share of requests."""
_LEAST_TO_LOOK_REVERSED = 3
REVERSED = (
    "In most requests the grades run against most rankers. Is the scale reversed? A higher grade "
    "must mean a better item. If it does, those rankers are poor."
)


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
    """The rival is the other item of its worst pair, of those that accuse no other judgment."""
    key: str
    """The key tells the request from others under the same id."""


class Reviewed(NamedTuple):
    """A judgment that a person has confirmed or corrected, and that is no longer doubted."""

    stream: str
    request_id: str
    query: str
    item: str
    grade: float
    earlier_grade: float
    key: str


class Review(NamedTuple):
    """All that a review of one stream's judgments finds."""

    suspects: list[Suspect]
    reviewed: list[Reviewed]
    """The newest come first."""
    looks_reversed: bool


def review(stream: str, examples: Iterable[Example], fit: Fit | None, top: int) -> Review:
    """Return the judgments that the rankers contradict in most of their pairs, most doubtful first.

    Clicks are too noisy to be wrong, and nobody corrects a model's scores, so both are left out.
    """
    judged = [example for example in examples if example.source == "judgments"]
    given = np.concatenate([[np.nan], *(example.grade_array() for example in judged)])
    levels = np.unique(given[~np.isnan(given)])
    # On a scale such as 1 to 5, the lowest grade is no better than none.
    lacks_zero = len(levels) > 1 and levels[0] > 0
    grades = [
        (each.grade_array() if lacks_zero else grades_of(each)).astype(float) for each in judged
    ]
    scores = [example.worth_matrix().sum(1, dtype=float) for example in judged]
    looks_reversed = _looks_reversed(grades, scores)
    # A fit that trusts no ranker, as after reversed grades, would contradict nothing.
    if fit and any(fit.weights):
        column_of = {ranker: column for column, ranker in enumerate(fit.rankers)}
        scores = [features_of(example, column_of) @ np.array(fit.weights) for example in judged]
    found = (
        suspect
        for own in zip(judged, grades, scores, strict=True)
        for suspect in _of_one(stream, *own)
        if suspect.item not in own[0].reviewed
    )
    return Review(
        most_doubtful(found, top), list(islice(_reviewed(stream, judged), top)), looks_reversed
    )


def _looks_reversed(grades: Sequence[Floats], scores: Sequence[Floats]) -> bool:
    trends = []
    for own, score in zip(grades, scores, strict=True):
        if len(np.unique(graded := own[~np.isnan(own)])) > 1:
            trends.append((graded - graded.mean()) @ score[~np.isnan(own)])
    contrary = sum(trend < 0 for trend in trends)
    return bool(contrary >= _LEAST_TO_LOOK_REVERSED and contrary > _CONTRARY_SHARE * len(trends))


def _reviewed(stream: str, judged: Iterable[Example]) -> Iterator[Reviewed]:
    for example in sorted(judged, key=lambda each: (each.time, each.serial), reverse=True):
        for item, earlier in reversed(list(example.reviewed.items())):
            grade = _as_written(example.grade_array()[example.items.index(item)])
            names = stream, example.request_id, example.query or "", item
            yield Reviewed(*names, grade, _as_written(earlier), example.key)


def _as_written(grade: float) -> float:
    """Grades are stored in single precision, in which 0.1 is 0.10000000149."""
    return float(f"{grade:g}")


def most_doubtful(found: Iterable[Suspect], top: int) -> list[Suspect]:
    """Return the first so many, in an order that does not depend on how they came."""
    return heapq.nsmallest(top, found, key=lambda each: (-each.doubt, each))


def _of_one(stream: str, example: Example, grades: Floats, scores: Floats) -> Iterator[Suspect]:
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
    # A label may put only one other on the list, and none if it is on the list itself. Otherwise
    # a single wrong one would make all that it is paired with look wrong.
    is_spent = np.zeros(len(graded), bool)
    for place in np.argsort(odds, kind="stable").tolist():
        index = kept[place]
        row, against = rows[index], np.where(is_spent, 0, gaps[index] * leads[index])
        if against[worst := against.argmin()] >= 0:
            continue
        is_spent[[worst, graded.searchsorted(row)]] = True
        yield Suspect(
            stream,
            example.request_id,
            example.query or "",
            example.items[row],
            _as_written(grades[row]),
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
            example.key,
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
