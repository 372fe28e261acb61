"""Logs, metrics, health checks and alert delivery, for every process that keeps running."""

from ulara.telemetry.alerts import AlertSink
from ulara.telemetry.logs import start_logging
from ulara.telemetry.metrics import Metrics, Reading
from ulara.telemetry.probes import probes

__all__ = ["AlertSink", "Metrics", "Reading", "probes", "start_logging"]
