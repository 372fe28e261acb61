"""Prometheus metrics, computed at each scrape so that requests pay nothing for them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ulara.schemas.errors import UlaraError
from ulara.telemetry.histogram import BOUNDS, Histogram
from ulara.telemetry.reading import Reading

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_RANKERS = 2000
"""The most rankers, over all streams, that get series. Users can make up any number of names."""

# These series start at zero, because Prometheus sees no increase in a series' first sample.
_OUTCOMES = (
    *("requests", "repeated_requests", "reused_names", "probes", "dead_letters", "records_lost"),
    *("joins_completed", "joins_timed_out", "joins_closed_early", "fragments"),
    *("late_parts", "repeated_parts", "misplaced_parts"),
    *("feedback", "repeated_feedback", "unmatched_feedback", "feedback_without_clicks"),
    *("delivered", "undelivered", "log_truncations"),
    *("dropped_items", "dropped_scores", "dropped_lists", "requests_of_strangers"),
    *("streams_set_aside", "streams_evicted", "rankers_evicted", "rankers_retired"),
)
_ALERT_KINDS = (
    *("silent", "degraded", "quality-fell", "no-overlap", "drifted-apart", "changed"),
    *("near-copy", "recovered"),
)
_FIGURES = {
    "weight": "The ranker's share of the stream's weight.",
    "agreement": "How well the ranker has lately agreed with the others.",
    "quality": "The mean label of the ranker's top ten, on recent labelled queries.",
    "answer_rate": "The share of recent requests that the ranker answered.",
}

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Metrics:
    """The sources of a process's metrics. Each is optional, and runs on the scraper's thread."""

    counts: Callable[[], Mapping[str, int]] | None = None
    """Returns the counts of messages by outcome."""
    age: Callable[[], float] | None = None
    alerts: Callable[[], Mapping[str, int]] | None = None
    """Returns the counts of alerts by kind."""
    health: Callable[[], Iterable[Mapping[str, Any]]] | None = None
    """Returns the streams' health reports, which are read only up to `MOST_RANKERS` rankers."""
    more: list[Reading] = field(default_factory=list)
    experiments: Callable[[], Iterable[tuple[str, Mapping[str, Any]]]] | None = None
    """Returns each stream that has had an experiment, with its result."""

    def text(self) -> bytes:
        """Return what `/metrics` answers, with the process's CPU time and memory."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics of every source that can be read, and count those that cannot."""
        failures = 0
        for source in (*map(_reader, self._readings()), self._of_rankers, self._of_holdouts):
            try:
                yield from source()
            except UlaraError as error:
                log.debug("a metric cannot be read: %s", error)
                failures += 1
        yield GaugeMetricFamily("ulara_metrics_unread", "Sources that failed just now.", failures)

    def _readings(self) -> Iterator[Reading]:
        if self.counts:
            counts = _from_zero(_OUTCOMES, self.counts)
            yield Reading("messages_total", "What became of messages.", counts, "outcome")
        if self.age:
            yield Reading("weights_age_seconds", "Since the weights were known current.", self.age)
        if self.alerts:
            alerts = _from_zero(_ALERT_KINDS, self.alerts)
            yield Reading("alerts_total", "Alerts that this process raised.", alerts, "kind")
        yield from self.more

    def _of_holdouts(self) -> list[Metric]:
        if self.experiments is None:
            return []
        lifts = GaugeMetricFamily(
            "ulara_holdout_lift",
            "How much more each search gets than a held-out one, with the interval's bounds.",
            labels=["stream", "measure", "bound"],
        )
        searches = GaugeMetricFamily(
            "ulara_holdout_searches", "Searches in the latest holdout.", labels=["stream", "arm"]
        )
        for stream, result in self.experiments():
            for arm, count in (result["searches"] or {}).items():
                searches.add_metric([stream, arm], count)
            for measure, own in (result["lift"] or {}).items():
                values = own["lift"], *(own["interval"] or ())
                for bound, value in zip(("estimate", "low", "high"), values, strict=False):
                    if value is not None:
                        lifts.add_metric([stream, measure, bound], value)
        return [lifts, searches]

    def _of_rankers(self) -> list[Metric]:
        if self.health is None:
            return []
        labels = ["stream", "ranker"]
        figures = {
            name: GaugeMetricFamily(f"ulara_ranker_{name}", text, labels=labels)
            for name, text in _FIGURES.items()
        }
        incidents = GaugeMetricFamily(
            "ulara_ranker_incidents", "Open incidents.", labels=[*labels, "kind"]
        )
        room = MOST_RANKERS
        for report in self.health():
            if (room := room - len(report["rankers"])) < 0:
                break
            for ranker, own in report["rankers"].items():
                names = [report["stream"], ranker]
                for name, family in figures.items():
                    if own[name] is not None:
                        family.add_metric(names, own[name])
                for kind, count in Counter(each["kind"] for each in own["incidents"]).items():
                    incidents.add_metric([*names, kind], count)
        cut = GaugeMetricFamily("ulara_rankers_cut", "1 if some streams are left out.", room < 0)
        return [*figures.values(), incidents, cut]


def _from_zero(
    names: Iterable[str], read: Callable[[], Mapping[str, int]]
) -> Callable[[], Mapping[str, int]]:
    return lambda: dict.fromkeys(names, 0) | dict(read())


def _reader(reading: Reading) -> Callable[[], list[Metric]]:
    def read() -> list[Metric]:
        name, label = f"ulara_{reading.name}", reading.label
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        value: Any = reading.read()
        if isinstance(value, Histogram):
            counts, seconds = value.totals
            buckets = list(zip([*map(str, BOUNDS), "+Inf"], counts, strict=True))
            return [HistogramMetricFamily(name, reading.help, buckets, seconds)]
        if label is None:
            return [kind(name, reading.help, value)]
        family = kind(name, reading.help, labels=[label])
        # The mapping is copied, since another thread may be changing it.
        for key, number in sorted(dict(value).items()):
            family.add_metric([str(key)], number)
        return [family]

    return read
