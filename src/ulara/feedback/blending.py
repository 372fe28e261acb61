"""The weights in force: the unsupervised ones, moved toward what the labels say."""

from collections.abc import Container

import numpy as np

from ulara.feedback.fitting import Fit
from ulara.feedback.influence import fading
from ulara.fusion.weights import Weights


def confidence(fit: Fit) -> float:
    """Return the power of a list's confidence, which falls to a half as labels are trusted.

    Labels put the weight on few rankers, whose swings from request to request no longer cancel.
    """
    return 1 - max(fit.trust, default=0) / 2


def blended(unsupervised: Weights, fit: Fit, now: float, left_out: Container[str]) -> Weights:
    """Let the labelled rankers divide their unsupervised share among them. Others keep theirs.

    The rankers that are `left_out`, being degraded or absent, take no part.
    """
    kept = [place for place, ranker in enumerate(fit.rankers) if ranker not in left_out]
    names, fitted = [fit.rankers[place] for place in kept], np.array(fit.weights)[kept]
    if not fitted.any():
        return unsupervised
    by_ranker = unsupervised.by_ranker.copy()
    own = np.array([by_ranker.setdefault(name, unsupervised.newcomer) for name in names])
    # Without the rankers that a fit leaned on, it says little about the others.
    left = fading(fit.time, now) * fitted.sum() / sum(fit.weights)
    moved = own + left * np.array(fit.trust)[kept] * (fitted * own.sum() / fitted.sum() - own)
    by_ranker.update(zip(names, moved.tolist(), strict=True))
    values = np.array(list(by_ranker.values()))
    relative = Weights.relative(list(by_ranker), values, unsupervised.newcomer)
    return unsupervised._replace(by_ranker=relative.by_ranker, newcomer=relative.newcomer)
