"""An operator's pins, caps and mutes, applied to weights."""

from ulara.fusion.kernels.ranking import MUTED
from ulara.fusion.weights import Weights
from ulara.schemas.controls import Control


def overridden(weights: Weights, control: Control) -> Weights:
    """Pinned rankers get their share, and the others divide the rest, each within its cap."""
    if control.frozen:
        weights = Weights(control.frozen, sum(control.frozen.values()) / len(control.frozen))
    if not (control.pinned or control.capped or control.muted):
        return weights
    zeroed = {ranker for ranker, share in (control.capped | control.pinned).items() if share == 0}
    muted = control.muted | zeroed | {r for r, w in weights.by_ranker.items() if w == MUTED}
    free = {r: w for r, w in weights.by_ranker.items() if r not in muted}
    settled = {r: share for r, share in control.pinned.items() if r not in muted}
    scale = 1.0
    while free := {ranker: weight for ranker, weight in free.items() if ranker not in settled}:
        if not any(free.values()):
            free = dict.fromkeys(free, 1.0)
        scale = max(0.0, 1 - sum(settled.values())) / sum(free.values())
        over = {r: cap for r, cap in control.capped.items() if free.get(r, 0) * scale > cap}
        if not over:
            break
        settled |= over
    shares = settled | {ranker: weight * scale for ranker, weight in free.items()}
    largest = max(shares.values(), default=0) or 1.0
    relative = {ranker: share / largest for ranker, share in shares.items()}
    return Weights(relative | dict.fromkeys(muted, MUTED), weights.newcomer * scale / largest)
