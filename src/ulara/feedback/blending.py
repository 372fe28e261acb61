"""The weights in force: the unsupervised ones, moved toward what the labels say."""

import numpy as np

from ulara.feedback.drift import drift
from ulara.feedback.fitting import Fit
from ulara.fusion.weights import Weights
from ulara.kernels.compiled import Matrix

_FEWEST_TO_BLAME = 3


def confidence(fit: Fit) -> float:
    """The power of a list's confidence, which falls to 0 as labels are trusted.

    Labels put the weight on few rankers, whose swings from request to request no longer cancel.
    """
    return 1 - max(fit.trust, default=0)


def blended(unsupervised: Weights, fit: Fit, agreement: Matrix) -> Weights:
    """`agreement` is the rankers' recent order agreement, in the order of `unsupervised`.

    The labelled rankers divide their unsupervised share among them, so the others keep theirs.
    The fit must have some weight above 0.
    """
    known = len(unsupervised.by_ranker)
    by_ranker = unsupervised.by_ranker | {
        name: unsupervised.newcomer for name in fit.rankers if name not in unsupervised.by_ranker
    }
    slot_of = {name: slot for slot, name in enumerate(by_ranker)}
    slots = np.array([slot_of[name] for name in fit.rankers])
    weights = np.array(list(by_ranker.values()))

    broken, mended = np.zeros((2, len(slots)))
    if len(watched := np.flatnonzero(slots < known)) >= _FEWEST_TO_BLAME:
        now = agreement[slots[watched, None], slots[watched]]
        broken[watched], mended[watched] = drift(fit.reference, watched, now)

    own = weights[slots]
    fitted = np.array(fit.weights) * own.sum() / sum(fit.weights)
    moved = own + np.array(fit.trust) * (fitted - own)
    weights[slots] = (moved + mended * (own - moved).clip(0)) * (1 - broken)
    relative = Weights.relative(list(by_ranker), weights, unsupervised.newcomer)
    return unsupervised._replace(by_ranker=relative.by_ranker, newcomer=relative.newcomer)
