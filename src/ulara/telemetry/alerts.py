"""Alerts to the log, the metrics and a webhook."""

import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable

from msgspec import to_builtins
from pydantic import SecretStr

from ulara.schemas.config import Config
from ulara.schemas.messages import RECOVERED, Alert
from ulara.telemetry.posting import PostError, post
from ulara.telemetry.reading import Reading
from ulara.telemetry.webhook_bodies import webhook_body

_MOST_WAITING = 1000
_TIMEOUT_SECONDS = 5
_PAUSES = (0, 0.5, 2, 8)
"""Seconds before each attempt."""
_WORTH_RETRYING = (408, 429)

log = logging.getLogger(__name__)


class AlertSink:
    """Logs, counts and posts alerts. Any thread may call it, and none waits for the webhook."""

    def __init__(self, settings: Config) -> None:
        self._lock = threading.Lock()
        self._kinds: Counter[str] = Counter()
        self._posts = Counter(delivered=0, failed=0, dropped=0)
        self._waiting: queue.Queue[Alert] = queue.Queue(_MOST_WAITING)
        self._has_webhook = settings.webhook is not None
        if settings.webhook:
            threading.Thread(target=self._deliver, args=[settings], daemon=True).start()

    def __call__(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            log.log(
                logging.INFO if alert.kind == RECOVERED else logging.WARNING,
                "ranker %r of stream %r: %s",
                *(alert.ranker, alert.stream, alert.kind),
                extra={"fields": {"alert": to_builtins(alert)}},
            )
            with self._lock:
                self._kinds[alert.kind] += 1
                if self._has_webhook and self._waiting.full():
                    self._posts["dropped"] += 1
                elif self._has_webhook:
                    self._waiting.put(alert)

    def counts(self) -> dict[str, int]:
        """Alerts by kind, for `Metrics.alerts`."""
        with self._lock:
            return dict(self._kinds)

    @property
    def posts(self) -> Reading:
        """The counts of posts to the webhook by outcome, for `Metrics.more`."""
        return Reading(
            "webhook_posts_total", "Alerts for the webhook.", self._posts.copy, "outcome"
        )

    @property
    def is_idle(self) -> bool:
        """Whether every alert so far has been posted, or given up."""
        return not self._waiting.unfinished_tasks

    def flush(self, seconds: float = 3) -> None:
        """Wait a limited time for the queued alerts to be posted, before the process ends."""
        deadline = time.monotonic() + seconds
        while not self.is_idle and time.monotonic() < deadline:
            time.sleep(0.02)
        if left := self._waiting.unfinished_tasks:
            log.warning("alerts that the webhook has not taken: %d", left)

    def _deliver(self, settings: Config) -> None:
        assert settings.webhook
        while alert := self._waiting.get():
            cause = _post(settings.webhook, webhook_body(settings, alert))
            if cause:
                log.warning("the webhook did not take an alert on %r: %s", alert.ranker, cause)
            self._posts["failed" if cause else "delivered"] += 1
            self._waiting.task_done()


def _post(webhook: SecretStr, body: bytes) -> str | None:
    """Try a few times, and return why it failed, if it did."""
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            post(webhook, body, _TIMEOUT_SECONDS)
        except PostError as error:
            cause = str(error)
            if error.status and error.status < 500 and error.status not in _WORTH_RETRYING:
                break
        else:
            return None
    return cause
