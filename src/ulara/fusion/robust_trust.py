"""From the rankers' recent agreement to their weights. docs/quality.md gives the reasons."""

from typing import NamedTuple

import numpy as np

from ulara.fusion.kernels.compiled import Floats, Matrix

COPY_POWER = 4.0
SUPPORT_POWER = 0.75
_RANDOM_BELOW, _SOUND_ABOVE = 0.15, 0.4
_DOUBT = 2.0
_STRAY_SUPPORT = 0.25
"""A floor under the ratio, which fading alone would not lower for a ranker gone off-topic."""
_LEAST_SOUNDNESS = 0.005
_LEAST_DIFFERENCE = 0.05
_LEAST_VOICE = 0.02
_PRIOR_REQUESTS = 0.25
_ROUNDS = 2
_TINY = 1e-100


class Record(NamedTuple):
    """Faded sums over the requests that both rankers of a pair answered."""

    met: Matrix
    """The number of those requests; on the diagonal, of a ranker's own answers, never 0."""
    overlap: Matrix
    order: Matrix
    beyond_chance: Matrix
    """The overlap that short lists have beyond what two random ones would."""
    entries: Floats
    """By ranker: how many of its entries have been evidence of order."""


def weigh(record: Record) -> tuple[Floats, float]:
    """Each ranker's share × support × soundness, and the fair weight for a newcomer."""
    answers = record.met.diagonal()
    met = record.met - np.diag(answers)
    alike = record.overlap / (record.met + _TINY)
    # A copy takes part of the vote only as often as it answers too.
    share = answers / (answers + (alike**COPY_POWER * met).sum(1))

    # A ranker is judged by those that differ from it, and that agree with others in their turn.
    witness = 1 + _LEAST_DIFFERENCE - alike * alike
    np.fill_diagonal(witness, 0)
    heard, ordered, voice = witness * met, witness * record.order, share
    for _ in range(_ROUNDS):
        order = np.maximum(ordered @ voice / (heard @ voice + _TINY), 0)
        voice = share * (_LEAST_VOICE + order / (order.max() + _TINY))

    total = heard @ voice + _TINY
    support = (witness * record.overlap) @ voice / total
    if not support.any():
        return np.ones(len(share)), 1.0

    # Order agreement is about half the overlap for a real ranker, however odd, and 0 for a random
    # one. A list of a few items shows little order, so what it picks can clear it too.
    sense = ordered @ voice + np.maximum((witness * record.beyond_chance) @ voice, 0)
    ratio = sense / total / np.maximum(support, _STRAY_SUPPORT * support.max())
    ratio += _DOUBT / np.sqrt(record.entries + _TINY)
    soundness = ((ratio - _RANDOM_BELOW) / (_SOUND_ABOVE - _RANDOM_BELOW)).clip(_LEAST_SOUNDNESS, 1)

    support += (support.mean() - support) * _PRIOR_REQUESTS / (answers + _PRIOR_REQUESTS)
    weights: Floats = share * support**SUPPORT_POWER * soundness
    return weights, float(weights.sum() / soundness.sum())
