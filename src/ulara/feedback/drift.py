"""Whether rankers still behave as they did when their requests were labelled.

Agreement cannot say who is good, but a fall in it says who has changed. An odd ranker out is
measured against its own past, so labels can raise it and it can still be caught when it breaks.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ulara.feedback.example import Example, Rows
from ulara.kernels.compiled import Floats, Matrix

_CHANGED, _UNCHANGED = 0.25, 0.6
"""Ratios of agreement at which labels count for nothing, and in full."""
_RECENT_REQUESTS = 50
_LEAST_SLACK = 1e-3


class Reference(Struct, frozen=True, array_like=True):
    """How the lists of the labelled requests agreed."""

    agreement: bytes = b""
    """Half-precision means, by pair of rankers; NaN where two never met."""
    slack: list[float] = []
    """By ranker: the standard error of a change in its mean agreement."""


def reference_of(examples: Sequence[Example], column_of: Mapping[str, int]) -> Reference:
    """Average over the examples."""
    spare = len(column_of)
    sums, counts = np.zeros((2, spare + 1, spare + 1))
    means = np.full((len(examples), spare + 1), np.nan)
    for row, example in zip(means, examples, strict=True):
        columns = np.array([column_of.get(name, spare) for name in example.rankers])
        order = np.frombuffer(example.agreement, "<f2").reshape(len(columns), -1).astype(float)
        is_known = ~np.isnan(order)
        order[~is_known] = 0
        sums[columns[:, None], columns] += order
        counts[columns[:, None], columns] += is_known
        row[columns] = order.sum(1) / is_known.sum(1).clip(1)
    seen = np.ma.masked_invalid(means[:, :spare])
    slack = seen.std(0).filled(0) * np.sqrt(1 / seen.count(0).clip(1) + 1 / _RECENT_REQUESTS)
    agreement = (sums / np.where(counts > 0, counts, np.nan))[:spare, :spare]
    return Reference(agreement.astype("<f2").tobytes(), (slack + _LEAST_SLACK).tolist())


def drift(reference: Reference, columns: Rows, now: Matrix) -> tuple[Floats, Floats]:
    """For each of these rankers, from 0 to 1: how far it has broken, and how far it has mended.

    `now` is their recent order agreement. Only what sets a ranker apart counts, so a change in
    all of them, or between just two, blames nobody.
    """
    slack = np.array(reference.slack)[columns]
    then = np.frombuffer(reference.agreement, "<f2").reshape(len(reference.slack), -1)
    then = then[columns[:, None], columns].astype(float)
    is_known = ~np.isnan(then + now + then.T + now.T)
    then, now = (np.where(is_known, each + each.T, 0) / 2 for each in (then, now))
    return _fall(then, now, is_known, slack), _fall(now, then, is_known, slack)


def _fall(before: Matrix, after: Matrix, is_known: Matrix, slack: Floats) -> Floats:
    # Near copies may break together, and then must not vouch for one another.
    witness = is_known * (1 - before.clip(0, 1)) ** 2
    steady = np.ones(len(slack))
    for _ in range(3):
        voice = witness * (steady + 1e-6)
        voice /= voice.sum(1, keepdims=True) + 1e-300
        was, has = ((voice * each).sum(1).clip(0) for each in (before, after))
        ratio = ((has + slack) / (was + slack)).clip(max=1)
        could_fall = slack / (was + slack) < _UNCHANGED
        best = ratio[could_fall].max() if could_fall.sum() > 1 else ratio.min()
        steady = ((ratio / best - _CHANGED) / (_UNCHANGED - _CHANGED)).clip(0, 1)
    return 1 - steady
