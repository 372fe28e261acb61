"""The first page, which shows one stream's rankers side by side."""

import heapq
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ulara import charts
from ulara.aggregator import Aggregator
from ulara.experiments.verdict import MEASURE_NAMES, Result
from ulara.monitor.kinds import CHANGED, DRIFTED_APART, gravity
from ulara.schemas.errors import UlaraError
from ulara.schemas.messages import Alert
from ulara.schemas.settings import DEFAULT_METHOD
from ulara.telemetry.webhook_bodies import incident_of
from ulara.web import wording
from ulara.web.pages.stream import UNKNOWN, Report, StreamView, with_tone

_ALERTS_SHOWN = 20
_MOST_IN_A_MAP, _PAIRS_SHOWN = 8, 8
_MOST_STREAMS_READ = 5


def overview(aggregator: Aggregator, stream: str, span: str | None, now: float) -> dict[str, Any]:
    """The template's values. The page says what cannot be read, and shows the rest."""
    view, elsewhere, experiment = StreamView(aggregator, stream, now), [], None
    try:
        elsewhere = _unwell_streams(aggregator, view.all_alerts, stream)
        experiment = Result(**aggregator.experiment(stream))
    except UlaraError as error:
        view.error = view.error or str(error)
    rankers = dict(sorted(view.rankers.items(), key=lambda each: _gravity(each[1])))
    incidents = [each for own in rankers.values() for each in own["incidents"]]
    incidents.sort(key=lambda each: gravity(each["kind"]))
    span = view.span(span, incidents)
    has_quality = any(own["quality"] is not None for own in rankers.values())
    figures = ["weight", "agreement", *["quality"] * has_quality]
    drawn = {figure: view.chart(figure, span, list(view.rankers)) for figure in figures}
    return view.values(span) | {
        "verdict": _verdict(view, is_unsaved=bool(aggregator.saving_error)),
        "queries": view.report["queries"],
        "rankers": rankers,
        "incidents": incidents,
        "elsewhere": elsewhere,
        "alerts": view.alerts[:_ALERTS_SHOWN],
        "experiment": experiment,
        "measure_names": MEASURE_NAMES,
        "rival": "rrf" if view.report["is_learned"] else DEFAULT_METHOD,
        "history_start": next(iter(view.report["history_times"]), None),
        "is_protecting": aggregator.settings.of(stream).on_degraded != "alert",
        "judge": aggregator.judge_status(),
        "labels": view.report["labels"],
        "example": _example(list(view.rankers)),
        "charts": {figure: chart for figure, (chart, _) in drawn.items()},
        "sparks": {figure: sparks for figure, (_, sparks) in drawn.items()},
        **_alike(**view.report["alike"]),
    }


def _gravity(ranker: Report) -> tuple[bool, int]:
    return not ranker["incidents"], gravity(ranker["status"])


def _verdict(view: StreamView, *, is_unsaved: bool) -> tuple[str, str]:
    """The headline's tone and text. It is green only on evidence that all is well just now."""
    rankers, odd = view.rankers, view.odd
    total = wording.counted(len(rankers), "ranker")
    statuses = Counter(own["status"] for own in rankers.values())
    # Only one side of a disagreement need be wrong, so neither is called unwell.
    apart, changed = statuses[DRIFTED_APART], statuses[CHANGED]
    unwell, unknown = len(with_tone(rankers, "bad")) - apart, statuses[UNKNOWN] - len(odd)
    everyone = "Both rankers" if len(rankers) == 2 else f"All {total}"
    agrees = "agrees" if len(odd) == 1 else "agree"
    verdicts = (
        (unwell, "bad", f"{unwell} of {total} {'is' if unwell == 1 else 'are'} unwell"),
        (apart, "bad", f"{apart} of {total} have drifted apart"),
        (is_unsaved, "bad", "Nothing is being saved"),
        (view.error and not rankers, "idle", "Health is unknown"),
        (not rankers, "idle", "No requests yet"),
        (view.stale or view.idle, "idle", "No ranker was unwell when last seen"),
        (changed, "warn", f"{changed} of {total} {'has' if changed == 1 else 'have'} changed"),
        (len(rankers) == 1, "idle", "One ranker, with no other to compare it to"),
        (unknown == len(rankers), "idle", "Too little evidence to judge the rankers yet"),
        (unknown, "idle", f"Too little evidence on {unknown} of {total}, and none is unwell"),
        (odd, "idle", f"No fault was found, but {len(odd)} of {total} {agrees} with no other"),
    )
    found = ((tone, text) for holds, tone, text in verdicts if holds)
    return next(found, ("good", f"{everyone} are healthy"))


def _unwell_streams(aggregator: Aggregator, alerts: Sequence[Alert], shown: str) -> list[str]:
    """Reading every stream's health would be slow, so past the first few the alerts decide."""
    latest = {incident_of(alert): alert.kind for alert in alerts[::-1]}
    open_ones = {key[0] for key, kind in latest.items() if wording.tone(kind) == "bad"}
    return [
        stream
        for place, stream in enumerate(
            sorted(open_ones.intersection(aggregator.streams()) - {shown})
        )
        if place >= _MOST_STREAMS_READ or with_tone(aggregator.health(stream)["rankers"], "bad")
    ]


def _alike(rankers: Sequence[str], overlap: Sequence[Sequence[float | None]]) -> dict[str, Any]:
    if len(rankers) <= _MOST_IN_A_MAP:
        return {"heat_map": charts.heat_map(rankers, overlap, label="Overlap between rankers")}
    pairs = (
        (value, rankers[column], rankers[row])
        for row, values in enumerate(overlap)
        for column, value in enumerate(values[:row])
        if value is not None
    )
    return {"heat_map": None, "pairs": heapq.nlargest(_PAIRS_SHOWN, pairs)}


def _example(rankers: Sequence[str]) -> str:
    names = [name for name in rankers if re.fullmatch(r"[\w./-]+", name)]
    lists = zip(names or ["bm25", "dense", "title"], ["a, b, c", "b, d", "b, a"], strict=False)
    return "\n".join(f"{name}: {items}" for name, items in lists)
