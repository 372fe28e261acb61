"""The few numbers that describe a ranker just now."""

import math

import numpy as np

from ulara.kernels.compiled import Matrices, Matrix
from ulara.monitor import state as at

FIGURES = ("agreement", "answer_rate", "list_length", "latency_ms")
_COUNTS = [at.SHORT_COUNT, at.FIRST_COUNT, at.ANSWERS, at.TIMED]


def figures(own: Matrix) -> Matrix:
    """By slot, the recent means that `FIGURES` names; NaN where nothing has been measured."""
    return np.where(own[:, _COUNTS] > 0, own[:, at.AGREEMENT : at.LATENCY + 1], np.nan)


def terms(values: Matrix) -> Matrices:
    """Values and their counts, which can be weighted and added up; NaN counts for nothing."""
    return np.stack((np.nan_to_num(values), ~np.isnan(values)))


def weighted_means(added: Matrices) -> Matrix:
    """The means of `terms` that were added up."""
    means: Matrix = added[0] / np.where(added[1], added[1], np.nan)
    return means


def readable(value: float) -> float | None:
    """A count as it is, another number to four places, and None for NaN, which JSON lacks."""
    if isinstance(value, int):
        return value
    return None if math.isnan(value) else round(float(value), 4) + 0.0
