"""Alerts to the log, the metrics and a webhook."""

import base64
import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from msgspec import to_builtins
from pydantic import SecretStr

from ulara.schemas.codec import JSON_CONTENT_TYPE
from ulara.schemas.config import Config
from ulara.schemas.messages import Alert
from ulara.telemetry.metrics import Reading
from ulara.telemetry.webhook_bodies import webhook_body

_MOST_WAITING = 1000
_TIMEOUT_SECONDS = 5
_PAUSES = (0, 0.5, 2, 8)
"""Seconds before each attempt."""
_WORTH_RETRYING = (408, 429)

log = logging.getLogger(__name__)


class AlertSink:
    """Call it with alerts, from any thread. It never waits for the webhook."""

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
                logging.INFO if alert.kind == "recovered" else logging.WARNING,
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
        """For `Metrics.more`."""
        return Reading(
            "webhook_posts_total", "Alerts for the webhook.", self._posts.copy, "outcome"
        )

    @property
    def is_idle(self) -> bool:
        """Whether every alert so far has been posted, or given up."""
        return not self._waiting.unfinished_tasks

    def flush(self, seconds: float = 3) -> None:
        """Before the process ends, give the webhook so long to take what waits."""
        deadline = time.monotonic() + seconds
        while self._waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.02)
        if left := self._waiting.unfinished_tasks:
            log.warning("alerts that the webhook has not taken: %d", left)

    def _deliver(self, settings: Config) -> None:
        assert settings.webhook
        while alert := self._waiting.get():
            cause = _post(_request(settings.webhook, webhook_body(settings, alert)))
            if cause:
                log.warning("the webhook did not take an alert on %r: %s", alert.ranker, cause)
            self._posts["failed" if cause else "delivered"] += 1
            self._waiting.task_done()


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow with a GET that has no alert in it, and call that a success."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _request(webhook: SecretStr, body: bytes) -> Request:
    url = urlsplit(webhook.get_secret_value())
    login, _, host = url.netloc.rpartition("@")
    headers = {"Content-Type": JSON_CONTENT_TYPE, "User-Agent": "ulara"}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    return Request(url._replace(netloc=host).geturl(), body, headers)


def _post(request: Request) -> str | None:
    """Why it failed, if it did. An exception's own text may hold the URL, which is a secret."""
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
        except HTTPError as error:
            error.close()
            cause = f"status {error.code}"
            if error.code < 500 and error.code not in _WORTH_RETRYING:
                break
        except (OSError, HTTPException, ValueError) as error:
            cause = type(getattr(error, "reason", error)).__name__
        else:
            return None
    return cause
