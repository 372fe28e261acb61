"""What the dashboard's first page shows of a stream."""

import heapq
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from ulara import charts
from ulara.aggregator import Aggregator
from ulara.monitor.findings import KINDS, NEAR_COPY, RECOVERED
from ulara.schemas.errors import UlaraError
from ulara.schemas.messages import Alert
from ulara.web import wording

SPANS = {"5 min": 300, "2 h": 7200, "3 days": 3 * 86400}
_STALE_SECONDS = 10
_IDLE_SECONDS = 180
"""A stream that has any requests gains a point of history more often than this."""
_MOST_ALERTS, _ALERTS_SHOWN = 1000, 20
_MOST_IN_A_MAP, _PAIRS_SHOWN = 8, 8
_MOST_OTHER_STREAMS = 5
_NOTHING = {
    "queries": 0,
    "rankers": {},
    "history_times": [],
    "alike": {"rankers": [], "overlap": []},
}

Report = Mapping[str, Any]


def overview(aggregator: Aggregator, stream: str, span: str | None, now: float) -> dict[str, Any]:
    """The template's values. What cannot be read is said on the page, and the rest is shown."""
    report: Report = _NOTHING
    alerts, elsewhere, trouble = [], [], None
    try:
        report = aggregator.health(stream)
        alerts = aggregator.alerts(_MOST_ALERTS)
        elsewhere = _unwell_streams(aggregator, alerts, stream)
    except UlaraError as error:
        trouble = str(error)
    rankers = dict(sorted(report["rankers"].items(), key=lambda each: _gravity(each[1])))
    incidents = sorted(
        (
            each
            for name, own in rankers.items()
            for each in own["incidents"]
            if each["ranker"] == name
        ),
        key=lambda each: KINDS.index(each["kind"]),
    )
    times, control = report["history_times"], aggregator.control(stream)
    idle = now - times[-1] if times and now - times[-1] > _IDLE_SECONDS else None
    age = aggregator.age if aggregator.age > _STALE_SECONDS else None
    span = span if span in SPANS else _span_for(incidents, now)
    return {
        "verdict": _verdict(rankers, is_unread=bool(trouble), is_old=bool(age or idle)),
        "trouble": trouble,
        "stale": age,
        "idle": idle,
        "queries": report["queries"],
        "rankers": rankers,
        "incidents": incidents,
        "elsewhere": elsewhere,
        "control": control,
        "overrides": wording.overrides(control),
        "alerts": [alert for alert in alerts if alert.stream == stream][:_ALERTS_SHOWN],
        "spans": SPANS,
        "span": span,
        "example": _example(list(report["rankers"])),
        **_history(report, SPANS[span]),
        **_alike(**report["alike"]),
    }


def _gravity(ranker: Report) -> int:
    return KINDS.index(ranker["status"]) if ranker["incidents"] else len(KINDS)


def _unwell(rankers: Mapping[str, Report]) -> list[str]:
    return [name for name, own in rankers.items() if wording.tone(own["status"]) == "bad"]


def _verdict(rankers: Mapping[str, Report], *, is_unread: bool, is_old: bool) -> dict[str, str]:
    total = wording.counted(len(rankers), "ranker")
    if not rankers:
        return {"tone": "idle", "text": "Health is unknown" if is_unread else "No requests yet"}
    if unwell := len(_unwell(rankers)):
        return {
            "tone": "bad",
            "text": f"{unwell} of {total} {'is' if unwell == 1 else 'are'} unwell",
        }
    if is_old:
        return {"tone": "idle", "text": "No ranker was unwell when last seen"}
    if len(rankers) == 1:
        return {"tone": "idle", "text": "One ranker, with no other to compare it to"}
    return {
        "tone": "good",
        "text": f"{'Both rankers' if len(rankers) == 2 else f'All {total}'} are healthy",
    }


def _unwell_streams(aggregator: Aggregator, alerts: Sequence[Alert], shown: str) -> list[str]:
    """Reading every stream's health would be slow, so the alerts say where to look."""
    latest = {(a.stream, a.ranker, a.evidence.get("from", a.kind)): a.kind for a in alerts[::-1]}
    suspects = {key[0] for key, kind in latest.items() if kind not in (RECOVERED, NEAR_COPY)}
    others = sorted(suspects - {shown})[:_MOST_OTHER_STREAMS]
    return [stream for stream in others if _unwell(aggregator.health(stream)["rankers"])]


def _span_for(incidents: Sequence[Report], now: float) -> str:
    """The shortest that shows how the latest fault began."""
    onset = max((each["since"] for each in incidents if each["kind"] != NEAR_COPY), default=now)
    return next((name for name, seconds in SPANS.items() if now - onset < seconds), list(SPANS)[-1])


def _history(report: Report, seconds: float) -> dict[str, Any]:
    times, rankers = report["history_times"], report["rankers"]
    first = bisect_left(times, times[-1] - seconds) if times else 0
    times, unwell, drawn, sparks = times[first:], _unwell(rankers), {}, {}
    for figure, form in (("weight", wording.percent), ("agreement", "{:z.2f}".format)):
        series = {name: own["history"][figure][first:] for name, own in rankers.items()}
        drawn[figure], sparks[figure] = charts.timeline(
            times, series, label=figure.capitalize(), y_text=form, marked=unwell
        )
    return {"charts": drawn, "sparks": sparks}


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
    names = [name for name in rankers if name.isprintable() and ": " not in name]
    lists = zip(names or ["bm25", "dense", "title"], ["a, b, c", "b, d", "b, a"], strict=False)
    return "\n".join(f"{name}: {items}" for name, items in lists)
