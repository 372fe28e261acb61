"""The Markov chain MC4 (Dwork, Kumar, Naor and Sivakumar, 2001).

A walker on one item picks any item at random, and moves there if a weighted majority prefers it.
With chance `jump` it goes to a random item instead, so that no item traps it. An item's score is
the share of its time that the walker spends there.
"""

from functools import partial

import numpy as np

from ulara.fusion.majority import CANDIDATES, Scoring, by_majority
from ulara.fusion.method import Method, register
from ulara.kernels.compiled import Matrix

_KEPT_BITS = 32


def _stationary(jump: float, beats: Matrix) -> Scoring:
    count = max(len(beats), 1)
    step = (1 - jump) / count
    # As much of the walker's time flows out of each item as flows into it.
    leaving = jump + step * beats.sum(0)
    times = np.linalg.solve(np.diag(leaving) - step * beats, np.full(len(beats), jump / count))
    # Rounding off the solver's noise lets items in symmetrical places tie exactly.
    fractions, exponents = np.frexp(times)
    scores = np.ldexp(np.round(fractions * 2**_KEPT_BITS), exponents - _KEPT_BITS)
    inflows = step * beats * times / leaving[:, None]
    return Scoring(scores, inflows, base=jump / count / leaving, below=(0.0, jump / count))


@register("markov")
def markov(jump: float = 0.15, candidates: int = CANDIDATES) -> Method:
    """Beating an item counts for more, the more items that one beats."""
    if not 1e-6 <= jump < 1:
        raise ValueError("jump must be at least 0.000001, and less than 1")
    return by_majority(partial(_stationary, jump), candidates)
