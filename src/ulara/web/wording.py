"""Figures, times, incidents and overrides in the words that the dashboard uses."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ulara.monitor.findings import DRIFTED_APART, NEAR_COPY, NO_OVERLAP, RECOVERED, SILENT
from ulara.schemas.controls import Control

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))
_TONES = {"healthy": "good", RECOVERED: "good", NEAR_COPY: "warn"}


def tone(kind: str) -> str:
    """The style of a status. A copy works, so it is no fault of the kind that wakes people."""
    return _TONES.get(kind, "bad")


def figure(value: float | None, form: str) -> str:
    """A dash where nothing has been measured."""
    return "–" if value is None else format(value, form)


def percent(share: float) -> str:
    """With a decimal only where it says something."""
    return f"{round(100 * share, 1):g}%"


def counted(number: int, noun: str) -> str:
    """Such as `1 ranker` or `1,200 requests`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """In the largest unit of which it has at least two."""
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{max(seconds, 0) // size:.0f} {unit}"


def clock(time: float, now: float) -> str:
    """In UTC, as the logs are, with the date unless it is today's."""
    form = "%H:%M:%S" if time // 86400 == now // 86400 else "%Y-%m-%d %H:%M"
    return f"{datetime.fromtimestamp(time, UTC):{form}} UTC"


def symptom(kind: str, evidence: Mapping[str, Any]) -> str:
    """What the monitor saw, as a sentence."""
    requests, other = evidence.get("requests"), evidence.get("other")
    usually = f" (usually {evidence['usual_share']:.0%})" if "usual_share" in evidence else ""
    if kind == RECOVERED:
        return f"No longer {evidence['from']}."
    if kind == SILENT:
        return f"No answer to {evidence['unanswered']} of {requests} requests{usually}."
    if kind == NEAR_COPY:
        return f"{evidence['same_places']:.0%} of its top ten is where “{other}” has it."
    if kind == NO_OVERLAP:
        peers = f"“{other}”" if other else "any other ranker"
        return f"No item shared with {peers} in {requests} requests. Do their ids differ in form?"
    peers = f"“{other}”" if other else "the other rankers"
    doubt = " With only two, nothing shows which is wrong." if kind == DRIFTED_APART else ""
    if "out_of_step" in evidence:
        share = f"{evidence['out_of_step']} of {requests} requests"
        return f"Disagreed with {peers} on {share}{usually}.{doubt}"
    return f"Has never agreed with {peers} more than a shuffled list would.{doubt}"


def overrides(control: Control) -> dict[str, str]:
    """By ranker, what an operator has done to it."""
    return (
        {ranker: f"capped at {percent(share)}" for ranker, share in control.capped.items()}
        | {ranker: f"pinned at {percent(share)}" for ranker, share in control.pinned.items()}
        | dict.fromkeys(sorted(control.muted), "muted")
    )
