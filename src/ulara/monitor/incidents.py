"""One alert for one incident, however many partitions find it and however often they say so.

Requests are spread over partitions by their ids, so all partitions see the same fault. The first
to find it opens the incident, and the first to see it mend closes it: nobody waits for an idle one.
"""

from collections.abc import Container
from typing import Any

from msgspec import Struct

from ulara.monitor.examples import remove_queries
from ulara.monitor.findings import (
    CHANGED,
    CHECKUP,
    DEGRADED,
    SUPERSEDED_BY,
    Condition,
    Finding,
    key_of,
)
from ulara.schemas.messages import RECOVERED, Alert
from ulara.state.format import deserialise, serialise

_MOST_CLOSED = 256
_UNCONFIRMED = 2 * CHECKUP
"""An incident lapses when a partition has gone this many requests with nobody confirming it."""


class Incident(Struct):
    """A condition that has been announced."""

    condition: Condition
    opened: float
    confirmed: float
    doubts: dict[int, int] = {}
    """By partition, its count of requests when it first failed to confirm the incident."""


class Closing(Struct, array_like=True):
    """When an incident ended, and which partition said so."""

    time: float
    partition: int


class Record(Struct):
    """A stream's incidents, by their conditions' keys."""

    open: dict[str, Incident] = {}
    closed: dict[str, Closing] = {}
    heard: dict[int, tuple[float, int]] = {}
    """By partition, the time and count of its latest finding."""

    @classmethod
    def from_bytes(cls, stored: bytes | None, stream: str) -> "Record":
        """What `settle` returned; None is a stream with no incidents yet."""
        place = f"the incident record of stream {stream!r}"
        return cls() if stored is None else deserialise(stored, cls, place)

    @property
    def degraded(self) -> frozenset[str]:
        """The rankers that have an open incident of that kind."""
        conditions = (incident.condition for incident in self.open.values())
        return frozenset(each.ranker for each in conditions if each.kind == DEGRADED)


def settle(
    stored: bytes | None, partition: int, finding: Finding
) -> tuple[bytes | None, list[Alert]]:
    """The stream's new record, and the alerts to emit if it is stored in place of the old one.

    Give it each partition's findings in their order. One that it has had before changes nothing.
    """
    record = Record.from_bytes(stored, finding.stream)
    mark = finding.time, finding.requests
    is_repeat = partition in record.heard and mark <= record.heard[partition]
    if is_repeat or not (record.open or finding.holding or finding.ended):
        return stored, []
    record.heard[partition] = mark
    alerts = _close(record, partition, finding) + _open(record, partition, finding)
    record.closed = dict(list(record.closed.items())[-_MOST_CLOSED:])
    return serialise(record), alerts


def _close(record: Record, partition: int, finding: Finding) -> list[Alert]:
    alerts = []
    ended = {condition.key: condition.evidence for condition in finding.ended}
    holding = {condition.key for condition in finding.holding}
    for key, incident in list(record.open.items()):
        condition = incident.condition
        if finding.time < incident.opened:
            continue
        if key not in ended and key not in finding.withdrawn:
            if key in holding:
                incident.confirmed, incident.doubts = max(incident.confirmed, finding.time), {}
            if key in holding or finding.time < incident.confirmed:
                continue
            first = min(incident.doubts.get(partition, finding.requests), finding.requests)
            incident.doubts[partition] = first
            if finding.requests - first < _UNCONFIRMED:
                continue
        del record.open[key]
        record.closed[key] = Closing(finding.time, partition)
        # A ranker that the stream has forgotten has not recovered, nor has a change that lapsed.
        has_lapsed = key not in finding.withdrawn and condition.kind != CHANGED
        if condition.ranker in finding.rankers and (key in ended or has_lapsed):
            evidence = ended.get(key, {"requests_without_it": _UNCONFIRMED})
            other = {"other": condition.rankers[1]} if condition.rankers[1:] else {}
            evidence = {"from": condition.kind, "since": condition.since, **other, **evidence}
            alerts.append(_alert(finding, condition, RECOVERED, evidence))
    return alerts


def _open(record: Record, partition: int, finding: Finding) -> list[Alert]:
    alerts = []
    for condition in finding.holding:
        if _is_news(record, partition, condition):
            record.closed.pop(condition.key, None)
            record.open[condition.key] = Incident(condition, finding.time, finding.time)
            evidence = {"since": condition.since, **condition.evidence}
            alerts.append(_alert(finding, condition, condition.kind, evidence))
    return alerts


def _is_news(record: Record, partition: int, condition: Condition) -> bool:
    """Whether no partition has reported this fault, or a more exact diagnosis of it, already."""
    kinds = SUPERSEDED_BY.get(condition.kind, ())
    for key in condition.key, *(key_of(kind, r) for kind in kinds for r in condition.rankers):
        closing = record.closed.get(key)
        is_over = closing and closing.partition != partition and condition.as_of <= closing.time
        if key in record.open or is_over:
            return False
    return True


def _alert(finding: Finding, condition: Condition, kind: str, evidence: dict[str, Any]) -> Alert:
    return Alert(
        finding.stream, condition.ranker, kind, finding.request_id, finding.event_time, evidence
    )


def without_queries(stored: bytes, stream: str) -> bytes:
    """The same record, with no query's text in its examples."""
    record = Record.from_bytes(stored, stream)
    for incident in record.open.values():
        remove_queries(incident.condition.evidence)
    return serialise(record)


def settle_alone(
    records: dict[str, bytes], findings: list[Finding], streams: Container[str]
) -> list[Alert]:
    """For a process that is the only partition, and keeps the records by stream itself."""
    alerts = []
    for finding in findings:
        record, emitted = settle(records.get(finding.stream), 0, finding)
        if record is not None:
            records[finding.stream] = record
        alerts += emitted
    if findings:
        for evicted in [stream for stream in records if stream not in streams]:
            del records[evicted]
    return alerts
