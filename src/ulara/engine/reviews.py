"""Holding reviews: the verdict on a stream goes to its record, to its plan, and out as alerts."""

from collections.abc import Sequence

from ulara.engine.planner import Planner
from ulara.monitor.incidents import Record
from ulara.monitor.monitor import Monitor
from ulara.monitor.review import evidence_of, expected_after
from ulara.monitor.verdict import decide
from ulara.schemas.messages import Alert, Message


class Reviews:
    """Reviews the streams of a process that is their only partition."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.records: dict[str, bytes] = {}
        """By stream, its record of incidents as it is stored."""

    def follow(self, stream: str, stored: bytes | None) -> None:
        """Bring a stream's record into force, or with None delete it."""
        self.planner.set_incidents(stream, Record.from_bytes(stored, stream))
        if stored is None:
            self.records.pop(stream, None)
        else:
            self.records[stream] = stored

    def hold(self, stream: str, own: Monitor, cause: Message | None = None) -> list[Alert]:
        """Decide as of this monitor's latest row. `cause` is the request that made that due."""
        record = Record.from_bytes(self.records.get(stream), stream)
        time = max(own.time, record.as_of)
        evidence = evidence_of(self._monitors(stream, own), time)._replace(forgotten=own.dropped)
        verdict = decide(evidence, record)
        own.dropped, own.unreviewed_labels = set(), 0
        if verdict.whole:
            own.screen.expect(expected_after(verdict.whole, verdict.record.open))
        if verdict.record is record:
            return []
        request_id = cause.request_id if cause else own.last_request_id
        event_time = time if cause is None or cause.time is None else cause.time
        alerts = []
        for incident in verdict.opened:
            incident.request_id = request_id
            incident.evidence = incident.evidence | {
                "action": self.planner.action(stream, incident)
            }
            alerts += incident.alerts(stream, event_time)
        for ended in verdict.ended:
            alerts += ended.alerts(stream, request_id, event_time)
        self.follow(stream, verdict.record.to_bytes())
        return alerts

    def _monitors(self, stream: str, own: Monitor) -> Sequence[Monitor]:
        """Return the stream's monitors on all its partitions."""
        return [own]
