"""The Comb family (Fox and Shaw, 1994), over scores normalised within each list."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.method import ANZ, MAX, MNZ, SUM, Combine, Method, register
from ulara.kernels.compiled import Floats

# Two steps of a 32-bit float. Scores that differ by less, relative to their size, are one score.
SCORE_NOISE = 2.0**-22


def min_max(lists: Requests) -> Floats:
    """Scale each list's scores from 1 down to 0. If they are equal, all get 1."""
    low, high = (lists.over_list(extreme, lists.scores) for extreme in (np.minimum, np.maximum))
    varied = high - low > SCORE_NOISE * np.maximum(abs(high), abs(low))
    return _ratio(lists.scores - low, high - low, varied)


def by_max(lists: Requests) -> Floats:
    """Divide by the list's best score. If that is not above 0, use min-max instead."""
    high = lists.over_list(np.maximum, lists.scores)
    usable = high > SCORE_NOISE * abs(lists.scores)
    return np.where(usable, _ratio(lists.scores, high, usable), min_max(lists))


def by_sum(lists: Requests) -> Floats:
    """Shift and scale each list's scores so that the lowest is 0 and they add up to 1."""
    scaled = min_max(lists)
    return scaled / lists.over_list(np.add, scaled)


def z_score(lists: Requests) -> Floats:
    """Count standard deviations above the list's mean. If the scores are equal, all get 1."""
    scaled, lengths = min_max(lists), lists.spread(lists.lengths)
    centred = scaled - lists.over_list(np.add, scaled) / lengths
    deviation = np.sqrt(lists.over_list(np.add, centred**2) / lengths)
    return _ratio(centred, deviation, deviation > 0)


def by_distribution(lists: Requests) -> Floats:
    """Map three standard deviations below the mean to 0, and three above it to 1."""
    return np.clip(0.5 + z_score(lists) / 6, 0, 1)


def _ratio(top: Floats, bottom: Floats, defined: np.ndarray) -> Floats:
    quotient: Floats = np.divide(top, bottom, out=np.ones_like(top), where=defined)
    return quotient


NORMALISATIONS: dict[str, Callable[[Requests], Floats]] = {
    "min-max": min_max,
    "max": by_max,
    "sum": by_sum,
    "z-score": z_score,
    "distribution": by_distribution,
}


def _comb(combine: Combine, norm: str = "min-max") -> Method:
    if norm not in NORMALISATIONS:
        raise ValueError(f"norm must be one of {', '.join(NORMALISATIONS)}")
    return Method(NORMALISATIONS[norm], combine)


for _name, _combine in {"combsum": SUM, "combmnz": MNZ, "combmax": MAX, "combanz": ANZ}.items():
    register(_name)(partial(_comb, _combine))
