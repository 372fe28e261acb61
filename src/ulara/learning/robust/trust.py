"""From the rankers' recent agreement to their weights. docs/quality.md gives the reasons."""

from collections.abc import Sequence

import numpy as np

from ulara.fusion.weights import Weights
from ulara.kernels.compiled import Kernel, Matrices, Matrix, inlined
from ulara.learning.robust.learning import BEYOND_CHANCE, ENTRIES, FORGOTTEN, MET, ORDER, OVERLAP
from ulara.learning.sums import Sums

COPY_POWER = 4
SOUND_ABOVE = 0.65
_RANDOM_BELOW = 0.1
_FEWEST_TO_JUDGE = 3
_STRAY_SUPPORT = 0.25
"""A floor under the ratio, which fading alone would not lower for a ranker gone off-topic."""
_LEAST_SOUNDNESS = 0.01
_LEAST_DIFFERENCE = 0.05
_LEAST_VOICE = 0.02
_HALF_STANDING_ITEMS = 20
_ROUNDS = 2
_TINY = 1e-100
_GRAIN = 2.0**-40

_WEIGHT, _SHARE, _STANDING, _VOICE, _SUPPORT, _SENSE, _COLUMNS = range(7)
"""What is worked out by slot. A forgotten ranker has no share, and so no voice."""


@inlined
def _share_votes(own: Matrix, pairs: Matrices, power: int, table: Matrix) -> int:
    """Returns how many rankers are known."""
    known = 0
    for i in range(len(table)):
        answers, copies = pairs[MET, i, i], 0.0
        if answers > FORGOTTEN:
            for j in range(len(table)):
                met = pairs[MET, i, j]
                # A copy takes part of the vote only as often as it answers too.
                if j != i and pairs[MET, j, j] > FORGOTTEN:
                    copies += (pairs[OVERLAP, i, j] / (met + _TINY)) ** power * met
            table[i, _SHARE] = share = answers / (answers + copies)
            # A list of a few items can confirm few of another's, however good those are.
            length = 1 + own[i, ENTRIES] / answers
            table[i, _STANDING] = share * length / (length + _HALF_STANDING_ITEMS)
            table[i, _VOICE] = table[i, _STANDING]
            known += 1
    return known


@inlined
def _hear_witnesses(pairs: Matrices, table: Matrix) -> None:
    """A ranker is judged by those that differ from it, and that agree with others in their turn."""
    highest = 0.0
    for i in range(len(table)):
        total = order = overlap = beyond_chance = 0.0
        for j in range(len(table)):
            if j != i and table[i, _SHARE]:
                alike = pairs[OVERLAP, i, j] / (pairs[MET, i, j] + _TINY)
                say = (1 + _LEAST_DIFFERENCE - alike * alike) * table[j, _VOICE]
                total += say * pairs[MET, i, j]
                order += say * pairs[ORDER, i, j]
                overlap += say * pairs[OVERLAP, i, j]
                beyond_chance += say * pairs[BEYOND_CHANCE, i, j]
        total += _TINY
        table[i, _SUPPORT] = overlap / total
        # Order agreement is about half the overlap for a real ranker, however odd, and 0 for a
        # random one. A list of a few items shows little order, so what it picks can clear it too.
        table[i, _SENSE] = (order + max(beyond_chance, 0.0)) / total
        highest = max(highest, table[i, _SENSE])
    for i in range(len(table)):
        credit = max(table[i, _SENSE], 0.0) / (highest + _TINY)
        table[i, _VOICE] = table[i, _STANDING] * (_LEAST_VOICE + credit)


@Kernel
def _weigh(
    own: Matrix, pairs: Matrices, copy_power: int, sound_above: float, table: Matrix
) -> float:
    """Each ranker's share × support × soundness, up to 1. Returns a newcomer's weight."""
    known = _share_votes(own, pairs, copy_power, table)
    for _ in range(_ROUNDS + 1):
        _hear_witnesses(pairs, table)
    highest = mean = 0.0
    for i in range(len(table)):
        highest, mean = max(highest, table[i, _SUPPORT]), mean + table[i, _SUPPORT] / known
        table[i, _WEIGHT] = 1.0
    if known < _FEWEST_TO_JUDGE or highest == 0:
        return 1.0
    # Among few rankers, low support is as likely to mean another kind of ranker as a poor one.
    power = 1 - 2 / known
    total = sound = largest = 0.0
    for i in range(len(table)):
        if table[i, _SHARE]:
            support = table[i, _SUPPORT]
            ratio = table[i, _SENSE] / max(support, _STRAY_SUPPORT * highest)
            # Its first few answers may be bad luck, so a ranker starts as an ordinary one.
            doubt = 2 / (2 + pairs[MET, i, i] ** 2)
            support += doubt * (mean - support)
            ratio += doubt * (sound_above - ratio)
            soundness = (ratio - _RANDOM_BELOW) / (sound_above - _RANDOM_BELOW)
            shows_order = own[i, ENTRIES] > FORGOTTEN
            soundness = max(soundness, _LEAST_SOUNDNESS) if soundness < 1 and shows_order else 1.0
            table[i, _WEIGHT] = weight = table[i, _SHARE] * support**power * soundness
            total, sound = total + weight * soundness, sound + soundness
            largest = max(largest, weight)
    fair = total / sound
    # Rounded, so that rankers with the same record get the same weight, whatever their slots.
    for i in range(len(table)):
        weight = table[i, _WEIGHT] if table[i, _SHARE] else fair
        table[i, _WEIGHT] = int(weight / largest / _GRAIN + 0.5) * _GRAIN
    return int(fair / largest / _GRAIN + 0.5) * _GRAIN


def weights(rankers: Sequence[str], sums: Sums) -> Weights:
    """The rankers' weights, and the usual spread of the scores of those that send any."""
    spreads = {
        ranker: spread / count
        for ranker, (_, spread, count) in zip(rankers, sums.own.tolist(), strict=True)
        if count > FORGOTTEN
    }
    table = np.zeros((len(rankers), _COLUMNS))
    fair = _weigh.run(sums.own, sums.pairs, COPY_POWER, SOUND_ABOVE, table)
    return Weights(dict(zip(rankers, table[:, _WEIGHT].tolist(), strict=True)), fair, spreads)
