"""All streams' controls in a form whose copies can be merged, in any order, losing no decision.

Each subject (a ranker, the method, the frozen weights) keeps its latest decision. So a pin that was
made while Redis was empty does not hide the mute that Redis had lost.
"""

from collections.abc import Mapping
from heapq import nlargest

from msgspec import Struct, json
from msgspec.structs import replace

from ulara.schemas.controls import Control

MOST_WITHDRAWN = 1000
"""A withdrawal is kept so that an older copy cannot bring back what it ended."""


class Override(Struct, frozen=True, array_like=True):
    """The latest decision on one subject. Its control's revision counts the subject's changes."""

    stamp: int
    control: Control


OverrideMap = dict[str, dict[str, Override]]
"""The decisions by stream and subject. A map is never changed in place."""


def merged(first: OverrideMap, *others: OverrideMap) -> OverrideMap:
    """Return the latest decision on each subject. On equal time stamps, the first map wins."""
    latest: dict[tuple[str, str], Override] = {}
    for override_map in (first, *others):
        for stream, decisions in override_map.items():
            for subject, decision in decisions.items():
                if decision.stamp > latest.setdefault((stream, subject), decision).stamp:
                    latest[stream, subject] = decision
    withdrawn = [(each.stamp, name) for name, each in latest.items() if not each.control.overrides]
    for _, name in set(withdrawn).difference(nlargest(MOST_WITHDRAWN, withdrawn)):
        del latest[name]
    result: OverrideMap = {}
    for (stream, subject), decision in latest.items():
        result.setdefault(stream, {})[subject] = decision
    return result


def control_of(override_map: OverrideMap, stream: str) -> Control:
    """Return what a stream's decisions add up to."""
    parts = [decision.control for _, decision in sorted(override_map.get(stream, {}).items())]
    return Control(
        next((part.method for part in parts if part.method), None),
        {ranker: share for part in parts for ranker, share in part.pinned.items()},
        {ranker: share for part in parts for ranker, share in part.capped.items()},
        frozenset(ranker for part in parts for ranker in part.muted),
        next((part.frozen for part in parts if part.frozen), None),
        sum(part.revision for part in parts),
        floors={ranker: share for part in parts for ranker, share in part.floors.items()},
        retired={ranker: time for part in parts for ranker, time in part.retired.items()},
        experiment=next((part.experiment for part in parts if part.experiment), None),
        muted_in=tuple(scope for part in parts for scope in part.muted_in),
    )


def amended(override_map: OverrideMap, stream: str, control: Control, now: int) -> OverrideMap:
    """Return a map with a decision for each subject that `control` changes.

    `now` is in nanoseconds.
    """
    earlier = override_map.get(stream, {})
    # A clock that is behind must still be able to overrule what it has seen.
    stamp = max([now, *(each.stamp + 1 for each in earlier.values())])
    before, after, decisions = (
        _by_subject(control_of(override_map, stream)),
        _by_subject(control),
        {},
    )
    for subject in before.keys() | after.keys():
        if (part := after.get(subject, Control())) != before.get(subject, Control()):
            changes = earlier[subject].control.revision if subject in earlier else 0
            decisions[subject] = Override(stamp, replace(part, revision=changes + 1))
    return merged(override_map, {stream: decisions})


def _by_subject(control: Control) -> dict[str, Control]:
    return {
        "method": Control(method=control.method),
        "frozen": Control(frozen=control.frozen),
        "experiment": Control(experiment=control.experiment),
        **{f"ranker:{ranker}": _of_ranker(control, ranker) for ranker in control.rankers},
        **{f"retired:{r}": Control(retired={r: time}) for r, time in control.retired.items()},
        **{f"muted:{json.encode(s).decode()}": Control(muted_in=(s,)) for s in control.muted_in},
    }


def _of_ranker(control: Control, ranker: str) -> Control:
    def own(shares: dict[str, float]) -> dict[str, float]:
        return {ranker: shares[ranker]} if ranker in shares else {}

    return Control(
        pinned=own(control.pinned),
        capped=own(control.capped),
        floors=own(control.floors),
        muted=control.muted & {ranker},
    )


def from_controls(controls: Mapping[str, Control]) -> OverrideMap:
    """Return a map that gives exactly these controls, with their revisions."""
    return {
        stream: {
            subject: Override(0, replace(part, revision=control.revision * (subject == "method")))
            for subject, part in _by_subject(control).items()
        }
        for stream, control in controls.items()
    }
