"""Figures, times, incidents and overrides in the words that the dashboard uses."""

from datetime import UTC, datetime

from ulara.monitor.findings import NEAR_COPY, RECOVERED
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


def overrides(control: Control) -> dict[str, str]:
    """By ranker, what an operator has done to it."""
    return (
        {ranker: f"capped at {percent(share)}" for ranker, share in control.capped.items()}
        | {ranker: f"pinned at {percent(share)}" for ranker, share in control.pinned.items()}
        | dict.fromkeys(sorted(control.muted), "muted")
    )
