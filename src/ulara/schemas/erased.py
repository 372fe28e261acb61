"""What `forget` answers."""

from msgspec import Struct


class Remaining(Struct, frozen=True):
    """A place that may still hold the text, which `forget` cannot reach.

    `expires` is the Unix time by which it is gone there, or null if nothing of ours ends it.
    """

    place: str
    expires: float | None = None


class Erased(Struct, frozen=True):
    """How many stored copies were erased, and where others may remain."""

    copies: int
    remaining: list[Remaining]


def outside(*, is_context: bool) -> list[Remaining]:
    """Return the places that are out of reach in every mode."""
    places = [
        "backups and exports that were made before now",
        "alerts that were delivered, and queries that a judge's service was sent",
    ]
    if is_context:
        places.append("logs, metrics and controls, if they name the value as a segment")
    return [Remaining(place) for place in places]
