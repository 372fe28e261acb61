"""One source's rows from all partitions, as events, with what the incidents say of each list."""

from collections.abc import Iterator
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from ulara.kernels.compiled import Flags
from ulara.monitor.events import (
    APART_NAME,
    APART_WITHOUT_PAST,
    LONGEST_WINDOW,
    event_names,
    events_of,
    new_queries,
    usual_of,
)
from ulara.monitor.incidents import (
    ACCEPTED,
    OVERRULED,
    PROBES,
    REQUESTS,
    Baseline,
    Incident,
    Record,
)
from ulara.monitor.kinds import CHANGED, DEGRADED, QUALITY_FELL, SILENT
from ulara.monitor.names import StoredNames
from ulara.monitor.rows import Mask, Rows
from ulara.monitor.symptoms import SYMPTOMS
from ulara.monitor.windows import FEWEST_IN_PAST, SIZES, Windows, windows_of
from ulara.schemas.scope import segment_hash
from ulara.schemas.versions import version_hash

_SPOILS_PAST = (SILENT, DEGRADED, QUALITY_FELL, CHANGED)
"""The lists of these incidents are no part of their ranker's past."""
_MOST_SEGMENTS = 16
"""Each segment costs as much to judge as the whole stream does."""
_SHORT_PAST = 4 * FEWEST_IN_PAST
"""A past with fewer trials is filled up with that from before the ranker's last incident."""


class JudgedScope(NamedTuple):
    """The lists that are judged together, and those that they are held against."""

    rankers: list[int]
    rows: Flags
    past_rows: Flags
    version: str | None = None
    segment: str | None = None
    is_against_others: bool = False
    """Whether it is a version that is held against the past of all its ranker's versions."""
    chances: int = 1
    """So many scopes of its kind are judged, and each is one more chance of a false alarm."""


class EventCounts:
    """Everything that the rules read of one source. Making it changes nothing."""

    def __init__(self, source: str, rows: Rows, record: Record, names: StoredNames) -> None:
        self.source, self.rows, self._names = source, rows, names
        self.event_names, self.is_listed = event_names(), rows.is_listed
        self._open = [each for each in record.open if self._bears_on(each)]
        self._ended = [each for each in record.ended if self._bears_on(each.incident)]
        self.is_new = np.ones(len(rows.keys), bool) if source == PROBES else new_queries(rows.keys)
        is_gone, is_spoilt, is_degraded = np.zeros((3, *self.is_listed.shape), bool)
        for incident, how, until in ((each.incident, each.how, each.time) for each in self._ended):
            # Where the ranker's new ways were accepted, its past begins with them.
            span = (
                (-inf, incident.since) if how in (ACCEPTED, OVERRULED) else (incident.since, until)
            )
            is_gone |= self.lists_of(incident, *span)
        for incident in self._open:
            if incident.kind in _SPOILS_PAST:
                is_spoilt |= (lists := self.lists_of(incident, incident.since))
                is_degraded |= lists & (incident.kind == DEGRADED)
        self.is_degraded: Mask = is_degraded
        self.is_current: Mask = self.is_listed & ~is_gone
        self.is_past: Mask = self.is_current & ~is_spoilt
        self.usual = usual_of(rows, self.is_past & self.is_new[:, None])
        recent = rows.times[-LONGEST_WINDOW:][0]
        lately = [each.incident for each in self._ended if each.time >= recent]
        for incident in (*lately, *reversed(self._open)):
            self._restore_usual(incident)
        self.events = events_of(rows, self.is_new, self.is_current & ~is_degraded, self.usual)

    def _bears_on(self, incident: Incident) -> bool:
        """Labels measure a ranker's worth, so a change that it was allowed leaves their past."""
        if self.source in (REQUESTS, PROBES):
            return incident.kind != QUALITY_FELL
        return incident.kind == DEGRADED or incident.source == self.source

    def _restore_usual(self, incident: Incident) -> None:
        rankers, peers = self.rows.rankers, self.rows.peers
        if incident.source != self.source or incident.ranker not in rankers:
            return
        ranker, (limits, apart_below) = rankers.index(incident.ranker), self.usual
        for place, symptom in enumerate(SYMPTOMS):
            limits[ranker, place] = incident.baseline.limits.get(symptom, limits[ranker, place])
        unknown = dict.fromkeys(peers if incident.event == APART_NAME else (), APART_WITHOUT_PAST)
        for peer, overlap in (incident.baseline.apart_below or unknown).items():
            if peer in peers:
                apart_below[ranker, peers.index(peer)] = overlap
            if peer in rankers and incident.ranker in peers:
                apart_below[rankers.index(peer), peers.index(incident.ranker)] = overlap

    def baseline(self, ranker: int, windows: Windows, window: int) -> Baseline:
        """Return what was usual for a ranker before a window."""
        limits, apart_below = (each[ranker].tolist() for each in self.usual)
        hits, trials = (each[window, ranker].tolist() for each in windows[2:4])
        counts = zip(self.event_names, hits, trials, strict=True)
        return Baseline(
            {name: x for name, x in zip(SYMPTOMS, limits, strict=True) if isfinite(x)},
            {name: x for name, x in zip(self.rows.peers, apart_below, strict=True) if isfinite(x)},
            {name: (hit, tried) for name, hit, tried in counts if tried},
        )

    def rows_of(self, incident: Incident) -> Flags:
        """By row, whether the request is of the incident's version and segment."""
        rows = self.rows
        if incident.ranker not in rows.rankers:
            return np.zeros(len(rows.times), bool)
        is_own: Flags = np.ones(len(rows.times), bool)
        if incident.version:
            ranker = rows.rankers.index(incident.ranker)
            is_own &= rows.versions[:, ranker] == version_hash(incident.version)
        if incident.segment:
            is_own &= (rows.segments == segment_hash(incident.segment)).any(1)
        return is_own

    def lists_of(self, incident: Incident, since: float, until: float = inf) -> Mask:
        """By row and ranker, whether the incident is about the list, between two times."""
        times, sides = self.rows.times, incident.sides
        rows = self.rows_of(incident) & (since <= times) & (times <= until)
        return np.outer(rows, [ranker in sides for ranker in self.rows.rankers])

    def versions_of(self, ranker: int) -> dict[str | None, Flags]:
        """Return the rows of each version that has enough lists to judge. None has the others."""
        hashes, rest = self.rows.versions[:, ranker], self.is_listed[:, ranker].copy()
        versions: dict[str | None, Flags] = {}
        keys, counts = np.unique(hashes, return_counts=True) if hashes.any() else ((), ())
        for key, count in zip(keys, counts, strict=True):
            if count >= SIZES[0] and (name := self._names.versions.get(int(key))):
                rest &= ~versions.setdefault(name, hashes == key)
        return versions | ({None: rest} if rest.sum() >= SIZES[0] or not versions else {})

    def segments(self) -> dict[str, Flags]:
        """Return the rows of each of the most common segments. A value that all have is none."""
        if not (self.rows.segments.size and self._names.segments):
            return {}
        keys, counts = np.unique(self.rows.segments, return_counts=True)
        common = [
            (named[0], key)
            for count, key in sorted(zip(counts.tolist(), keys.tolist(), strict=True), reverse=True)
            if FEWEST_IN_PAST < count < len(self.rows.times)
            and (named := self._names.segments.get(key))
        ]
        return {name: (self.rows.segments == key).any(1) for name, key in common[:_MOST_SEGMENTS]}

    def scopes(self) -> Iterator[tuple[JudgedScope, dict[int, str | None]]]:
        """Yield each scope to judge, with the version of those of its rankers that have only one.

        A new version has no past of its own, so it is also held against its ranker's. A segment is
        held against its own alone, since a ranker may always have done less well there.
        """
        everything, only_version = np.ones(len(self.rows.times), bool), {}
        for ranker in range(len(self.rows.rankers)):
            if len(versions := self.versions_of(ranker)) == 1:
                only_version[ranker] = next(iter(versions))
                continue
            for version, rows in versions.items():
                if rows[-LONGEST_WINDOW:].any():
                    yield JudgedScope([ranker], rows, rows, version), {}
                    yield JudgedScope([ranker], rows, everything, version, None, True), {}
        yield JudgedScope(list(only_version), everything, everything), only_version
        rankers, segments = list(range(len(self.rows.rankers))), self.segments()
        for segment, rows in segments.items():
            yield JudgedScope(rankers, rows, rows, segment=segment, chances=len(segments)), {}

    def windows(self, scope: JudgedScope) -> Windows:
        """Count a scope's events. Lists that another scope's incident accounts for are left out."""
        in_window = self.is_current & scope.rows[:, None]
        # A fault may have begun before its incident's `since`, and must not be found again there.
        for incident in (each.incident for each in self._ended):
            in_window[self.rows_of(incident) & (self.rows.times < incident.since)] = False
        for incident in self._open:
            is_other_version = incident.version and (
                scope.segment or scope.version not in (None, incident.version)
            )
            if is_other_version or incident.segment not in (None, scope.segment):
                in_window &= ~self.lists_of(incident, incident.since)
        windows = windows_of(self.events, in_window, self.is_past & scope.past_rows[:, None])
        incidents = [*(each.incident for each in self._ended), *self._open]
        latest = {
            each.ranker: each.baseline.counts
            for each in incidents
            if (each.segment, each.source) == (scope.segment, self.source)
        }
        for ranker, name in enumerate(self.rows.rankers):
            if counts := latest.get(name):
                hits, trials = np.array([counts.get(each, (0, 0)) for each in self.event_names]).T
                lacking = np.maximum(_SHORT_PAST - windows.past_trials[:, ranker], 0)
                share = np.minimum(lacking / np.maximum(trials, 1), 1)
                windows.past_hits[:, ranker] += share * hits
                windows.past_trials[:, ranker] += share * trials
        return windows
