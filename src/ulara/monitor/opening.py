"""The rules by which an incident opens. docs/explanation/monitoring.md has them as a table.

Evidence is the logarithm of a likelihood ratio, as `windows.evidence_above` gives it.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ulara.monitor.counts import EventCounts, JudgedScope
from ulara.monitor.events import APART, APART_FROM_ANY, APART_WITHOUT_PAST
from ulara.monitor.incidents import ABSENT, Baseline, Incident
from ulara.monitor.kinds import CHANGED, DEGRADED, DRIFTED_APART, NEAR_COPY, NO_OVERLAP, SILENT
from ulara.monitor.symptom import Symptom
from ulara.monitor.symptoms import SYMPTOMS, stuck
from ulara.monitor.windows import (
    LARGE_RISE,
    MOSTLY,
    SMALL_RISE,
    Numbers,
    bound_of,
    evidence_above,
    evidence_below,
)

_SYMPTOM_EVIDENCE, _APART_EVIDENCE, _ALONE_EVIDENCE = 7.0, 3.0, 6.0
"""`degraded` needs all three. Each is a separate test, so each may be modest."""
_MOSTLY_APART_EVIDENCE = 3.5
"""Six queries in a row give this much evidence that a symptom's lists are mostly apart."""
_ORDER_EVIDENCE = 9.0
"""A list that has lost its order is not apart, so that rate alone must rise far and surely."""
_ONE_RATE_EVIDENCE = 15.0
"""An incident that rests on one rate needs more, since a run of odd queries moves any one rate."""
_DRIFT_LISTS = 32
"""`drifted-apart` waits for so many lists, so that a symptom has time to show who is wrong."""
_NO_PAST_EVIDENCE = {NO_OVERLAP: 6.0}
_USUAL_NO_PAST_EVIDENCE = 10.0
"""`no-overlap` needs less, since it leaves no list out, and ids that differ should show soon."""
_ABSENT_AFTER = 64
"""A shorter absence may be one visitor's, or a restart's."""
ESTABLISHED_AFTER = 32
"""A ranker that was in fewer requests may have been a trial, and is not missed."""
_ABSENCES = 4
"""A user who deselects a ranker does so for a visit, so an absence must be 4 times the longest."""
_JUMP = 2 * LARGE_RISE
"""A symptom whose lists are not apart is news only after so great a rise."""
_TOGETHER_FROM = 1 / 3
"""A ranker is named as changing with another if it has this part of that one's evidence."""
_HIGHEST_BOUND = 0.99
"""Any rate is surely below a bound of 1."""
_DRIFT_REASON = "It and another ranker agree less than they did, and nothing shows which is wrong."


class Rates:
    """One scope's windows, with the evidence that each event's rate has risen in each."""

    def __init__(
        self, counts: EventCounts, scope: JudgedScope, versions: dict[int, str | None]
    ) -> None:
        self.counts, self.scope, self._versions = counts, scope, versions
        self.windows = windows = counts.windows(scope)
        self._moved = evidence_above(windows.hits, windows.trials, self._bounds_after(SMALL_RISE))

    @cached_property
    def bounds(self) -> Numbers:
        """By window, ranker and event, the rate above which it has risen far."""
        return self._bounds_after(LARGE_RISE)

    def _bounds_after(self, rise: float, *place: Any) -> Numbers:
        return bound_of(self.windows.past_hits[place], self.windows.past_trials[place], rise)

    def incidents(self) -> Iterator[Incident]:
        """Yield every incident for which there is enough evidence, even if another says more."""
        symptoms, (hits, trials) = list(SYMPTOMS.values()), self.windows[:2]
        own = slice(1, 1 + len(symptoms))
        shares = np.array([each.always_from or 1 for each in symptoms], np.float32)
        # Only some lists' texts are read, and a list that was not read counts as a good one.
        is_grave = np.array([each.kind == DEGRADED for each in symptoms])
        answers = trials[:, :, own][:, :, is_grave].max(2, keepdims=True)
        lists = np.where(is_grave, answers, trials[:, :, own])
        always = evidence_above(hits[:, :, own], lists, shares)
        highest = np.maximum(self._moved[:, :, own], always).max(0)
        for ranker in self.scope.rankers:
            for place in np.flatnonzero(highest[ranker] >= _SYMPTOM_EVIDENCE).tolist():
                symptom = symptoms[place]
                found = self._by_its_past(ranker, 1 + place, symptom) if symptom.uses_past else None
                if not found or found.kind == CHANGED:
                    evidence = always[:, ranker, place]
                    found = self._by_itself(ranker, 1 + place, symptom, evidence) or found
                yield from filter(None, [found])
            yield from filter(None, [self._drift(ranker)])

    def _by_its_past(self, ranker: int, event: int, symptom: Symptom) -> Incident | None:
        """Judge a symptom that is more frequent than it was."""
        if not symptom.sets_apart:
            return self._by_order(ranker, event)
        if symptom.kind != DEGRADED:
            return self._by_jump(ranker, event, symptom.kind)
        if (window := self._window_apart(ranker, event)) is None:
            return self._by_jump(ranker, event, CHANGED)
        return self._incident(DEGRADED, ranker, event, window, APART)

    def _by_order(self, ranker: int, event: int) -> Incident | None:
        """Judge a symptom that leaves a list its items, by its own rate and its rate alone."""
        both = np.s_[:, ranker, [event, event + len(SYMPTOMS)]]
        risen = evidence_above(*(e[both] for e in (*self.windows[:2], self.bounds))).min(1)
        is_sure = risen[window := int(risen.argmax())] >= _ORDER_EVIDENCE
        return self._incident(DEGRADED, ranker, event, window, event) if is_sure else None

    def _window_apart(self, ranker: int, event: int) -> int | None:
        """Return the window, if any, in which a symptom has set a ranker's lists apart."""
        moved = self._moved[:, ranker]
        alone, apart = moved[:, event + len(SYMPTOMS)], moved[:, [APART, APART_FROM_ANY]].max(1)
        needed = _SYMPTOM_EVIDENCE + np.log(self.scope.chances)
        holds = (moved[:, event] >= needed) & (alone >= _ALONE_EVIDENCE)
        # If the lists drew apart long before the symptom came, it does not explain that.
        holds &= apart >= max(_APART_EVIDENCE, apart.max() / 2)
        window = int((holds * (apart + alone)).argmax())
        lists = self._rows(ranker, window)
        # In a small segment few queries repeat, so too few lists may have the symptom to judge.
        judged = lists & (self.counts.events[:, ranker, event] == 1), lists
        is_steady = self._moved[window, :, event] == 0
        if holds[window] and any(self._is_apart(ranker, each, is_steady) for each in judged):
            return window
        return None

    def _by_jump(self, ranker: int, event: int, kind: str) -> Incident | None:
        """Judge a symptom by its rate alone, which must have risen very far."""
        hits, trials = (each[:, ranker, event] for each in self.windows[:2])
        far = self._bounds_after(_JUMP, slice(None), ranker, event)
        evidence = self._moved[:, ranker, event] * (hits > trials * far)
        window = int(evidence.argmax())
        # Whoever announces a version expects it to differ from the last.
        is_expected = kind == CHANGED and self.scope.is_against_others
        if evidence[window] >= _ONE_RATE_EVIDENCE and not is_expected:
            return self._incident(kind, ranker, event, window, event)
        return None

    def _by_itself(
        self, ranker: int, event: int, symptom: Symptom, evidence: Any
    ) -> Incident | None:
        """Judge a symptom that most lists have, whatever the past."""
        window, kind = int(evidence.argmax()), symptom.kind
        if evidence[window] < _NO_PAST_EVIDENCE.get(kind, _USUAL_NO_PAST_EVIDENCE):
            return None
        hits, trials = (each[window, :, event] for each in self.windows[:2])
        lacks_it = (trials > trials[ranker] / 2) & (2 * hits < hits[ranker])
        # If most rankers repeat themselves, they may all have been asked one unnamed query.
        needed = ((trials > 0).sum() + 1) // 2 if symptom.name == stuck.NAME else 1
        if kind == DEGRADED and lacks_it.sum() < needed:
            return None
        # Rankers that used to overlap have ids of one form, and have drifted apart.
        if kind == NO_OVERLAP and (self.counts.usual.apart_below[ranker] > 0).any():
            return None
        if not (incident := self._incident(kind, ranker, event, window, event)):
            return None
        peers = [peer for peer in self.counts.rows.peers if peer != incident.ranker]
        apart_below = dict.fromkeys(peers if kind == DEGRADED else (), APART_WITHOUT_PAST)
        limits = {symptom.name: incident.baseline.limits[symptom.name]}
        incident.baseline = Baseline(limits, apart_below)
        incident.bound = (symptom.always_from or 1) - LARGE_RISE
        incident.evidence.pop("usual_share", None)
        if kind in (NEAR_COPY, NO_OVERLAP):
            overlaps = {peer: own.mean() for peer, own in self._overlaps(ranker, window).items()}
            earlier = [peer for peer in overlaps if peer < incident.ranker or kind == NO_OVERLAP]
            incident.other = max(sorted(earlier), key=overlaps.__getitem__, default=None)
        return incident

    def _drift(self, ranker: int) -> Incident | None:
        """Judge lists that are apart more often than they were, with no symptom to say why."""
        hits, trials = (each[:, ranker, APART] for each in self.windows[:2])
        moved = self._moved[:, ranker, APART]
        if self.scope.is_against_others:
            # A new version may agree less than the last, but not so little as this.
            moved = moved * (hits > MOSTLY * trials)
        window = int(moved.argmax())
        if moved[window] < _ONE_RATE_EVIDENCE or trials[window] < _DRIFT_LISTS:
            return None
        if incident := self._incident(DRIFTED_APART, ranker, APART, window, APART):
            below = dict(
                zip(self.counts.rows.peers, self.counts.usual.apart_below[ranker], strict=True)
            )
            apart = {
                p: (own < below[p]).mean() for p, own in self._overlaps(ranker, window).items()
            }
            incident.other = max(sorted(apart), key=apart.__getitem__)
        return incident

    def _is_apart(self, ranker: int, lists: Any, is_steady: Any) -> bool:
        """Whether these lists' queries are mostly apart from some peer, and near no steady one.

        A new model may leave one peer for another, which a broken one does not.
        """
        counts, rows = self.counts, np.flatnonzero(lists)
        rows = rows[np.unique(counts.rows.keys[rows], return_index=True)[1]]
        ratios = counts.rows.overlaps[:, rows, ranker] / counts.usual.apart_below[ranker, :, None]
        apart, compared = (ratios < 1).sum(1), (ratios >= 0).sum(1)
        is_sure = evidence_above(apart, compared, 0.5) >= _MOSTLY_APART_EVIDENCE
        is_near = evidence_below(apart, compared, 0.5) >= _MOSTLY_APART_EVIDENCE
        is_near &= is_steady[list(map(counts.rows.rankers.index, counts.rows.peers))]
        return bool((is_sure & (apart >= MOSTLY * compared)).any() and not is_near.any())

    def _overlaps(self, ranker: int, window: int) -> dict[str, Any]:
        """By peer, its overlaps with the ranker's lists in a window, if there are any."""
        rows = self.counts.rows
        overlaps = rows.overlaps[:, self._rows(ranker, window), ranker]
        by_peer = zip(rows.peers, overlaps, strict=True)
        return {peer: own[own >= 0] for peer, own in by_peer if (own >= 0).any()}

    def _rows(self, ranker: int, window: int) -> Any:
        rows = self.scope.rows & self.counts.is_current[:, ranker]
        rows[: self.windows.starts[window, ranker]] = False
        return rows

    def _is_confined(self, ranker: int, event: int, window: int) -> bool:
        """Whether the ranker's lists outside the segment lack the event in the same time."""
        hits, trials = (each[window, ranker, event] for each in self.windows[:2])
        outside = self.counts.events[:, ranker, event][self.windows.starts[window, ranker] :]
        outside = outside[~self.scope.rows[-len(outside) :] & (outside >= 0)]
        halfway = (hits / trials + self.bounds[window, ranker, event]) / 2
        bound = min(halfway, _HIGHEST_BOUND)
        return bool(evidence_below(outside.sum(), len(outside), bound) >= _APART_EVIDENCE)

    def _mended_below(self, ranker: int, event: int, window: int) -> float:
        """A faint fault must not pass for mended, so the bound is at most halfway up to it."""
        hits, trials = (each[window, ranker, event] for each in self.windows[:2])
        bound = self.bounds[window, ranker, event]
        halfway = (bound - LARGE_RISE + hits / max(trials, 1)) / 2
        return float(np.clip(halfway, bound - LARGE_RISE + SMALL_RISE, bound))

    def _incident(
        self, kind: str, ranker: int, event: int, window: int, mends_by: int
    ) -> Incident | None:
        """Describe an incident, unless it is a segment's and the other requests have it too."""
        counts, rows = self.counts, self.counts.rows
        if self.scope.segment and not self._is_confined(ranker, mends_by, window):
            return None
        hits, trials, past_hits, past_trials = (e[window, ranker, event] for e in self.windows[:4])
        symptom = SYMPTOMS.get(counts.event_names[event])
        others = np.flatnonzero(
            self._moved[window, :, event] >= self._moved[window, ranker, event] * _TOGETHER_FROM
        )
        together = {rows.rankers[each] for each in others if self._moved[window, each, event]}
        evidence = {
            "reason": symptom.reason if symptom else _DRIFT_REASON,
            "symptom": symptom and symptom.name,
            "requests": round(float(trials)),
            "unanswered" if kind == SILENT else "affected": round(float(hits)),
            **({"usual_share": round(float(past_hits / past_trials), 4)} if past_trials else {}),
            "together": sorted(together - {rows.rankers[ranker]}) if symptom else [],
        }
        # The window may begin a little early, so the signs begin with its first event.
        signs = self._rows(ranker, window) & (counts.events[:, ranker, mends_by] > 0)
        return Incident(
            *(kind, rows.rankers[ranker], float(rows.times[signs.argmax()]), float(rows.times[-1])),
            *(evidence, self.scope.version or self._versions.get(ranker), self.scope.segment),
            source=counts.source,
            event=counts.event_names[mends_by],
            bound=self._mended_below(ranker, mends_by, window),
            baseline=counts.baseline(ranker, self.windows, window),
        )


def absences(counts: EventCounts) -> Iterator[Incident]:
    """Yield an incident for each ranker that used to be in the requests, and has left them."""
    times, is_listed = counts.rows.times, counts.is_listed
    for ranker in np.flatnonzero(~is_listed[-_ABSENT_AFTER:].any(0)).tolist():
        if len(listed := np.flatnonzero(is_listed[:, ranker])) < ESTABLISHED_AFTER:
            continue
        if (missed := int(len(times) - 1 - listed[-1])) >= _ABSENCES * (np.diff(listed).max() - 1):
            reason = "It is no longer in any request."
            evidence = {
                "reason": reason,
                "symptom": ABSENT,
                "requests": missed,
                "unanswered": missed,
            }
            since, name = float(times[listed[-1] + 1]), counts.rows.rankers[ranker]
            yield Incident(SILENT, name, since, float(times[-1]), evidence, event=ABSENT)
