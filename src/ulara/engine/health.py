"""A stream's health as plain data, from its partitions' checkpoints and its incident record."""

from collections.abc import Mapping, Sequence
from itertools import compress
from math import inf
from typing import Any

import numpy as np

from ulara.engine.stream import SUMMARY, StreamLearner
from ulara.kernels.compiled import Matrix
from ulara.learning.statistics import requests_behind
from ulara.monitor import timeline
from ulara.monitor.examples import as_evidence
from ulara.monitor.figures import FIGURES, readable, terms, weighted_means
from ulara.monitor.findings import Condition, gravity
from ulara.monitor.history import COLUMNS
from ulara.monitor.incidents import Record
from ulara.state.format import Fields

HEALTHY = "healthy"
_HALF_LIFE = 30
"""The figures of an idle partition count half as much after so many requests on the others."""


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
) -> dict[str, Any]:
    """Each ranker's status, figures and history, and which are alike. It can be sent as JSON.

    `parts` come from `restored` or from a live learner, and `weights` are the shares in force.
    """
    rankers = sorted({ranker for part in parts for ranker in part.slots})
    judged = {
        ranker
        for part in parts
        for ranker in compress(part.statistics.rankers, part.monitor.figures.is_judged)
    }
    latest = max(parts, key=lambda part: part.monitor.notes.time, default=None)
    incidents = Record.from_bytes(record, stream).open.values()
    conditions = sorted((each.condition for each in incidents), key=lambda c: gravity(c.kind))
    current, alike = _current(parts, rankers)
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
                **_status(ranker, conditions),
                "is_judged": ranker in judged,
                "weight": weights.get(ranker),
                **dict(zip(FIGURES, map(readable, current[place]), strict=True)),
                "examples": as_evidence(latest.monitor.examples, ranker) if latest else [],
                "history": dict(zip(COLUMNS, _plain(past.values[:, place].T), strict=True)),
            }
            for place, ranker in enumerate(rankers)
        },
        "last_request": last_request,
        "history_times": past.times,
        "history_gaps": past.gaps,
        "alike": {"rankers": rankers, "overlap": _plain(alike)},
    }


def weights_at(
    parts: Sequence[StreamLearner], time: float
) -> tuple[float, dict[str, float]] | None:
    """The time and the shares of the last point of history that is not after `time`, if any.

    They are fit for `Control.frozen`.
    """
    rankers = sorted({ranker for part in parts for ranker in part.slots})
    return timeline.weights_at([part.history.tiers for part in parts], rankers, time)


def _status(ranker: str, conditions: Sequence[Condition]) -> dict[str, Any]:
    own = [
        {"kind": each.kind, "since": each.since, "ranker": each.ranker, "evidence": each.evidence}
        for each in conditions
        if each.concerns(ranker)
    ]
    gravest = own[0] if own else {"kind": HEALTHY, "since": None}
    return {"status": gravest["kind"], "since": gravest["since"], "incidents": own}


def _current(parts: Sequence[StreamLearner], rankers: Sequence[str]) -> tuple[Matrix, Matrix]:
    """The figures by ranker and the overlap by pair, as means over the partitions still at work."""
    place_of, count = {ranker: place for place, ranker in enumerate(rankers)}, len(rankers)
    own, alike = np.zeros((2, count, len(FIGURES))), np.zeros((2, count, count))
    behind = requests_behind([part.statistics for part in parts])
    for part, fresh in zip(parts, 0.5 ** (behind / _HALF_LIFE), strict=True):
        places = np.array([place_of[ranker] for ranker in part.statistics.rankers], np.int32)
        figures = part.monitor.figures
        own[:, places] += fresh * terms(figures.current())
        pairs = np.stack((figures.pairs["overlap"], figures.pairs["met"] > 0))
        alike[:, places[:, None], places] += fresh * pairs
    alike[:, range(count), range(count)] = 1
    return weighted_means(own), weighted_means(alike)


def _plain(values: Matrix) -> list[list[float | None]]:
    rows: list[list[float | None]] = np.where(
        np.isnan(values), np.array(None), values.round(4)
    ).tolist()
    return rows
