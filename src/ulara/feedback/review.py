"""The judgments most likely to be wrong, by their pairwise decision scores."""

import csv
import heapq
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ulara.feedback.example import Example
from ulara.feedback.fitting import Fit
from ulara.feedback.pairs import features_of, grades_of
from ulara.kernels.compiled import Floats

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


class Suspect(NamedTuple):
    """A judgment, with the evidence against it.

    Its pairs are with its request's items on the other side of relevant.
    """

    stream: str
    request_id: str
    query: str
    item: str
    grade: float
    looks: str
    """`too high` or `too low`."""
    doubt: float
    """From 0 to 1. It orders the suspects, and is not a calibrated chance."""
    decision_score: float
    """The mean over its pairs, in logits; negative where the rankers contradict the judgment."""
    contradicted: int
    pairs: int
    place: int
    """By fitted score, among the request's judged items."""
    judged: int
    returned_by: int
    rankers: int
    rival: str
    """The other item of its worst pair."""


def suspects(stream: str, examples: Iterable[Example], fit: Fit, top: int) -> list[Suspect]:
    """The most doubtful judgments first. Clicks are too noisy to be wrong, and are left out."""
    column_of = {ranker: column for column, ranker in enumerate(fit.rankers)}
    weights = np.array(fit.weights)
    found = (
        suspect
        for example in examples
        if not example.is_clicks
        for suspect in _of_one(stream, example, column_of, weights, top)
    )
    return most_doubtful(found, top)


def most_doubtful(found: Iterable[Suspect], top: int) -> list[Suspect]:
    """The first so many, in an order that does not depend on how they came."""
    return heapq.nsmallest(top, found, key=lambda each: (-each.doubt, each))


def _of_one(
    stream: str, example: Example, column_of: Mapping[str, int], weights: Floats, top: int
) -> Iterator[Suspect]:
    grades, scores = grades_of(example), features_of(example, column_of) @ weights
    is_judged = ~np.isnan(example.grade_array())
    in_order = np.sort(-scores[is_judged])
    returned_by = (example.worth_matrix() > 0).sum(1)
    line = max(0.0, float(np.nanmin(grades)))
    high, low = np.flatnonzero(grades > line), np.flatnonzero(grades <= line)
    if not len(high):
        return
    for own, other, sign, looks in ((high, low, 1, "too high"), (low, high, -1, "too low")):
        decisions = sign * (scores[own, None] - scores[other])
        means = decisions.mean(1)
        # A rare verdict needs more support: most errors fall on the side that has few labels.
        odds = np.exp(means.clip(-50, 50)) * len(own) / len(other)
        judged = np.flatnonzero(is_judged[own])
        for index in judged[np.argsort(odds[judged], kind="stable")[:top]].tolist():
            row = own[index]
            yield Suspect(
                stream,
                example.request_id,
                example.query or "",
                example.items[row],
                float(f"{grades[row]:g}"),
                looks,
                float(1 / (1 + odds[index])),
                float(means[index]),
                int((decisions[index] < 0).sum()),
                len(other),
                int(in_order.searchsorted(-scores[row])) + 1,
                len(in_order),
                int(returned_by[row]),
                len(example.rankers),
                example.items[other[decisions[index].argmin()]],
            )


def as_csv(found: Iterable[Suspect]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    csv.writer(text).writerows([Suspect._fields, *(map(_cell, each) for each in found)])
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return f"{value:g}" if isinstance(value, float) else value
