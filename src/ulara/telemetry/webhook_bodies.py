"""An alert in the form that Slack, PagerDuty or Alertmanager documents."""

import html
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from ulara.schemas.codec import encode_json
from ulara.schemas.config import Config
from ulara.schemas.messages import RECOVERED, Alert
from ulara.schemas.servers import revealed
from ulara.telemetry.sentences import description, headline

_LONGEST_SUMMARY = 1024
_MILD = {"changed": "info", "near-copy": "warning"}
"""These kinds do not mean that a ranker is bad, so their severity should wake nobody."""
_CHANGE_FIRES_FOR = timedelta(hours=1)
"""A change that lasts becomes the ranker's normal state, and no recovery follows."""
_FIRES_FOR = timedelta(days=7)
"""Alertmanager ends an alert after five minutes unless it is given an end. Ours are sent once."""


def webhook_body(config: Config, alert: Alert) -> bytes:
    """Return the JSON for the configured webhook."""
    match config.webhook_form:
        case "slack":
            return encode_json(_slack(alert))
        case "pagerduty":
            return encode_json(_pagerduty(alert, config.prefix, revealed(config.webhook_key)))
        case "alertmanager":
            return encode_json([_alertmanager(alert, config.prefix)])
        case "json":
            return encode_json(alert)


def _slack(alert: Alert) -> dict[str, Any]:
    # Escaped, a query such as <!channel> notifies nobody, and with no markup it stays as typed.
    text = html.escape(f"{headline(alert)}\n{description(alert)}", quote=False)
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _pagerduty(alert: Alert, deployment: str, routing_key: str | None) -> dict[str, Any]:
    kind = _incident_kind(alert)
    incident = sha256(encode_json([deployment, alert.stream, alert.ranker, kind])).hexdigest()
    event = {"routing_key": routing_key, "dedup_key": incident}
    if alert.kind == RECOVERED:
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
    lasts = _CHANGE_FIRES_FOR if kind == "changed" else _FIRES_FOR
    return {
        "labels": {
            "alertname": "UlaraRankerIncident",
            "deployment": deployment,
            "stream": alert.stream,
            "ranker": alert.ranker,
            "kind": kind,
            "severity": _MILD.get(kind, "critical"),
        },
        "annotations": {"summary": headline(alert), "description": description(alert)},
        "startsAt": now,
        "endsAt": now if alert.kind == RECOVERED else now + lasts,
    }


def _incident_kind(alert: Alert) -> str:
    return str(alert.evidence["from"]) if alert.kind == RECOVERED else alert.kind
