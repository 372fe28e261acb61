"""A stream's incidents. All partitions share one record of them, so a fault gives one alert."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ulara.monitor.events import APART_NAME
from ulara.monitor.kinds import DEGRADED, DRIFTED_APART, QUALITY_FELL, SILENT, UNDECIDED
from ulara.monitor.names import context_of
from ulara.monitor.symptoms import SYMPTOMS, lost_order, worse_labels
from ulara.monitor.windows import MOSTLY
from ulara.schemas.messages import CLOSED, RECOVERED, Alert
from ulara.state.erasure import Unwanted, erased_evidence
from ulara.state.format import deserialise, section, serialise

REQUESTS, PROBES = "requests", "probes"
"""These are sources of evidence, and so is each source of labels."""
MENDED, OVERRULED, ACCEPTED, DOWNGRADED, SUPERSEDED, RETIRED = ENDINGS = (
    "mended",
    "overruled",
    "accepted",
    "downgraded",
    "superseded",
    "retired",
)
"""The ways in which an incident ends. Only the first two are a recovery."""
ABSENT = "absent"
"""This is the event of a ranker that has left the requests."""
_KEPT_FROM = 1.5
"""A bad list is not always apart, so a degraded ranker's must share this many times as much."""


class Baseline(Struct, omit_defaults=True):
    """What was usual for a ranker before an incident, so that no lasting fault becomes normal."""

    limits: dict[str, float] = {}
    """By symptom."""
    apart_below: dict[str, float] = {}
    """By peer."""
    counts: dict[str, tuple[float, float]] = {}
    """By event, its hits and trials. There are none if the ranker had no healthy past."""


class Incident(Struct, omit_defaults=True):
    """Something wrong with a ranker, or with one version of it, or with it in one segment."""

    kind: str
    ranker: str
    since: float
    """When the signs of it began."""
    opened: float
    evidence: dict[str, Any]
    version: str | None = None
    segment: str | None = None
    other: str | None = None
    """The other side of a disagreement, or the original of a copy."""
    source: str = REQUESTS
    event: str = ""
    bound: float = 0.0
    """It has mended once the event's rate is surely back under this."""
    baseline: Baseline = field(default_factory=Baseline)
    bad_share: float = 1.0
    """The recent share of all the ranker's lists that are bad, to a tenth."""
    request_id: str = ""
    seen: float = 0.0
    """When its segment was last in a request, to within an hour."""

    @property
    def sides(self) -> list[str]:
        """The rankers that it counts against. It names both sides of a disagreement alike."""
        is_mutual = self.kind == DRIFTED_APART and self.other
        return sorted({self.ranker, self.other or ""}) if is_mutual else [self.ranker]

    @property
    def has_right_items(self) -> bool:
        """Whether only the order of the ranker's lists is wrong."""
        return self.event in SYMPTOMS and not SYMPTOMS[self.event].sets_apart

    @property
    def kept_from(self) -> dict[str, float]:
        """By peer, the overlap from which a degraded ranker's list is good. If empty, none is."""
        if self.has_right_items:
            return {}
        return {peer: _KEPT_FROM * own for peer, own in self.baseline.apart_below.items()}

    def evidence_for(self, ranker: str) -> dict[str, Any]:
        """Return the evidence as one of its sides' alerts and health give it."""
        own: dict[str, Any] = {
            "since": self.since,
            "version": self.version,
            "segment": self.segment,
            "source": self.source,
        }
        evidence = own | ({"other": self.other} if self.other else {}) | self.evidence
        if ranker == self.ranker:
            return evidence
        examples = [
            _turned(each, self.ranker, ranker) for each in self.evidence.get("examples", ())
        ]
        turned = {"other": self.ranker, "version": None, "other_version": self.version}
        return evidence | turned | {"examples": examples}

    def alerts(self, stream: str, time: float | None = None) -> list[Alert]:
        """Return the alerts that announce it."""
        time = self.opened if time is None else time
        return [
            Alert(stream, ranker, self.kind, self.request_id, time, self.evidence_for(ranker))
            for ranker in self.sides
        ]


def _turned(example: dict[str, Any], ranker: str, other: str) -> dict[str, Any]:
    peers = dict(example["peers"])
    returned = peers.pop(other, None)
    peers = {ranker: example["returned"]} | peers
    return example | {"returned": returned, "before": None, "peers": peers}


class Ended(Struct):
    """An incident that is over."""

    incident: Incident
    how: str
    time: float

    def alerts(self, stream: str, request_id: str, time: float) -> list[Alert]:
        """Return the alerts that say so. Where nothing has recovered, they are only for pagers."""
        incident = self.incident
        kind = RECOVERED if self.how in (MENDED, OVERRULED) else CLOSED
        kept = ("since", "version", "segment", "other", "symptom", "examples")
        alerts = []
        for ranker in incident.sides:
            own = {k: v for k, v in incident.evidence_for(ranker).items() if k in kept}
            evidence = {"from": incident.kind, "ended": self.how, **own}
            alerts.append(Alert(stream, ranker, kind, request_id, time, evidence))
        return alerts


def _without_partitions(old: Any) -> Any:
    """Version 1 followed each partition's findings, and kept nothing of a ranker's healthy past."""
    incidents = []
    for each in old.get("open", {}).values():
        kind, evidence = each["condition"]["kind"], each["condition"]["evidence"]
        reason, own = evidence.get("reason", ""), {"event": APART_NAME, "bound": MOSTLY}
        if kind == SILENT:
            own["event"] = (
                ABSENT if "absent" in evidence else "empty" if "empty" in reason else "failed"
            )
        elif kind == QUALITY_FELL:
            limit = -(evidence["quality"] + evidence["usual_quality"]) / 2
            own = {
                "event": worse_labels.NAME,
                "bound": 0.5,
                "baseline": {"limits": {worse_labels.NAME: limit}},
            }
            own["source"] = "judgments" if "judgments" in reason else "scores"
        elif kind == DEGRADED:
            # With no past, it has mended once most lists are near a peer's and not reversed.
            own |= {"bound": 0.5, "baseline": {"limits": {lost_order.NAME: 0.0}}}
        elif kind != DRIFTED_APART:
            own["event"] = kind
        incidents.append(
            each["condition"] | own | {"opened": each["opened"], "other": evidence.get("other")}
        )
    return {"open": incidents}


@section("incidents", _without_partitions)
class Record(Struct, omit_defaults=True):
    """A stream's open incidents, and its latest ended ones."""

    open: list[Incident] = []
    ended: list[Ended] = []
    as_of: float = 0.0
    """The time of the last request behind a change. Earlier requests can change nothing more."""

    @classmethod
    def from_bytes(cls, stored: bytes | None, stream: str) -> "Record":
        """Return a stored record. None is that of a stream with no incidents yet."""
        place = f"the incident record of stream {stream!r}"
        return cls() if stored is None else deserialise(stored, cls, place)

    def to_bytes(self) -> bytes:
        """Return the record as it is stored."""
        return serialise(self)

    @property
    def degraded(self) -> list[Incident]:
        """The open incidents of that kind."""
        return [each for each in self.open if each.kind == DEGRADED]

    @property
    def undecided(self) -> list[Incident]:
        """The open incidents in which rankers disagree, and nothing shows which is wrong."""
        return [each for each in self.open if each.kind in UNDECIDED]

    def alerts(self, stream: str) -> list[Alert]:
        """Return the alerts that announced the open incidents."""
        return [alert for each in self.open for alert in each.alerts(stream)]

    def erased(self, stream: str, is_unwanted: Unwanted) -> "Record":
        """Return the record without unwanted texts, and without the incidents of such segments."""

        def kept(incident: Incident, time: float) -> list[Incident]:
            if is_unwanted(stream, None, context_of(incident.segment), time):
                return []
            evidence = erased_evidence(incident.evidence, stream, incident.opened, is_unwanted)
            return [replace(incident, evidence=evidence)]

        still_open = [own for each in self.open for own in kept(each, each.seen)]
        ended = [replace(e, incident=own) for e in self.ended for own in kept(e.incident, e.time)]
        return replace(self, open=still_open, ended=ended)
