"""What is done about a degraded ranker: its bad lists are left out, unless an operator objects."""

from collections.abc import Sequence
from itertools import product

from ulara.fusion.weights import Degraded, Weights
from ulara.monitor.incidents import Incident
from ulara.monitor.kinds import DEGRADED, UNDECIDED
from ulara.schemas.controls import Control
from ulara.schemas.scope import Scope

_LEAST_WEIGHT = 1e-3
"""Labels may have given all the weight to the ranker that has broken, so the others get this."""


def protected(weights: Weights, incidents: Sequence[Incident], control: Control) -> Weights:
    """Return weights, to which the control has been applied, that leave out the bad lists."""
    if not (incidents := [each for each in incidents if not control.pinned.get(each.ranker)]):
        return weights
    least = _LEAST_WEIGHT * max(weights.by_ranker.values(), default=1)
    by_ranker = {r: weight or least for r, weight in weights.by_ranker.items()}
    degraded = []
    for each in incidents:
        floor = min(control.floors.get(each.ranker, 0), 1 - _LEAST_WEIGHT)
        others = (w for r, w in by_ranker.items() if r != each.ranker and r not in weights.absent)
        kept = sum(max(weight, 0) for weight in others) * floor / (1 - floor)
        scope = each.ranker, each.version, each.segment
        degraded.append(Degraded(*scope, each.kept_from, kept, each.has_right_items))
    return weights._replace(by_ranker=by_ranker, degraded=tuple(degraded))


def shares_in_force(weights: Weights, incidents: Sequence[Incident]) -> dict[str, float]:
    """Return each ranker's share of the weight, as a mean over its good lists and its bad ones."""
    bad = {(each.ranker, each.version, each.segment): each.bad_share for each in incidents}
    by_ranker = weights.by_ranker.copy()
    for each in weights.degraded:
        whole = weights.by_ranker.get(each.ranker, 0)
        if whole > each.kept_weight and not each.is_unordered:
            lost = bad.get((each.ranker, each.version, each.segment), 0) * (
                whole - each.kept_weight
            )
            by_ranker[each.ranker] = max(by_ranker[each.ranker] - lost, each.kept_weight)
    # A request in which no list is trusted loses none.
    doubted = {each.ranker for each in weights.degraded if not (each.version or each.segment)}
    shares = weights._replace(by_ranker=by_ranker).shares()
    is_helped = any(share for ranker, share in shares.items() if ranker not in doubted)
    return shares if is_helped else weights.shares()


def action_on(incident: Incident, control: Control, why_not: str | None) -> str:
    """Say what is done about an incident. `why_not` is why the stream is not protected."""
    if is_muted(incident, control):
        return "One of the two is muted." if incident.sides[1:] else "These lists are muted."
    if incident.kind in UNDECIDED and not why_not:
        return "No list is left out, and none counts for more for its high scores."
    if incident.kind != DEGRADED:
        return "No ranking is changed."
    if control.pinned.get(incident.ranker):
        why_not = why_not or "it is pinned"
    if why_not:
        return f"No ranking is changed, since {why_not}."
    lists = "Its lists that share little with the others'" if incident.kept_from else "Its lists"
    fate = "get only its floor" if control.floors.get(incident.ranker) else "are left out"
    return "The order of its lists is ignored." if incident.has_right_items else f"{lists} {fate}."


def is_muted(incident: Incident, control: Control) -> bool:
    """Whether an operator has muted one side of an incident."""
    return any(_is_side_muted(ranker, incident, control) for ranker in incident.sides)


def _is_side_muted(ranker: str, incident: Incident, control: Control) -> bool:
    """Whether a mute covers all the lists of this side that an incident is about."""
    version = incident.version if ranker == incident.ranker else None
    scopes = (Scope(ranker, *each) for each in product((None, version), (None, incident.segment)))
    is_silenced = ranker in control.muted or (control.pinned | control.capped).get(ranker) == 0
    return is_silenced or any(scope in control.muted_in for scope in scopes)
