"""A review: the partitions' logs are put together, decided on, and the next review is planned."""

from collections.abc import Sequence

import numpy as np

from ulara.monitor.events import APART
from ulara.monitor.incidents import ABSENT, PROBES, REQUESTS, Incident
from ulara.monitor.kinds import DEGRADED, DRIFTED_APART, NEAR_COPY, NO_OVERLAP
from ulara.monitor.labels import SOURCES, STANDING
from ulara.monitor.monitor import FEWEST_ROWS, Monitor, rows_for
from ulara.monitor.names import StoredNames
from ulara.monitor.opening import ESTABLISHED_AFTER, Rates
from ulara.monitor.rows import Rows, latest
from ulara.monitor.screen import CHECKUP, LONGEST_PAUSE, Expected
from ulara.monitor.symptoms import SYMPTOMS
from ulara.monitor.verdict import Evidence
from ulara.monitor.windows import LARGE_RISE, SIZES, bound_of

_YOUTH = 4
"""While a ranker or an incident is young, a review is due when it has grown a quarter older."""


def evidence_of(monitors: Sequence[Monitor], time: float) -> Evidence:
    """Put together what these partitions have measured up to a time."""
    rows, names = {}, StoredNames()
    for source in (REQUESTS, PROBES, *SOURCES):
        if chunks := [chunk for monitor in monitors for chunk in monitor.logs[source].chunks]:
            columns = [*SYMPTOMS, *(() if source in (REQUESTS, PROBES) else [STANDING])]
            most = rows_for(max(len(chunk.rankers) for chunk in chunks))
            if len((own := latest(chunks, columns, most, time)).times) and own.rankers:
                rows[source] = own
    for monitor in monitors:
        names.versions |= monitor.names.known.versions
        names.segments |= monitor.names.known.segments
    examples = [example for monitor in monitors for example in monitor.examples]
    return Evidence(rows, names, examples, time)


def _pause_after(rows: Rows, first: int, longest: int) -> int:
    """Return the requests until the next review, for what began at the row `first`."""
    age = len(rows.times) - first
    return longest if 2 * age >= rows_for(len(rows.rankers)) else min(age // _YOUTH, longest)


def expected_after(whole: Rates, incidents: Sequence[Incident]) -> Expected:
    """Return what the screen should expect. It raises no alarm for what an incident explains."""
    counts, rows = whole.counts, whole.counts.rows
    missed = (~counts.is_listed).sum(0, dtype=np.float32)
    absence = bound_of(missed, np.full_like(missed, len(rows.times)), LARGE_RISE)
    bounds = np.column_stack((whole.bounds[:, :, : 1 + len(SYMPTOMS)].min(0), absence))
    apart_below = counts.usual.apart_below.copy()
    is_recent = counts.is_listed[-FEWEST_ROWS:].sum(0) >= SIZES[0]
    bounds[counts.is_listed.sum(0) < ESTABLISHED_AFTER, -1] = np.nan
    pause = _pause_after(rows, counts.is_listed.argmax(0)[is_recent].max(initial=0), CHECKUP)
    for incident in (each for each in incidents if each.ranker in rows.rankers):
        ranker, first = rows.rankers.index(incident.ranker), (rows.times <= incident.opened).sum()
        is_lasting = incident.kind in (NEAR_COPY, NO_OVERLAP)
        pause = min(pause, _pause_after(rows, first, CHECKUP if is_lasting else LONGEST_PAUSE))
        if incident.event in counts.event_names:
            bounds[ranker, counts.event_names.index(incident.event)] = np.nan
        if incident.kind == DRIFTED_APART:
            bounds[:, APART] = np.nan
        if incident.event == ABSENT:
            bounds[ranker, -1] = np.nan
        if incident.kind == DEGRADED:
            bounds[ranker] = np.nan
            apart_below[:, [peer == incident.ranker for peer in rows.peers]] = np.nan
    usual = counts.usual._replace(apart_below=apart_below)
    return Expected(rows.rankers, rows.peers, usual, bounds, max(int(pause), int(SIZES[0])))
