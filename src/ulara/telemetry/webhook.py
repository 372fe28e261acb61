"""Posting alerts to the webhook, in their order, until it takes them.

PagerDuty and Alertmanager hold each incident's state. So a late alert goes to them only if it is
still true, and Alertmanager is told again every minute, as its documentation asks.
"""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from math import inf
from queue import Empty, SimpleQueue

from ulara.schemas.config import Config
from ulara.schemas.errors import UlaraError
from ulara.schemas.messages import CLOSED, Alert
from ulara.telemetry.posting import PostError, post
from ulara.telemetry.reading import Reading
from ulara.telemetry.webhook_bodies import RESEND_SECONDS, ends, incident_of, webhook_body

MOST_WAITING = 1000
"""Past this many, only the alerts that end an incident are taken, and as many again of those."""
_TIMEOUT_SECONDS = 5
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 0.5, 30.0, 3600.0
_RESEND_ENDED_SECONDS = 300
_BODY_REFUSED = (400, 413, 415, 422)
"""These say that the body will never do. Any other failure may pass, or be mended in settings."""
_TRIES_BEFORE_OTHERS = 5
"""An alert on which the webhook's own code fails so often goes to the back of the queue."""

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Waiting:
    alert: Alert
    since: float
    server_errors: int = 0


class Webhook:
    """Any thread may give it alerts, and none waits for it. Its owner stores what is `waiting`.

    Args:
        config: The settings, which name a webhook.
        open_incidents: Returns each open incident as the alert that opened it. It may raise a
            `UlaraError`.
    """

    def __init__(self, config: Config, open_incidents: Callable[[], list[Alert]]) -> None:
        assert config.webhook
        self._config, self._url, self._open_incidents = config, config.webhook, open_incidents
        self._holds_state = config.webhook_form in ("pagerduty", "alertmanager")
        self._waiting: deque[_Waiting] = deque()
        self._ended: dict[object, _Waiting] = {}
        """By incident, the alert that told Alertmanager of its end, which is sent again."""
        self._posts = Counter(delivered=0, failed=0, dropped=0)
        self._failed_at, self._pause, self._is_closed = -inf, _FIRST_PAUSE, False
        self._news: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._deliver, name="ulara-webhook", daemon=True).start()

    def add(self, alerts: Iterable[Alert], *, is_late: bool = False) -> None:
        """Queue alerts. Late ones are those that an earlier process could not post."""
        for alert in alerts:
            if alert.kind == CLOSED and not self._holds_state:
                continue
            if len(self._waiting) >= MOST_WAITING * (1 + ends(alert)):
                self._posts["dropped"] += 1
                continue
            self._waiting.append(_Waiting(alert, -inf if is_late else time.monotonic()))
            self._news.put(None)

    @property
    def waiting(self) -> list[Alert]:
        """The alerts that the webhook has not yet taken."""
        return [each.alert for each in self._waiting.copy()]

    def rewrite(self, change: Callable[[Alert], Alert]) -> None:
        """Replace each alert that is still to be posted, as when a query must be erased."""
        for each in [*self._waiting.copy(), *self._ended.copy().values()]:
            each.alert = change(each.alert)

    @property
    def posts(self) -> Reading:
        """The counts of posts by outcome, for `Metrics.more`."""
        return Reading(
            "webhook_posts_total", "Alerts for the webhook.", self._posts.copy, "outcome"
        )

    def flush(self, seconds: float = 3) -> None:
        """Wait a limited time for the alerts to be posted, unless the webhook is failing."""
        deadline = time.monotonic() + seconds
        while self._waiting and time.monotonic() < deadline and self._pause == _FIRST_PAUSE:
            time.sleep(0.02)

    def close(self) -> None:
        """Post no more."""
        self._is_closed = True
        self._news.put(None)

    def _deliver(self) -> None:
        resend_due = 0.0 if self._config.webhook_form == "alertmanager" else inf
        while not self._is_closed:
            try:
                if self._waiting:
                    self._post_first()
                elif (left := resend_due - time.monotonic()) <= 0:
                    resend_due = time.monotonic() + RESEND_SECONDS
                    self._resend()
                else:
                    with suppress(Empty):
                        self._news.get(timeout=min(left, RESEND_SECONDS))
            except Exception as error:
                self._wait_after(error)

    def _post_first(self) -> None:
        first = self._waiting[0]
        alert = first.alert
        if self._holds_state and first.since <= self._failed_at and self._is_outdated(alert):
            self._waiting.popleft()
            return
        try:
            self._post([alert])
        except PostError as error:
            self._posts["failed"] += 1
            if error.status not in _BODY_REFUSED:
                first.server_errors += error.status == HTTPStatus.INTERNAL_SERVER_ERROR
                if first.server_errors >= _TRIES_BEFORE_OTHERS:
                    self._waiting.append(self._waiting[0])
                    self._waiting.popleft()
                raise
            log.error("the webhook refuses an alert on %r for good: %s", alert.ranker, error)
            self._posts["dropped"] += 1
        else:
            self._posts["delivered"] += 1
            if ends(alert) and self._config.webhook_form == "alertmanager":
                self._ended[incident_of(alert)] = _Waiting(first.alert, time.monotonic())
        self._waiting.popleft()

    def _is_outdated(self, alert: Alert) -> bool:
        """Whether it opens an incident that has ended since, or ends one that is open again."""
        try:
            is_open = incident_of(alert) in map(incident_of, self._open_incidents())
        except UlaraError:
            return False
        return is_open == ends(alert)

    def _resend(self) -> None:
        firing, oldest = self._open_incidents(), time.monotonic() - _RESEND_ENDED_SECONDS
        still_open = set(map(incident_of, firing))
        self._ended = {
            incident: each
            for incident, each in self._ended.items()
            if each.since > oldest and incident not in still_open
        }
        if alerts := firing + [each.alert for each in self._ended.values()]:
            self._post(alerts)

    def _post(self, alerts: list[Alert]) -> None:
        post(self._url, webhook_body(self._config, *alerts), _TIMEOUT_SECONDS)
        self._pause = _FIRST_PAUSE

    def _wait_after(self, error: Exception) -> None:
        if self._pause == _FIRST_PAUSE:
            log.warning("the webhook is not told for now, and will be tried again: %s", error)
        asked = min(getattr(error, "retry_after", None) or 0, _LONGEST_ASKED_PAUSE)
        pause, self._pause = max(self._pause, asked), min(2 * self._pause, _LONGEST_PAUSE)
        time.sleep(pause)
        self._failed_at = time.monotonic()
