"""The one decision on a stream's health: a pure function of all partitions' rows and the record."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ulara.monitor.counts import EventCounts
from ulara.monitor.ending import bad_share, confining_segment, ending_of, lasting_change
from ulara.monitor.events import APART, APART_NAME
from ulara.monitor.examples import MOST_SHOWN, AlertExample
from ulara.monitor.incidents import (
    DOWNGRADED,
    MENDED,
    OVERRULED,
    PROBES,
    REQUESTS,
    RETIRED,
    SUPERSEDED,
    Baseline,
    Ended,
    Incident,
    Record,
)
from ulara.monitor.kinds import DEGRADED, DRIFTED_APART, EXPLAINS, SILENT, gravity
from ulara.monitor.labels import SOURCES, Wins, wins_of
from ulara.monitor.names import StoredNames
from ulara.monitor.opening import Rates, absences
from ulara.monitor.rows import Rows

_MOST_ENDED = 16
"""The record keeps so many ended incidents, which bounds its size."""
_SHARE_TOLERANCE = 0.15
"""The record follows a ranker's share of bad lists only once that has moved by this much."""
_SEEN_WITHIN_SECONDS = 3600
"""Retention is in days, so the record need not be rewritten more often for a segment's age."""
_LABELS_REASON = (
    "It and another ranker have drifted apart, and labels show that it is the wrong one."
)


class Evidence(NamedTuple):
    """What all the partitions have measured of a stream, up to one time."""

    rows: Mapping[str, Rows]
    """By source, its latest rows. A source with none is left out."""
    names: StoredNames
    examples: Sequence[AlertExample]
    time: float
    forgotten: Container[str] = ()
    """These rankers have been retired or evicted."""


class Verdict(NamedTuple):
    """The new record, and how it differs from the last."""

    record: Record
    opened: list[Incident]
    ended: list[Ended]
    whole: Rates | None
    """These are the rates of all the requests, from which the next review is planned."""


def decide(evidence: Evidence, record: Record) -> Verdict:
    """Return the stream's incidents. The same arguments always give the same verdict."""
    counts = {
        source: EventCounts(source, rows, record, evidence.names)
        for source, rows in evidence.rows.items()
        if source != "clicks"
    }
    rates = [Rates(own, *scope) for own in counts.values() for scope in own.scopes()]
    found = [incident for each in rates for incident in each.incidents()]
    found = [_narrowed(each, counts) or each for each in found]
    found += absences(counts[REQUESTS]) if REQUESTS in counts else ()
    labels = _Labels(evidence, counts, record)
    found = [each for each in found if not labels.overrule(each, is_open=False)]
    found += [blamed for each in record.open for blamed in labels.blame(each)]

    endings, opened = [], []
    for incident in record.open:
        how = _ending(incident, evidence, counts, labels)
        own, now = counts.get(incident.source), evidence.time
        if how == MENDED and own and (milder := lasting_change(incident, own)):
            how = DOWNGRADED
            opened.append(replace(milder, since=now, opened=now))
        elif not how and (narrower := _narrowed(incident, counts)):
            how = SUPERSEDED
            opened.append(replace(narrower, opened=now))
        endings.append((incident, how))
    still_open = [each for each, how in endings if how is None]
    for incident in sorted(found, key=lambda each: (gravity(each.kind), not each.segment)):
        if incident.ranker not in evidence.forgotten and _is_news(incident, record.open, opened):
            opened.append(incident)

    kept, ended, lasting = [], [], [*still_open, *opened]
    still_degraded = {each.ranker for each in lasting if each.kind == DEGRADED}
    for incident, found_ending in endings:
        how = SUPERSEDED if any(_supersedes(new, incident) for new in opened) else found_ending
        # Labels from other requests may speak for a ranker that is still broken in some.
        if how == OVERRULED and incident.ranker in still_degraded:
            how = SUPERSEDED
        if how and not (how == MENDED and _is_still_broken(incident, lasting)):
            ended.append(Ended(incident, how, evidence.time))
        else:
            kept.append(incident)
    opened = [_described(each, evidence, counts, is_new=True) for each in opened]
    kept = [_described(each, evidence, counts, is_new=False) for each in kept]
    if ended or opened or kept != record.open:
        remembered = [_to_remember(each) for each in ended if each.how != SUPERSEDED]
        record = Record(
            [*kept, *opened], [*record.ended, *remembered][-_MOST_ENDED:], evidence.time
        )
    whole = (r for r in rates if r.counts.source == REQUESTS and r.scope.rows.all())
    return Verdict(record, opened, ended, next(whole, None))


class _Labels:
    """What labels say of the requests in which an incident's lists are apart."""

    def __init__(
        self, evidence: Evidence, counts: Mapping[str, EventCounts], record: Record
    ) -> None:
        self._rows = evidence.rows
        self._counts, self._time = counts.get(REQUESTS), evidence.time
        self._overruled = {
            each.incident.ranker: each.incident.since
            for each in record.ended
            if each.how == OVERRULED
        }

    def _wins(self, incident: Incident, ranker: str, sources: Sequence[str] = SOURCES) -> Wins:
        labels = [self._rows[each] for each in sources if each in self._rows]
        since = min(incident.since, self._overruled.get(ranker, incident.since))
        if not (labels and (counts := self._counts) and ranker in counts.rows.rankers):
            return Wins(0, 0)
        keys, apart = counts.rows.keys, counts.events[:, counts.rows.rankers.index(ranker), APART]
        is_own = counts.rows_of(incident) & (counts.rows.times >= since)
        if incident.kept_from:
            is_own &= apart != 0
        # A request that has left the log may be of any version or segment.
        is_scoped = not counts.rows_of(incident).all()
        others = np.concatenate([each.keys for each in labels]) if is_scoped else keys
        return wins_of(labels, ranker, since, keys[is_own], others=others)

    def overrule(self, incident: Incident, *, is_open: bool) -> bool:
        """Whether labels show that a degraded ranker is useful.

        One with no past, such as a list of best sellers, is given time to be clicked, since it
        gets no clicks once it is left out. Late clicks can still clear it.
        """
        if incident.kind != DEGRADED:
            return False
        if self._wins(incident, incident.ranker).is_surely_useful:
            return True
        if incident.event == APART_NAME or incident.baseline.counts:
            return False
        clicks = self._wins(incident, incident.ranker, ("clicks",))
        return clicks.may_be_useful and (clicks.won > 1 or not is_open)

    def blame(self, incident: Incident) -> Iterator[Incident]:
        """Yield a `degraded` incident for the side of a disagreement that labels show is wrong."""
        for ranker in incident.sides if incident.kind == DRIFTED_APART else ():
            wins, other = self._wins(incident, ranker), {*incident.sides} - {ranker}
            if wins.is_surely_useless and self._wins(incident, *other).is_surely_useful:
                evidence: dict[str, Any] = {
                    "reason": _LABELS_REASON,
                    "symptom": "labels",
                    "together": [],
                }
                evidence |= {"requests": wins.labelled, "affected": wins.labelled - wins.won}
                own = replace(
                    incident, kind=DEGRADED, opened=self._time, other=None, evidence=evidence
                )
                if ranker != incident.ranker:
                    overlap = incident.baseline.apart_below.get(ranker)
                    apart_below = {incident.ranker: overlap} if overlap else {}
                    baseline = replace(incident.baseline, limits={}, apart_below=apart_below)
                    own = replace(own, ranker=ranker, version=None, baseline=baseline)
                yield own


def _ending(
    incident: Incident, evidence: Evidence, counts: Mapping[str, EventCounts], labels: _Labels
) -> str | None:
    if incident.ranker in evidence.forgotten or incident.other in evidence.forgotten:
        return RETIRED
    if labels.overrule(incident, is_open=True):
        return OVERRULED
    own, requests = counts.get(incident.source), counts.get(REQUESTS)
    # If the probes have stopped, only the requests can show that the ranker has mended.
    if (
        incident.source == PROBES
        and requests
        and own
        and requests.rows.times[0] > own.rows.times[-1]
    ):
        own = requests
    return ending_of(incident, own) if own else None


def _narrowed(incident: Incident, counts: Mapping[str, EventCounts]) -> Incident | None:
    """A segment's fault may show in all the requests before it does in the segment's own."""
    segment = (own := counts.get(incident.source)) and confining_segment(incident, own)
    return replace(incident, segment=segment) if segment else None


def _is_news(incident: Incident, before: Sequence[Incident], now: Sequence[Incident]) -> bool:
    """Whether no open incident tells of the same lists, and no new one of the same ranker."""
    wider = [
        each
        for each in before
        if each.version in (None, incident.version) and each.segment in (None, incident.segment)
    ]
    for other in (*wider, *now):
        is_shared = other.kind == incident.kind == DRIFTED_APART or {*other.sides} & {
            *incident.sides
        }
        if is_shared and incident.kind in (other.kind, *EXPLAINS.get(other.kind, ())):
            return False
    return True


def _supersedes(new: Incident, old: Incident) -> bool:
    is_elsewhere = any(
        own and theirs and own != theirs
        for own, theirs in ((new.version, old.version), (new.segment, old.segment))
    )
    return (
        bool({*new.sides} & {*old.sides})
        and old.kind in EXPLAINS.get(new.kind, ())
        and not is_elsewhere
    )


def _is_still_broken(incident: Incident, others: Sequence[Incident]) -> bool:
    """Nothing recovers while its ranker is broken in another way, in the same requests."""
    return incident.kind != DEGRADED and any(
        each.kind in (DEGRADED, SILENT)
        and (each.ranker, each.version, each.segment)
        == (incident.ranker, incident.version, incident.segment)
        for each in others
    )


def _described(
    incident: Incident, evidence: Evidence, counts: Mapping[str, EventCounts], *, is_new: bool
) -> Incident:
    """Return the incident with examples, if it lacks them, and with its share of bad lists."""
    if not (own := counts.get(incident.source)):
        return incident
    seen = float(own.rows.times[own.rows_of(incident)].max(initial=0)) if incident.segment else 0
    if seen > incident.seen + _SEEN_WITHIN_SECONDS:
        incident = replace(incident, seen=seen)
    if incident.kind == DEGRADED:
        share = bad_share(incident, counts.get(REQUESTS, own))
        if is_new or abs(share - incident.bad_share) > _SHARE_TOLERANCE:
            incident = replace(incident, bad_share=round(share, 1))
    if incident.evidence.get("examples") or incident.ranker not in own.rows.rankers:
        return incident
    rows = own.rows_of(incident) & (own.rows.times >= incident.since)
    for name in (incident.event, incident.evidence.get("symptom")):
        if name in own.event_names:
            ranker = own.rows.rankers.index(incident.ranker)
            rows &= own.events[:, ranker, own.event_names.index(name)] > 0
    times = set(own.rows.times[rows].tolist())
    shown = [each.shown_for(incident.ranker) for each in evidence.examples if each.time in times]
    examples = sorted(shown, key=lambda each: each["time"], reverse=True)[:MOST_SHOWN]
    return replace(incident, evidence=incident.evidence | {"examples": examples})


def _to_remember(ended: Ended) -> Ended:
    """The past before an incident holds again only if the ranker has gone back to it."""
    incident = ended.incident
    is_back = ended.how == MENDED or (ended.how == RETIRED and incident.segment)
    if is_back and incident.baseline.counts:
        return ended
    return replace(ended, incident=replace(incident, baseline=Baseline()))
