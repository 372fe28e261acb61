"""What one partition has to say about a stream."""

from typing import Any

from msgspec import Struct

CHANGED = "changed"
DEGRADED = "degraded"
DRIFTED_APART = "drifted-apart"
QUALITY_FELL = "quality-fell"
SILENT = "silent"
NO_OVERLAP = "no-overlap"
NEAR_COPY = "near-copy"
KINDS = (SILENT, DEGRADED, QUALITY_FELL, NO_OVERLAP, DRIFTED_APART, CHANGED, NEAR_COPY)
"""The kinds of incident, gravest first."""
SUPERSEDED_BY = {CHANGED: (DEGRADED,), DRIFTED_APART: (DEGRADED, CHANGED)}
"""By kind, the kinds that say more of the same fault."""

CHECKUP = 1024
"""A partition reports at least once in about this many requests, even if nothing has changed."""


def key_of(kind: str, ranker: str) -> str:
    """The key under which a condition and its incident are stored."""
    return f"{kind}:{ranker}"


class Condition(Struct):
    """Something wrong with a ranker, or with a pair if the evidence names an `other`."""

    kind: str
    ranker: str
    since: float
    """When the signs of it began."""
    as_of: float
    """The time after which this partition has seen enough to be sure of it."""
    evidence: dict[str, Any]

    @property
    def key(self) -> str:
        """Conditions with one key are one incident."""
        return key_of(self.kind, self.ranker)

    @property
    def rankers(self) -> list[str]:
        """The ranker, and the other of a pair."""
        return [self.ranker, *([self.evidence["other"]] if "other" in self.evidence else [])]

    def concerns(self, ranker: str) -> bool:
        """Whether it counts against this ranker. It does not against the original of a copy."""
        return ranker == self.ranker if self.kind == NEAR_COPY else ranker in self.rankers


class Finding(Struct):
    """A partition's whole view of a stream, just after one request. It is not yet an alert."""

    stream: str
    request_id: str
    event_time: float
    """The request's own time if it has one, and otherwise its arrival."""
    time: float
    """The request's arrival. With `requests`, it orders a partition's findings."""
    requests: int
    rankers: list[str]
    holding: list[Condition]
    ended: list[Condition]
    """The conditions that are over, each with the evidence of the recovery."""
    withdrawn: list[str] = []
    """The keys of conditions that are over though nothing recovered, as when a ranker retires."""


def gravity(kind: str) -> int:
    """A key that sorts the gravest kind first, and the kinds of added detectors last."""
    return KINDS.index(kind) if kind in KINDS else len(KINDS)
