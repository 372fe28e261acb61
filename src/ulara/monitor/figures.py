"""The few numbers that describe a ranker just now."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ulara.kernels.compiled import Matrices, Matrix
from ulara.monitor.rows import Rows, latest
from ulara.monitor.symptoms import worse_labels

FIGURES = ("agreement", "answer_rate", "list_length", "latency_ms", "quality")
FIGURE_COLUMNS = ("length", "latency", "agreement")
"""The rows of requests have these columns for the figures' sake. They are fields of `Lists`."""
RECENT_ROWS = 32


def figures_of(
    rankers: Sequence[str], requests: Sequence[Rows], labels: Sequence[Sequence[Rows]]
) -> Matrix:
    """Return `FIGURES` by ranker, with NaN where there is nothing to measure.

    `labels` has the rows of each source of labels. Each has its own scale, so the largest is used.
    """
    figures = np.full((len(rankers), len(FIGURES)), np.nan)
    rows = latest(requests, FIGURE_COLUMNS, RECENT_ROWS)
    length, latency, agreement = rows.values
    # A ranker's answers are counted from when it was first listed.
    answered = np.where(np.logical_or.accumulate(length >= 0), length > 0, np.nan)
    by_row = np.stack((agreement, answered, np.where(length > 0, length, np.nan), latency), 2)
    means = dict(zip(rows.rankers, weighted_means(terms(by_row).sum(1)), strict=True))
    for place, ranker in enumerate(rankers):
        figures[place, :-1] = means.get(ranker, np.nan)
    # Clicks give no quality, so a source counts only the rows that have one.
    by_source = [latest(own, [worse_labels.NAME], RECENT_ROWS) for own in labels if own]
    if by_source:
        rows = max(by_source, key=lambda own: (~np.isnan(own.values[0])).any(1).sum())
        worse = dict(zip(rows.rankers, weighted_means(terms(rows.values[0]).sum(1)), strict=True))
        figures[:, -1] = [-worse.get(ranker, np.nan) for ranker in rankers]
    return figures


def terms(values: NDArray[Any]) -> Matrices:
    """Values and their counts, which can be weighted and added up; NaN counts for nothing."""
    is_known = ~np.isnan(values)
    return np.stack((np.where(is_known, values, 0.0), is_known))


def weighted_means(added: Matrices) -> Matrix:
    """The means of `terms` that were added up."""
    means: Matrix = added[0] / np.where(added[1], added[1], np.nan)
    return means


def readable(value: float) -> float | None:
    """Return a number to four places, and None for NaN, which JSON lacks."""
    return None if math.isnan(value) else round(float(value), 4) + 0.0
