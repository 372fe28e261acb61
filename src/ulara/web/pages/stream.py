"""What the overview and a ranker's page both need to know of a stream."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import Any

from markupsafe import Markup

from ulara import charts
from ulara.aggregator import Aggregator
from ulara.engine.health import HEALTHY
from ulara.monitor.timeline import IDLE_SECONDS
from ulara.schemas.errors import UlaraError
from ulara.schemas.messages import Alert
from ulara.web import wording

SPANS = {"5 min": 300, "2 h": 7200, "3 days": 3 * 86400}
_STALE_SECONDS = 10
_MOST_ALERTS = 1000
UNKNOWN = "unknown"
"""The pages give this status where there is no incident, and yet no ground to say `healthy`."""
_LEAST_CLEAR_AGREEMENT, _ODD_BELOW_PART = 0.05, 1 / 3
"""If the usual agreement is clearly above chance, a ranker with under this part of it is odd."""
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
        self.control, self._now = aggregator.control(stream), now
        self.rankers = {name: as_known(own) for name, own in self.report["rankers"].items()}
        self.odd = self._odd_ones()
        self.rankers |= {name: {**self.rankers[name], "status": UNKNOWN} for name in self.odd}
        self.alerts = [alert for alert in self.all_alerts if alert.stream == stream]
        idle = now - (self.report["last_request"] or now)
        self.idle = idle if idle > IDLE_SECONDS else None
        self.stale = aggregator.age if aggregator.age > _STALE_SECONDS else None

    def _odd_ones(self) -> list[str]:
        """The rankers that agree with no other, and whose share no label can correct.

        One that has always been so raises no alert, since it may have its own corpus or signal.
        """
        known = {
            name: own["agreement"]
            for name, own in self.rankers.items()
            if own["status"] == HEALTHY and own["agreement"] is not None
        }
        if (usual := median(known.values() or [0])) < _LEAST_CLEAR_AGREEMENT:
            return []
        is_corrected = self.report["is_learned"] and any(self.report["labels"].values())
        return [
            name
            for name, agreement in known.items()
            if agreement < _ODD_BELOW_PART * usual and name not in self.control.muted
            if name in self.control.exempt or not is_corrected
        ]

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
            "odd": self.odd,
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
    return health if health["incidents"] or health["is_judged"] else {**health, "status": UNKNOWN}


def with_tone(rankers: Mapping[str, Report], tone: str) -> list[str]:
    """The rankers whose status has this tone; `bad` gives those that are unwell."""
    return [name for name, own in rankers.items() if wording.tone(own["status"]) == tone]
