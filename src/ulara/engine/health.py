"""A stream's health as plain data, from its partitions' checkpoints and its incident record."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from math import inf
from typing import Any

import numpy as np

from ulara.engine.stream import SUMMARY, StreamLearner
from ulara.kernels.compiled import Matrix
from ulara.monitor import timeline
from ulara.monitor.counts import EventCounts
from ulara.monitor.examples import MOST_SHOWN
from ulara.monitor.figures import FIGURES, RECENT_ROWS, figures_of, readable, terms, weighted_means
from ulara.monitor.history import COLUMNS
from ulara.monitor.incidents import PROBES, REQUESTS, Incident, Record
from ulara.monitor.kinds import gravity
from ulara.monitor.labels import SOURCES
from ulara.monitor.review import evidence_of
from ulara.monitor.rows import Rows
from ulara.monitor.symptoms import another_answer
from ulara.state.format import Fields

HEALTHY = "healthy"
_JUDGED_AFTER = 32
"""A ranker can be called healthy once it has answered so many different queries."""


def restored(stream: str, partitions: Sequence[Fields]) -> list[StreamLearner]:
    """The stream as each partition last saved it. Only `stream.field_names` are read."""
    parts = []
    for fields in partitions:
        if SUMMARY + stream in fields:
            parts.append(StreamLearner())
            parts[-1].restore(stream, fields)
    return parts


def health_report(
    stream: str,
    parts: Sequence[StreamLearner],
    record: bytes | None,
    weights: Mapping[str, float],
    now: float = inf,
    action: Callable[[Incident], str] | None = None,
) -> dict[str, Any]:
    """Each ranker's status, figures and history, and which are alike. It can be sent as JSON.

    `parts` come from `restored` or from a live learner, and `weights` are the shares in force.
    `action` says what is done about an open incident now, which a control may have changed.
    """
    rankers = sorted({ranker for part in parts for ranker in part.slots})
    monitors, incidents = [part.monitor for part in parts], Record.from_bytes(record, stream)
    if action:
        for incident in incidents.open:
            incident.evidence = incident.evidence | {"action": action(incident)}
    evidence = evidence_of(monitors, inf)
    counts = {
        source: EventCounts(source, rows, incidents, evidence.names)
        for source, rows in evidence.rows.items()
        if source in (REQUESTS, PROBES)
    }
    chunks = [
        [chunk for each in monitors for chunk in each.logs[source].chunks]
        for source in (REQUESTS, *SOURCES)
    ]
    current = figures_of(rankers, chunks[0], chunks[1:])
    examples = sorted(evidence.examples, key=lambda each: each.time, reverse=True)
    past = timeline.timeline([part.history.tiers for part in parts], rankers)
    arrivals = [float(each) for part in parts for each in part.statistics.times[-1:]]
    if (last_request := min(max(arrivals), now) if arrivals else None) is not None:
        shares = [weights.get(ranker, 0.0) for ranker in rankers]
        past = past.until(last_request, np.column_stack((shares, current)))
    return {
        "stream": stream,
        "queries": sum(part.statistics.queries for part in parts),
        "rankers": {
            ranker: {
                **_status(ranker, incidents.open),
                **_scopes(ranker, incidents.open, counts.get(REQUESTS)),
                "past_incidents": [
                    _described(ranker, each.incident) | {"ended": each.how, "until": each.time}
                    for each in reversed(incidents.ended)
                    if ranker in each.incident.sides
                ],
                "weight": weights.get(ranker),
                **dict(zip(FIGURES, map(readable, current[place]), strict=True)),
                "examples": [e.shown_for(ranker) for e in examples if ranker in e.lists][
                    :MOST_SHOWN
                ],
                "history": dict(zip(COLUMNS, _plain(past.values[:, place].T), strict=True)),
            }
            for place, ranker in enumerate(rankers)
        },
        "last_request": last_request,
        "history_times": past.times,
        "history_gaps": past.gaps,
        "alike": {
            "rankers": rankers,
            "overlap": _plain(_alike(rankers, evidence.rows.get(REQUESTS))),
        },
        "probes": _probes(counts[PROBES]) if PROBES in counts else None,
    }


def weights_at(
    parts: Sequence[StreamLearner], time: float
) -> tuple[float, dict[str, float]] | None:
    """The time and the shares of the last point of history that is not after `time`, if any.

    They are fit for `Control.frozen`.
    """
    rankers = sorted({ranker for part in parts for ranker in part.slots})
    return timeline.weights_at([part.history.tiers for part in parts], rankers, time)


def _described(ranker: str, incident: Incident) -> dict[str, Any]:
    evidence = incident.evidence_for(ranker)
    return {"kind": incident.kind, "since": incident.since, "ranker": ranker, "evidence": evidence}


def _status(ranker: str, incidents: Sequence[Incident]) -> dict[str, Any]:
    gravest_first = sorted(incidents, key=lambda each: gravity(each.kind))
    own = [_described(ranker, each) for each in gravest_first if ranker in each.sides]
    gravest = own[0] if own else {"kind": HEALTHY, "since": None}
    return {"status": gravest["kind"], "since": gravest["since"], "incidents": own}


def _scopes(
    ranker: str, incidents: Sequence[Incident], counts: EventCounts | None
) -> dict[str, Any]:
    """Return whether the ranker is judged yet, and the status of each version and segment."""
    own = [each for each in incidents if ranker in each.sides]
    lists: dict[str, dict[str, int]] = {
        "version": {each.version: 0 for each in own if each.version and each.ranker == ranker},
        "segment": {each.segment: 0 for each in own if each.segment},
    }
    is_judged = False
    if counts and ranker in counts.rows.rankers:
        place = counts.rows.rankers.index(ranker)
        is_listed = counts.is_listed[:, place]
        is_judged = bool((is_listed & counts.is_new).sum() >= _JUDGED_AFTER)
        for field, scopes in ("version", counts.versions_of(place)), ("segment", counts.segments()):
            lists[field] |= {
                name: int((rows & is_listed).sum()) for name, rows in scopes.items() if name
            }

    def status(field: str, name: str) -> dict[str, Any]:
        """A version and a segment share lists, so an incident of one bears on the other."""
        named = [each for each in own if each.evidence_for(ranker)[field] in (None, name)]
        count = lists[field][name]
        return _status(ranker, named) | {"requests": count, "is_judged": count >= _JUDGED_AFTER}

    by_field = {
        f"{field}s": {name: status(field, name) for name in sorted(lists[field])} for field in lists
    }
    return by_field | {"is_judged": is_judged}


def _probes(counts: EventCounts) -> dict[str, Any]:
    """Count the probes, and those to which each ranker last gave another answer or none."""
    rows = counts.rows
    last = list(dict(zip(rows.keys.tolist(), range(len(rows.keys)), strict=True)).values())
    is_probed: Any = counts.is_listed[last].any(0)

    def with_any(*names: str) -> dict[str, int]:
        """This reads the measures, since the events leave out a query that has just been asked."""
        places = [rows.columns.index(name) for name in names]
        has_it = rows.values[places][:, last] > counts.usual.limits.T[places, None]
        by_ranker = zip(rows.rankers, has_it.any(0).sum(0).tolist(), strict=True)
        return dict(compress(by_ranker, is_probed))

    return {
        "queries": len(last),
        "last_time": float(rows.times[-1]),
        "changed": with_any(another_answer.NAME),
        "unanswered": with_any("failed", "empty"),
    }


def _alike(rankers: list[str], rows: Rows | None) -> Matrix:
    """Return each pair's mean overlap in the latest requests."""
    alike = np.full((len(rankers),) * 2, np.nan)
    if rows:
        rows = rows.only(slice(-2 * RECENT_ROWS, None)).with_rankers(np.isin(rows.rankers, rankers))
        peers, own = (
            [rankers.index(name) for name in names] for names in (rows.peers, rows.rankers)
        )
        alike[np.ix_(peers, own)] = weighted_means(terms(rows.overlaps).sum(2))
    np.fill_diagonal(alike, 1)
    return np.where(np.isnan(alike), alike.T, alike)


def _plain(values: Matrix) -> list[list[float | None]]:
    rows: list[list[float | None]] = np.where(
        np.isnan(values), np.array(None), values.round(4)
    ).tolist()
    return rows
