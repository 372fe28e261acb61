"""What the overview and a ranker's page both need to know of a stream."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from ulara import charts
from ulara.aggregator import Aggregator
from ulara.monitor.timeline import IDLE_SECONDS
from ulara.schemas.errors import UlaraError
from ulara.schemas.messages import Alert
from ulara.web import wording

SPANS = {"5 min": 300, "2 h": 7200, "3 days": 3 * 86400}
_STALE_SECONDS = 10
_MOST_ALERTS = 1000
_NOTHING: dict[str, Any] = {
    "queries": 0,
    "last_request": None,
    "rankers": {},
    "history_times": [],
    "history_gaps": [],
    "labels": {},
    "probes": None,
    "method": "",
    "is_learned": True,
    "alike": {"rankers": [], "overlap": []},
}
_CHARTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "weight": ("Weight", wording.percent),
    "agreement": ("Agreement", "{:z.2f}".format),
    "quality": ("Quality", "{:z.2f}".format),
    "answer_rate": ("Answer rate", wording.percent),
    "list_length": ("List length", "{:,.4g}".format),
    "latency_ms": ("Latency", "{:,.5g}".format),
}

Report = Mapping[str, Any]


class StreamView:
    """A stream's health and alerts. If they cannot be read, `error` says why and they are empty."""

    def __init__(self, aggregator: Aggregator, stream: str, now: float) -> None:
        self.report: Report = _NOTHING
        self.all_alerts: list[Alert] = []
        self.error: str | None = None
        try:
            self.report = aggregator.health(stream)
            self.all_alerts = aggregator.alerts(_MOST_ALERTS)
        except UlaraError as error:
            self.error = str(error)
        self.rankers: Mapping[str, Report] = {
            name: as_known(own) for name, own in self.report["rankers"].items()
        }
        self.alerts = [alert for alert in self.all_alerts if alert.stream == stream]
        self.control, self._now = aggregator.control(stream), now
        idle = now - (self.report["last_request"] or now)
        self.idle = idle if idle > IDLE_SECONDS else None
        self.stale = aggregator.age if aggregator.age > _STALE_SECONDS else None

    def values(self, span: str) -> dict[str, Any]:
        """The values that both templates use."""
        return {
            "error": self.error,
            "stale": self.stale,
            "idle": self.idle,
            "control": self.control,
            "overrides": wording.overrides(self.control),
            "method": self.report["method"],
            "is_learned": self.report["is_learned"],
            "probes": self.report["probes"],
            "spans": SPANS,
            "span": span,
        }

    def span(self, chosen: str | None, incidents: Sequence[Report]) -> str:
        """The chosen span, or else the shortest that shows how the latest fault began."""
        if chosen in SPANS:
            return chosen
        faults = [each["since"] for each in incidents if wording.tone(each["kind"]) == "bad"]
        age = self._now - max(faults, default=self._now)
        return next((name for name, seconds in SPANS.items() if age < seconds), list(SPANS)[-1])

    def chart(
        self, figure: str, span: str, names: Sequence[str]
    ) -> tuple[Markup, dict[str, Markup]]:
        """One figure of these rankers over time, and each one's sparkline."""
        times, (label, form) = self.report["history_times"], _CHARTS[figure]
        first = bisect_left(times, times[-1] - SPANS[span]) if times else 0
        return charts.timeline(
            times[first:],
            {name: self.rankers[name]["history"][figure][first:] for name in names},
            label=label,
            y_text=form,
            marked=with_tone(self.rankers, "bad"),
            gaps=self.report["history_gaps"],
        )


def as_known(health: Report) -> Report:
    """The health of a ranker, a version or a segment, which is `unknown` until it can be judged."""
    return health if health["incidents"] or health["is_judged"] else {**health, "status": "unknown"}


def with_tone(rankers: Mapping[str, Report], tone: str) -> list[str]:
    """The rankers whose status has this tone; `bad` gives those that are unwell."""
    return [name for name, own in rankers.items() if wording.tone(own["status"]) == tone]
