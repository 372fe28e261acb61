"""Each ranker's quality on one labelled request, which the monitor follows over time."""

from math import isnan

import numpy as np

from ulara.feedback.example import Example
from ulara.feedback.pairs import grades_of

_DEPTH = 10
_DISCOUNTS = 1 / np.log2(np.arange(_DEPTH) + 2)
_LARGEST = 1e100
"""Scores are clipped to this, so that their squares stay finite."""


def qualities(example: Example) -> dict[str, float]:
    """By ranker, the mean label of its best ten labelled items, with nDCG's discounts.

    It is not divided by the best possible value, which would fall too when every ranker does.
    Clicks measure no ranker, since they depend on the page that the weights made.
    """
    if example.source == "clicks":
        return {}
    labels = example.grade_array() if example.source == "scores" else grades_of(example)
    is_labelled = ~np.isnan(labels)
    worths, labels = example.worth_matrix()[is_labelled], labels[is_labelled].astype(float)
    best = np.argsort(-worths, 0, kind="stable")[:_DEPTH]
    discounts = _DISCOUNTS[: len(best), None] * (np.take_along_axis(worths, best, 0) > 0)
    totals = discounts.sum(0)
    means = (discounts * labels.clip(-_LARGEST, _LARGEST)[best]).sum(0) / np.where(
        totals, totals, np.nan
    )
    return {
        r: mean for r, mean in zip(example.rankers, means.tolist(), strict=True) if not isnan(mean)
    }
