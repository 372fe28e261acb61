"""The rules by which an incident ends. docs/explanation/monitoring.md has them as a table."""

import numpy as np
from msgspec.structs import replace

from ulara.kernels.compiled import Flags
from ulara.monitor.counts import EventCounts
from ulara.monitor.events import APART, APART_NAME
from ulara.monitor.incidents import ABSENT, ACCEPTED, MENDED, RETIRED, Incident
from ulara.monitor.kinds import CHANGED, DEGRADED, DRIFTED_APART
from ulara.monitor.monitor import FEWEST_ROWS
from ulara.monitor.symptoms import SYMPTOMS, another_answer
from ulara.monitor.windows import (
    FEWEST_IN_PAST,
    LARGE_RISE,
    MOSTLY,
    SIZES,
    bound_of,
    evidence_above,
    evidence_below,
    windows_of,
)

_MENDED_EVIDENCE = 5.0
"""A broken ranker's lists give so much evidence of mending once in about 150 tries at most."""
_BACK_AFTER = 5
"""A ranker that had left is back after so many requests."""
_ACCEPTED_AFTER = 512
"""A change that nothing shows to be bad is the ranker's normal state after so many requests."""
_MISSED_LISTS = 16
"""A version has been withdrawn once so many of the lists that it would have had are not its."""


def ending_of(incident: Incident, counts: EventCounts) -> str | None:
    """Return how an incident has ended by these counts, or None if it has not."""
    times = counts.rows.times
    if incident.ranker not in counts.rows.rankers:
        return None
    ranker, is_later = counts.rows.rankers.index(incident.ranker), times > incident.opened
    if incident.event == ABSENT:
        return MENDED if counts.is_listed[is_later, ranker].sum() >= _BACK_AFTER else None
    rows = _rows_to_judge(incident, counts)
    if _has_mended(incident, counts, rows & is_later):
        return MENDED
    if is_later.sum() < (FEWEST_ROWS if is_later.all() else _ACCEPTED_AFTER):
        return None
    if incident.segment and is_later.all() and not rows.any():
        return RETIRED
    # Lists that are apart far more often than before may be a fault in some of the requests.
    apart = counts.events[rows & is_later, ranker, APART]
    bound = min(_risen_from(incident, APART_NAME), MOSTLY)
    is_near = np.nansum(apart) <= bound * (apart >= 0).sum()
    return ACCEPTED if incident.kind in (CHANGED, DRIFTED_APART) and is_near else None


def _risen_from(incident: Incident, event: str) -> float:
    """Return the rate above which an event has risen far from what it was before the incident."""
    hits, trials = np.array(incident.baseline.counts.get(event, (0, 0)), np.float32)
    return float(bound_of(hits, trials, LARGE_RISE))


def _rows_to_judge(incident: Incident, counts: EventCounts) -> Flags:
    """The lists of a version that has been withdrawn are followed by those that replace them."""
    rows = counts.rows_of(incident)
    if not incident.version or incident.segment:
        return rows
    own = np.flatnonzero(rows)
    after = own[-1] + 1 if len(own) else 0
    share = len(own) / (after - own[0]) if len(own) else FEWEST_ROWS**-1 * _MISSED_LISTS
    if (len(rows) - after) * share >= _MISSED_LISTS:
        rows[after:] = True
    return rows


def _has_mended(incident: Incident, counts: EventCounts, rows: Flags) -> bool:
    """Whether the latest of these lists are surely as they were before the incident."""
    ranker = counts.rows.rankers.index(incident.ranker)
    lists = (rows & counts.is_listed[:, ranker])[:, None]
    if incident.event not in counts.event_names or lists.sum() < SIZES[0]:
        return False
    events = np.ascontiguousarray(counts.events[:, ranker, None])
    hits, trials = (each[:, 0] for each in windows_of(events, lists, np.zeros_like(lists))[:2])
    event = counts.event_names.index(incident.event)
    is_back = evidence_below(hits[:, event], trials[:, event], incident.bound) >= _MENDED_EVIDENCE
    if incident.kind in (DEGRADED, CHANGED):
        # A ranker that gave other answers, and now gives its old ones, has plainly mended.
        answer = counts.event_names.index(another_answer.NAME)
        own = events[lists[:, 0], 0, answer]
        if evidence_above((own == 1).sum(), (own >= 0).sum(), LARGE_RISE) >= _MENDED_EVIDENCE:
            half = np.nanmean(own) / 2
            is_back |= evidence_below(hits[:, answer], trials[:, answer], half) >= _MENDED_EVIDENCE
    if incident.kind == DEGRADED:
        # A ranker may agree again, or lose one symptom, and still be broken in another way.
        grave = [
            number
            for number, each in enumerate(SYMPTOMS.values(), 1)
            if each.kind == DEGRADED and (each.always_from or not each.sets_apart)
        ]
        rare = evidence_below(hits[:, grave], trials[:, grave].max(1, keepdims=True), MOSTLY)
        is_back &= (rare >= _MENDED_EVIDENCE).all(1)
    return bool(is_back.any())


def lasting_change(incident: Incident, counts: EventCounts) -> Incident | None:
    """Return a degraded ranker's incident as `changed`, if it agrees again but has its symptom."""
    symptom = incident.evidence.get("symptom") or ""
    past = incident.baseline.counts.get(symptom)
    is_known = symptom in counts.event_names and incident.ranker in counts.rows.rankers
    if not (incident.kind == DEGRADED and incident.event == APART_NAME and is_known and past):
        return None
    events = counts.events[:, counts.rows.rankers.index(incident.ranker)]
    own = events[:, counts.event_names.index(symptom)]
    is_judged = _rows_to_judge(incident, counts) & (counts.rows.times > incident.opened)
    own = own[is_judged & (own >= 0) & (events[:, APART] < 1)][-FEWEST_IN_PAST:]
    bound = _risen_from(incident, symptom)
    if evidence_above(own.sum(), len(own), bound) < _MENDED_EVIDENCE:
        return None
    evidence = incident.evidence | {"requests": len(own), "affected": int(own.sum())}
    return replace(incident, kind=CHANGED, event=symptom, bound=bound, evidence=evidence)


def confining_segment(incident: Incident, counts: EventCounts) -> str | None:
    """Return the segment outside which an incident of all requests is surely absent, if any."""
    rankers, events = counts.rows.rankers, counts.event_names
    if incident.segment or incident.ranker not in rankers or incident.event not in events:
        return None
    own = counts.events[:, rankers.index(incident.ranker), events.index(incident.event)]
    is_later = counts.rows_of(incident) & (counts.rows.times >= incident.since) & (own >= 0)
    for segment, rows in counts.segments().items():
        inside = own[is_later & rows][-SIZES[len(SIZES) // 2] :]
        is_bad = evidence_above(inside.sum(), len(inside), incident.bound) >= _MENDED_EVIDENCE
        if is_bad and _has_mended(incident, counts, is_later & ~rows):
            return segment
    return None


def bad_share(incident: Incident, counts: EventCounts) -> float:
    """Return the share of a degraded ranker's latest lists that the incident leaves out."""
    if incident.ranker not in counts.rows.rankers:
        return incident.bad_share
    ranker, is_own = counts.rows.rankers.index(incident.ranker), counts.rows_of(incident)
    rows = np.flatnonzero(counts.is_listed[:, ranker] & (counts.rows.times >= incident.since))
    if not len(rows := rows[-FEWEST_ROWS:]):
        return incident.bad_share
    is_near = np.zeros(len(rows), bool)
    for peer, overlaps in zip(counts.rows.peers, counts.rows.overlaps, strict=True):
        is_trusted = ~counts.is_degraded[rows, counts.rows.rankers.index(peer)]
        is_near |= is_trusted & (overlaps[rows, ranker] >= incident.kept_from.get(peer, np.inf))
    return float((is_own[rows] & ~is_near).mean())
