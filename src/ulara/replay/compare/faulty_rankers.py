"""The rankers that look broken in a log, which a reader should know of before any advice."""

from collections.abc import Iterable, Mapping

from ulara.replay.compare.report import RankerReport
from ulara.schemas.messages import RECOVERED, Alert
from ulara.telemetry.sentences import scope, symptom

_LEAST_ANSWER_RATE = 0.75
_NO_FAULTS = (RECOVERED, "near-copy")


def faults_of(rankers: Mapping[str, RankerReport], alerts: Iterable[Alert]) -> dict[str, list[str]]:
    """By ranker, sentences on how often it returned nothing, and on its first alert."""
    found = {
        name: [f"It returned nothing for {1 - each.answer_rate:.0%} of the requests."]
        for name, each in sorted(rankers.items(), key=lambda pair: pair[1].answer_rate)
        if each.answer_rate < _LEAST_ANSWER_RATE
    }
    first: dict[str, Alert] = {}
    for alert in alerts:
        if alert.kind not in _NO_FAULTS:
            first.setdefault(alert.ranker, alert)
    for name, alert in first.items():
        kind = f"{alert.kind} {scope(alert.evidence)}".strip()
        said = f"It was reported as {kind}. {symptom(alert.kind, alert.evidence)}"
        found.setdefault(name, []).append(said.strip())
    return found
