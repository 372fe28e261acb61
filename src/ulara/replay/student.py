"""Student's t distribution. SciPy has it too, but would add 140 MB to every installation."""

from math import lgamma, log, pi

import numpy as np

_STEP = 1 / 8
_OFFSETS = np.exp(np.arange(-40, 60, _STEP))
"""Over the logarithm of the distance from t, the trapezoid rule is exact to rounding."""


def two_sided_p(t: float, degrees: int) -> float:
    """Return the chance of a statistic at least this far from 0."""
    log_peak = lgamma((degrees + 1) / 2) - lgamma(degrees / 2) - log(degrees * pi) / 2
    density = np.exp(log_peak - (degrees + 1) / 2 * np.log1p((abs(t) + _OFFSETS) ** 2 / degrees))
    return min(1.0, 2 * _STEP * float(density @ _OFFSETS))


def critical_value(p: float, degrees: int) -> float:
    """Return the t whose two-sided p-value is `p`, by bisection."""
    # One degree of freedom has the widest tails, and its critical value is below 1 / p.
    low, high = 0.0, 1 / p
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if two_sided_p(middle, degrees) > p else (low, middle)
    return middle
