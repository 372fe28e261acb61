"""Alerts to the log and the metrics."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable

from msgspec import to_builtins

from ulara.schemas.messages import CLOSED, RECOVERED, Alert
from ulara.telemetry.sentences import summary

log = logging.getLogger(__name__)


def announced(alerts: Iterable[Alert]) -> list[Alert]:
    """Leave out the alerts that only close an incident in PagerDuty or Alertmanager."""
    return [alert for alert in alerts if alert.kind != CLOSED]


class AlertLog:
    """Logs and counts alerts. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kinds: Counter[str] = Counter()

    def __call__(self, alert: Alert) -> None:
        fields = to_builtins(alert)
        # Nothing can take a query back out of a log, so the examples stay out of it.
        fields["evidence"].pop("examples", None)
        level = logging.INFO if alert.kind == RECOVERED else logging.WARNING
        log.log(level, "%s: %s", alert.kind, summary(alert), extra={"fields": {"alert": fields}})
        with self._lock:
            self._kinds[alert.kind] += 1

    def counts(self) -> dict[str, int]:
        """Alerts by kind, for `Metrics.alerts`."""
        with self._lock:
            return dict(self._kinds)
