"""The default method's sums: how the rankers have agreed lately."""

from typing import Any

import numpy as np

from ulara.fusion.method import DEFAULT_LEARNER
from ulara.fusion.robust_worth import log_spread
from ulara.fusion.weights import Weights
from ulara.kernels.buffers import HEAD, Buffers
from ulara.kernels.compiled import Indexes, Kernel, Matrices, Matrix, inlined, unsigned
from ulara.learning.agreement import MASS, Agreement
from ulara.learning.learner import Learned, Learner, Step, register
from ulara.learning.sums import Shape, Sums

SHAPE = Shape(own=3, pairs=5)
ENTRIES, SPREAD, SPREAD_COUNT = range(3)
"""By ranker: the entries that were evidence of order, and the log spreads of its scores."""
MET, OVERLAP, ORDER, ORDER_COUNT, BEYOND_CHANCE = range(5)
"""By pair, over the requests that both answered. `MET` counts them, and a ranker's own answers."""
DECAY = 0.5 ** (1 / 30)
"""What is left of old evidence after one more request of the stream."""
FORGOTTEN = 1e-3
"""With fewer answers than this left, about 460 requests after its last, a ranker is new again."""
_SHORT_LIST = 10


@inlined
def _fade(values: Any, decay: float) -> None:
    for index in range(len(values)):
        # Left to fade for ever, a sum would become subnormal, which is slow.
        value = values[index]
        values[index] = value * decay if abs(value) > 1e-30 else 0.0


@Kernel
def _add(
    buffers: Buffers,
    first: int,
    end: int,
    slots: Indexes,
    agreement: Agreement,
    decay: float,
    sums: Sums,
) -> None:
    overlap, order = agreement
    own, pairs, base, cell = sums.own, sums.pairs, buffers.requests[first].first_list, 0
    for request_index in range(first, end):
        _fade(own.flat, decay)
        _fade(pairs.flat, decay)
        request = buffers.requests[request_index]
        for i in range(request.first_list, request.end_list):
            row, mine = buffers.lists[unsigned(i)], unsigned(slots[i - base])
            length = min(row.end - row.start, HEAD)
            if length and buffers.rank[row.start + length - 1] > buffers.rank[row.start]:
                own[mine, ENTRIES] += length - 1
            spread = log_spread(buffers, row)
            if spread > -np.inf:
                own[mine, SPREAD] += spread
                own[mine, SPREAD_COUNT] += 1
            shortness = 1 / (1 + (length / _SHORT_LIST) ** 4)
            chance = MASS[unsigned(length)] / (request.end_item - request.first_item)
            for j in range(request.first_list, request.end_list):
                other, theirs = buffers.lists[unsigned(j)], unsigned(slots[unsigned(j - base)])
                if length and other.end > other.start:
                    by_chance = chance * MASS[min(other.end - other.start, HEAD)]
                    pairs[MET, mine, theirs] += 1
                    pairs[OVERLAP, mine, theirs] += overlap[cell]
                    if order[cell] > -2:
                        pairs[ORDER, mine, theirs] += order[cell]
                        pairs[ORDER_COUNT, mine, theirs] += 1
                    pairs[BEYOND_CHANCE, mine, theirs] += shortness * (overlap[cell] - by_chance)
                cell += 1


def learn(step: Step, sums: Sums) -> None:
    """Fade the old evidence and add the new."""
    requests, decay = step.requests, DECAY**step.partitions
    _add.run(
        requests.buffers, requests.first, requests.end, step.slots, step.agreement, decay, sums
    )


def order_agreement(sums: Sums) -> Matrix:
    """Recent means by pair, NaN without evidence. Feedback tells by them who has changed."""
    counts = sums.pairs[ORDER_COUNT]
    means: Matrix = sums.pairs[ORDER] / np.where(counts > FORGOTTEN, counts, np.nan)
    return means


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


def weights(learned: Learned) -> Weights:
    """The rankers' weights, and the usual spread of the scores of those that send any."""
    rankers, sums = learned.rankers, learned.sums
    spreads = {
        ranker: spread / count
        for ranker, (_, spread, count) in zip(rankers, sums.own.tolist(), strict=True)
        if count > FORGOTTEN
    }
    table = np.zeros((len(rankers), _COLUMNS))
    fair = _weigh.run(sums.own, sums.pairs, COPY_POWER, SOUND_ABOVE, table)
    return Weights(dict(zip(rankers, table[:, _WEIGHT].tolist(), strict=True)), fair, spreads)


register(Learner(DEFAULT_LEARNER, SHAPE, learn, {DEFAULT_LEARNER: weights}, fading=DECAY))
