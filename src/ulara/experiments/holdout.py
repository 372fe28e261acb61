"""A holdout: some visitors get the other method's own pages, and the two arms are compared.

A visitor's searches are not independent, so the variance is taken between groups of visitors. A
hash chooses the group, and groups' sums add up across partitions. The interval is a normal-mixture
confidence sequence (Robbins, 1970) on the log of the two arms' ratio.
"""

from collections.abc import Sequence
from math import expm1, log, sqrt
from typing import TypedDict

import numpy as np
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from ulara.kernels.compiled import Floats
from ulara.schemas.controls import Experiment

MEASURES = ("clicks", "clicked_searches", "value")
_GROUPS = 64
_FEWEST_GROUPS = 20
"""Until so many groups of each arm have an action, their variance is too rough for an interval."""
_USUAL_LIFT = 0.1
"""The interval finds lifts of about this size soonest, and is valid for any."""


def _zeros() -> list[float]:
    return [0] * (2 * _GROUPS)


class GroupSums(Struct):
    """Each list is by group, with the held-out groups last."""

    searches: list[float] = field(default_factory=_zeros)
    clicks: list[float] = field(default_factory=_zeros)
    clicked_searches: list[float] = field(default_factory=_zeros)
    value: list[float] = field(default_factory=_zeros)
    named: int = 0
    """So many of the searches named their visitor."""


class Lift(TypedDict):
    """One measure for each search, in the two arms. A `lift` of 0.1 is 10% more with `method`."""

    method: float | None
    against: float | None
    lift: float | None
    interval: list[float] | None


def group_of(experiment: Experiment, who: int) -> int:
    """Return the group of a visitor's hash, or of a request's if it names nobody."""
    draw = xxh3_64_intdigest(who.to_bytes(8), experiment.seed)
    return draw % _GROUPS + _GROUPS * (draw < (experiment.holdout or 0) * 2**64)


def is_held_out(experiment: Experiment, who: int) -> bool:
    """Whether this visitor or request gets the other method's page."""
    return group_of(experiment, who) >= _GROUPS


def added_up(parts: Sequence[GroupSums]) -> GroupSums | None:
    """Return the partitions' sums as one, or None if there are none."""
    lists = {name: _total(parts, name).ravel().tolist() for name in ("searches", *MEASURES)}
    return GroupSums(**lists, named=sum(each.named for each in parts)) if parts else None


def searches_in(parts: Sequence[GroupSums]) -> dict[str, int]:
    """Return how many searches each arm has had."""
    ours, theirs = _total(parts, "searches").sum(1).tolist()
    return {"method": int(ours), "against": int(theirs)}


def lift_in(parts: Sequence[GroupSums], measure: str, error: float) -> Lift:
    """Return the lift so far.

    The chance that its interval ever leaves out the truth is about `error`.
    """
    searches, amounts = _total(parts, "searches"), _total(parts, measure)
    counts, totals = searches.sum(1), amounts.sum(1)
    ours, theirs = (float(t / n) if n else None for t, n in zip(totals, counts, strict=True))
    found = Lift(method=ours, against=theirs, lift=None, interval=None)
    if ours is None or not theirs:
        return found
    found["lift"] = ours / theirs - 1
    if (amounts > 0).sum(1).min() >= _FEWEST_GROUPS:
        residuals = amounts / totals[:, None] - searches / counts[:, None]
        variance = float((residuals**2).sum()) * _GROUPS / (_GROUPS - 1)
        radius = 0.0
        if ratio := variance / _USUAL_LIFT**2:
            radius = sqrt(variance * (1 + ratio) * log((1 + 1 / ratio) / error**2))
        found["interval"] = [expm1(log(ours / theirs) + side * radius) for side in (-1, 1)]
    return found


def _total(parts: Sequence[GroupSums], name: str) -> Floats:
    """Return one of the lists, added up over the partitions, by arm and group."""
    total: Floats = np.sum([_zeros(), *(getattr(each, name) for each in parts)], 0, float)
    return total.reshape(2, _GROUPS)
