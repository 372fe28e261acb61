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


OUTSIDE = [
    Remaining("backups and exports that were made before now"),
    Remaining("alerts that were delivered, and queries that a judge's service was sent"),
    Remaining("logs, metrics and controls, where they name a context's value as a segment"),
]
"""These are out of reach in every mode."""
