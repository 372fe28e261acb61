"""Each ranker's quality on one labelled request, which the monitor follows over time."""

import numpy as np

from ulara.feedback.example import Example
from ulara.feedback.pairs import grades_of

_DEPTH = 10
_DISCOUNTS = 1 / np.log2(np.arange(_DEPTH) + 2)
_LARGEST = 1e30
"""Scores are clipped to this, so that they fit single precision."""
_STEEPNESS = 4
"""An item's worth to this power falls with its rank about as nDCG's discount does."""


def qualities(example: Example) -> dict[str, tuple[float, float]]:
    """By ranker, how poor its best items' labels are, and its standing in the request.

    The first is minus the mean label of its best ten labelled items, with nDCG's discounts. It is
    not divided by the best possible value, which would fall too when every ranker does. Clicks
    give none, since they depend on the page. The standing is from 0 to 1, and says how high the
    ranker put the items whose labels are above the request's mean.
    """
    labels = example.grade_array() if example.source == "scores" else grades_of(example)
    is_labelled = ~np.isnan(labels)
    worths = example.worth_matrix()[is_labelled].astype(float)
    labels = labels[is_labelled].astype(float).clip(-_LARGEST, _LARGEST)
    gains = (labels - labels.mean()).clip(0)
    standings = gains @ worths**_STEEPNESS / (gains.sum() or 1)
    means = np.full(len(standings), np.nan)
    if example.source != "clicks":
        best = np.argsort(-worths, 0, kind="stable")[:_DEPTH]
        discounts = _DISCOUNTS[: len(best), None] * (np.take_along_axis(worths, best, 0) > 0)
        # A ranker that has none of the labelled items has done as badly as the worst of them.
        totals, means[:] = discounts.sum(0), labels.min()
        np.divide((discounts * labels[best]).sum(0), totals, means, where=totals > 0)
    pairs = zip((-means).tolist(), standings.tolist(), strict=True)
    return dict(zip(example.rankers, pairs, strict=True))
