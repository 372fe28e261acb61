"""An alert in the form that Slack, PagerDuty or Alertmanager documents."""

import html
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from ulara.schemas.codec import encode_json
from ulara.schemas.config import Config
from ulara.schemas.hiding import hidden_segment
from ulara.schemas.messages import CLOSED, RECOVERED, Alert
from ulara.schemas.servers import revealed
from ulara.telemetry.sentences import description, headline

_LONGEST_SUMMARY = 1024
_MILD = {"changed": "info", "near-copy": "warning"}
"""These kinds do not mean that a ranker is bad, so their severity should wake nobody."""
RESEND_SECONDS = 60
_FIRES_FOR = timedelta(seconds=5 * RESEND_SECONDS)
"""Alertmanager ends an alert by itself once it has not been told of it for this long."""
_SCOPES = ("version", "segment")


def ends(alert: Alert) -> bool:
    """Whether the alert ends an incident."""
    return alert.kind in (RECOVERED, CLOSED)


def incident_of(alert: Alert) -> tuple[str, ...]:
    """Return what an alert shares with the others of its incident.

    A version or a segment is added only where there is one, so earlier releases' keys still hold.
    The segment is hashed, so that an incident can be ended after its segment's name is erased.
    """
    scopes = (
        f"{name}:{hidden_segment(value) if name == 'segment' else value}"
        for name, value in _scopes(alert).items()
    )
    return alert.stream, alert.ranker, _incident_kind(alert), *scopes


def closings(before: Iterable[Alert], after: Iterable[Alert] = ()) -> list[Alert]:
    """Return the alerts that close the incidents which were open before, and are now just gone."""
    kept = set(map(incident_of, after))
    return [_closing(each) for each in before if incident_of(each) not in kept]


def _closing(opened: Alert) -> Alert:
    evidence = {"from": opened.kind, "ended": "retired", **_scopes(opened)}
    return Alert(opened.stream, opened.ranker, CLOSED, "", time.time(), evidence)


def webhook_body(config: Config, alert: Alert, *more: Alert) -> bytes:
    """Return the JSON for the configured webhook. Only Alertmanager takes `more` than one."""
    match config.webhook_form:
        case "slack":
            return encode_json(_slack(alert))
        case "pagerduty":
            return encode_json(_pagerduty(alert, config.prefix, revealed(config.webhook_key)))
        case "alertmanager":
            return encode_json([_alertmanager(each, config.prefix) for each in (alert, *more)])
        case "json":
            return encode_json(alert)


def _slack(alert: Alert) -> dict[str, Any]:
    # Escaped, a query such as <!channel> notifies nobody, and with no markup it stays as typed.
    text = html.escape(f"{headline(alert)}\n{description(alert)}", quote=False)
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _pagerduty(alert: Alert, deployment: str, routing_key: str | None) -> dict[str, Any]:
    kind = _incident_kind(alert)
    incident = sha256(encode_json([deployment, *incident_of(alert)])).hexdigest()
    event = {"routing_key": routing_key, "dedup_key": incident}
    if ends(alert):
        return event | {"event_action": "resolve"}
    payload = {
        "summary": f"{headline(alert)} {description(alert)}"[:_LONGEST_SUMMARY],
        "source": deployment,
        "severity": _MILD.get(kind, "error"),
        "component": alert.ranker,
        "group": alert.stream,
        "class": kind,
        "custom_details": alert.evidence,
    }
    return event | {"event_action": "trigger", "payload": payload}


def _alertmanager(alert: Alert, deployment: str) -> dict[str, Any]:
    """A recovery repeats its incident's labels, with an end that has come."""
    kind, now = _incident_kind(alert), datetime.now(UTC)
    return {
        "labels": {
            "alertname": "UlaraRankerIncident",
            "deployment": deployment,
            "stream": alert.stream,
            "ranker": alert.ranker,
            "kind": kind,
            "severity": _MILD.get(kind, "critical"),
            **_scopes(alert),
        },
        "annotations": {"summary": headline(alert), "description": description(alert)},
        "startsAt": now,
        "endsAt": now if ends(alert) else now + _FIRES_FOR,
    }


def _incident_kind(alert: Alert) -> str:
    return str(alert.evidence["from"]) if ends(alert) else alert.kind


def _scopes(alert: Alert) -> dict[str, str]:
    return {name: alert.evidence[name] for name in _SCOPES if alert.evidence.get(name)}
