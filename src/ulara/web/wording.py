"""Figures, times, incidents and overrides in the words that the dashboard uses."""

from datetime import UTC, datetime

from ulara.monitor.kinds import CHANGED, NEAR_COPY
from ulara.schemas.controls import Control
from ulara.schemas.messages import RECOVERED

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))
_TONES = {
    "healthy": "good",
    RECOVERED: "good",
    NEAR_COPY: "warn",
    CHANGED: "warn",
    "unknown": "idle",
}


def tone(kind: str) -> str:
    """Return the style of a status. A copy or a changed ranker still works, so it is not `bad`."""
    return _TONES.get(kind, "bad")


def figure(value: float | None, form: str) -> str:
    """Return the value in this format, or a dash where nothing has been measured."""
    return "–" if value is None else format(value, form)


def percent(share: float) -> str:
    """Return a share in percent, with a decimal only if that is not 0."""
    return f"{round(100 * share, 1):g}%"


def counted(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, such as `1 ranker` or `1,200 requests`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """Return a duration in the largest unit of which it has at least two."""
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{max(seconds, 0) // size:.0f} {unit}"


def clock(time: float, now: float) -> str:
    """Return a time in UTC, as the logs have it, with the date unless that is today's."""
    form = "%H:%M:%S" if time // 86400 == now // 86400 else "%Y-%m-%d %H:%M"
    return f"{datetime.fromtimestamp(time, UTC):{form}} UTC"


def overrides(control: Control) -> dict[str, list[str]]:
    """By ranker, what an operator has done to it, in the order in which releases would end it."""
    shares = {"pinned": control.pinned, "floored": control.floors, "capped": control.capped}
    found = [(ranker, "muted") for ranker in sorted(control.muted)]
    found += [(r, f"{verb} at {percent(own[r])}") for verb, own in shares.items() for r in own]
    found += [(scope.ranker, f"muted {scope.limits}") for scope in control.muted_in]
    by_ranker: dict[str, list[str]] = {}
    for ranker, text in found:
        by_ranker.setdefault(ranker, []).append(text)
    return by_ranker
