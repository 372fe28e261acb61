"""An operator's pins, floors, caps and mutes, applied to weights."""

from collections.abc import Collection, Mapping
from math import fsum

from msgspec.structs import replace

from ulara.fusion.weights import Weights
from ulara.kernels.ranking import MUTED
from ulara.schemas.controls import Control
from ulara.schemas.errors import SettingsError
from ulara.schemas.scope import Scope

_ROUNDING = 1e-9


def overridden(weights: Weights, control: Control) -> Weights:
    """Pinned rankers get their share, and the others divide the rest within their floors and caps.

    Shares are among the rankers that are not absent. If none of those can take the rest, the pins
    and caps keep their ratios, and a newcomer gets it.
    """
    if control.muted_in:
        weights = weights._replace(muted_in=control.muted_in)
    if not control.rankers:
        return weights
    bounds = Control(
        pinned=control.pinned, capped=control.capped, muted=control.muted, floors=control.floors
    )
    weights = weights._replace(bounds=bounds)
    silenced = _silenced(weights, control)
    muted = dict.fromkeys(sorted(silenced), MUTED)
    left = [w for r, w in weights.by_ranker.items() if not (r in silenced or r in weights.absent)]
    # If mutes leave only rankers without weight, such as degraded ones, those share it below.
    if control.rankers <= silenced and (any(left) or not left):
        return weights._replace(by_ranker=weights.by_ranker | muted)

    voting = dict.fromkeys(sorted(control.rankers), weights.newcomer) | weights.by_ranker
    voting = {r: max(weight, 0.0) for r, weight in voting.items() if r not in muted}
    present = {r: weight for r, weight in voting.items() if r not in weights.absent} or voting
    shares, rest, total = _divided(present, control)

    def on_top(ranker: str | None, weight: float) -> float:
        """Return the weight of a ranker that joins the present ones, whose shares add up to 1."""
        free = rest * weight / total if weight < total else rest
        low = (control.pinned | control.floors).get(ranker or "", 0.0)
        high = (control.pinned | control.capped).get(ranker or "", 1.0)
        return min(max(free, _odds(low)), _odds(high))

    shares |= {r: on_top(r, weight) for r, weight in voting.items() if r not in present}
    largest = max(shares.values()) or 1.0
    # A list that is unusually sure of itself would otherwise count for more than its share.
    spreads = {r: spread for r, spread in weights.spreads.items() if r not in control.rankers}
    return weights._replace(
        by_ranker={ranker: share / largest for ranker, share in shares.items()} | muted,
        newcomer=on_top(None, weights.newcomer) / largest,
        spreads=spreads,
    )


def with_own_weights(
    usual: Weights, given: Mapping[str, float], rankers: Collection[str]
) -> Weights:
    """Return a request's own weights in place of its stream's, within the same overrides.

    As with fixed weights, one of its `rankers` that has none gets 1, and 0 leaves a list out.
    """
    by_ranker = {ranker: given.get(ranker, 1.0) or MUTED for ranker in rankers}
    absent = usual.bounds.rankers.difference(rankers) if usual.bounds else frozenset()
    own = usual._replace(by_ranker=by_ranker, spreads={}, absent=absent)
    if usual.bounds:
        own = overridden(own, usual.bounds)
    if not usual.degraded:
        return own
    # What a degraded ranker keeps is a weight beside the others', so it follows their scale.
    scales = (_others(own, d.ranker) / (_others(usual, d.ranker) or 1) for d in usual.degraded)
    kept = zip(usual.degraded, scales, strict=True)
    return own._replace(degraded=tuple(replace(d, kept_weight=d.kept_weight * s) for d, s in kept))


def _others(weights: Weights, ranker: str) -> float:
    present = weights.by_ranker.keys() - weights.absent - {ranker}
    return fsum(max(weights.by_ranker[each], 0.0) for each in present)


def _odds(share: float) -> float:
    return share / max(1 - share, _ROUNDING)


def _divided(weights: dict[str, float], control: Control) -> tuple[dict[str, float], float, float]:
    """Each ranker's share; then the joint share and the joint weight of those at no bound."""
    settled = {r: share for r, share in control.pinned.items() if r in weights}
    while True:
        free = {ranker: weight for ranker, weight in weights.items() if ranker not in settled}
        rest, total = max(0.0, 1 - fsum(settled.values())), fsum(free.values())
        shares = {r: rest * (w / total if total else 1 / len(free)) for r, w in free.items()}
        over = {r: cap for r, cap in control.capped.items() if shares.get(r, 0) > cap}
        under = {r: floor for r, floor in control.floors.items() if shares.get(r, 1) < floor}
        if not (over or under):
            return shares | settled, rest, total
        # Only the bounds on the side that is missed by more are sure to bind in the end.
        excess = fsum(shares[ranker] - bound for ranker, bound in (over | under).items())
        settled |= over if excess > 0 or not under else under


def check(weights: Weights, control: Control, *, shares_must_hold: bool) -> None:
    """Refuse a control that could not do what it says to the rankers that are present."""
    promised = control.pinned | control.floors
    if (least := fsum(promised.values())) > 1 + _ROUNDING:
        raise SettingsError(f"the pins and floors would add up to {100 * least:g}% of the weight")
    if not (present := weights.by_ranker.keys() - weights.absent):
        return
    if not (voting := present - _silenced(weights, control)):
        raise SettingsError("every ranker would be muted, and every ranking empty")
    for segment in {scope.segment for scope in control.muted_in if scope.segment}:
        if all(Scope(ranker, segment=segment) in control.muted_in for ranker in voting):
            raise SettingsError(f"every ranker would be muted in {segment}, and its rankings empty")
    bounded = control.pinned | control.capped
    unable = weights.absent | _silenced(weights, control)
    allowed = fsum(share for ranker, share in bounded.items() if ranker not in unable)
    if shares_must_hold and voting <= bounded.keys() and allowed < 1 - _ROUNDING:
        raise SettingsError(
            f"every ranker would be pinned or capped, to {100 * allowed:g}% of the weight in all: "
            "release one, to take the rest"
        )


def _silenced(weights: Weights, control: Control) -> frozenset[str]:
    """A pin or a cap of 0 mutes. So does a fixed weight of 0, unless a share is promised."""
    zeroed = [ranker for ranker, share in (control.capped | control.pinned).items() if share == 0]
    fixed = [r for r, w in weights.by_ranker.items() if w == MUTED and r not in control.exempt]
    return control.muted.union(zeroed, fixed)
