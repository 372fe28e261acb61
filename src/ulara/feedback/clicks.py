"""Correcting clicks for position bias, by inverse propensity (Joachims and others, 2017)."""

import numpy as np

from ulara.kernels.compiled import Floats, Indexes

# Clicks also thin out down a page because its items get worse. Putting all of the fall down to
# position would erase what the shown order got right, and more than all would teach its reverse.
_DUE_TO_POSITION = 0.7
_LARGEST_CORRECTION = 30.0
_SLOPES = np.linspace(0, 3, 61)


def gains(clicked: Floats, places: Indexes) -> Floats:
    """Each click over the chance that its place was looked at, with a mean of 1; 0 for no click."""
    if not clicked.any():
        return clicked
    bias = _DUE_TO_POSITION * _slope(clicked, places)
    corrected: Floats = clicked * np.minimum(places**bias, _LARGEST_CORRECTION)
    return corrected * float(clicked.sum() / corrected.sum())


def _slope(clicked: Floats, places: Indexes) -> float:
    """Return the likeliest η, if the click rate falls as place^-η."""
    seen, views = np.unique(places, return_counts=True)
    expected = np.log(seen ** -_SLOPES[:, None] @ views)
    likelihood = -_SLOPES * (clicked @ np.log(places)) - clicked.sum() * expected
    return float(_SLOPES[likelihood.argmax()])
