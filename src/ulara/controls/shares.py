"""An operator's pins, caps and mutes, applied to weights."""

from math import fsum

from ulara.fusion.weights import Weights
from ulara.kernels.ranking import MUTED
from ulara.schemas.controls import Control
from ulara.schemas.errors import SettingsError

_ROUNDING = 1e-9


def overridden(weights: Weights, control: Control) -> Weights:
    """Pinned rankers get their share, and the others divide the rest, each within its cap.

    A ranker that a control names counts as part of the stream before it is first seen. If no
    known ranker can take the rest, the pins and caps keep their ratios, and a newcomer gets it.
    """
    if not control.rankers:
        return weights
    silenced = _silenced(weights, control)
    muted = dict.fromkeys(sorted(silenced), MUTED)
    if control.rankers <= silenced:
        return weights._replace(by_ranker=weights.by_ranker | muted)

    settled = {r: share for r, share in control.pinned.items() if r not in muted}
    free = dict.fromkeys(control.capped, weights.newcomer) | weights.by_ranker
    free = {r: weight for r, weight in free.items() if r not in muted and r not in settled}
    while True:
        rest, total = max(0.0, 1 - fsum(settled.values())), fsum(free.values())
        shares = {r: rest * (w / total if total else 1 / len(free)) for r, w in free.items()}
        if not (over := {r: cap for r, cap in control.capped.items() if shares.get(r, 0) > cap}):
            break
        settled |= over
        free = {ranker: weight for ranker, weight in free.items() if ranker not in over}
    shares |= settled
    newcomer = rest * weights.newcomer / total if weights.newcomer < total else rest
    largest = max(shares.values())
    # A list that is unusually sure of itself would otherwise count for more than its share.
    spreads = {r: spread for r, spread in weights.spreads.items() if r not in control.rankers}
    relative = {ranker: share / largest for ranker, share in shares.items()}
    return Weights(relative | muted, newcomer / largest, spreads)


def check(weights: Weights, control: Control, *, shares_must_hold: bool) -> None:
    """Refuse a control that could not do what it says to the rankers that are known."""
    if (pinned := fsum(control.pinned.values())) > 1 + _ROUNDING:
        raise SettingsError(f"the pins would add up to {pinned:g}, which is more than 1")
    if not weights.by_ranker:
        return
    if not (voting := weights.by_ranker.keys() - _silenced(weights, control)):
        raise SettingsError("every ranker would be muted, and every ranking empty")
    allowed = pinned + fsum(control.capped.values())
    if shares_must_hold and voting <= control.rankers and allowed < 1 - _ROUNDING:
        raise SettingsError(
            f"every ranker would be pinned or capped, to {allowed:g} of the weight in all: "
            "release one, to take the rest"
        )


def _silenced(weights: Weights, control: Control) -> frozenset[str]:
    """A share of 0 mutes. So does a fixed weight of 0, unless the ranker is pinned."""
    zeroed = [ranker for ranker, share in (control.capped | control.pinned).items() if share == 0]
    fixed = [r for r, w in weights.by_ranker.items() if w == MUTED and r not in control.pinned]
    return control.muted.union(zeroed, fixed)
