"""Weights by ranker."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import field

from ulara.kernels.compiled import Floats
from ulara.schemas.controls import Control
from ulara.schemas.scope import Scope


class Degraded(Scope, frozen=True):
    """Lists that may be bad. One is left out if it is apart from all its request's trusted lists.

    A list is trusted if it has results, is not muted, and no `Degraded` covers it. A request with
    no trusted list loses none.
    """

    apart_below: dict[str, float] = field(default_factory=dict)
    """By peer, the overlap under which the list is apart. From any other peer it always is."""
    kept_weight: float = 0.0
    """Above 0, a list that is apart is not left out, but has its weight lowered to this."""
    is_unordered: bool = False
    """The lists hold the right items, so they keep their weight, and their order is ignored."""


class Weights(NamedTuple):
    """Rankers' weights, of which only the ratios matter. One not listed gets `newcomer`."""

    by_ranker: dict[str, float]
    newcomer: float = 1.0
    spreads: Mapping[str, float] = {}
    """By ranker, the usual logarithm of the spread of its scores. Only `ulara-robust` reads it."""
    absent: frozenset[str] = frozenset()
    """Rankers that have not been answering. They hold no share, but keep a weight to return to."""
    degraded: tuple[Degraded, ...] = ()
    muted_in: tuple[Scope, ...] = ()
    """The lists of these versions and segments are always left out."""
    bounds: Control | None = None
    """The operator's pins, floors, caps and mutes, which hold for a request's own weights too."""

    @classmethod
    def relative(cls, rankers: Sequence[str], values: Floats, newcomer: float) -> "Weights":
        """Scale the largest weight to 1, so that equal weights round nothing and ties stay ties."""
        largest = float(values.max(initial=0)) or 1.0
        by_ranker = dict(zip(rankers, (values / largest).tolist(), strict=True))
        return cls(by_ranker, float(newcomer) / largest)

    def shares(self) -> dict[str, float]:
        """Return the weights as users see them, adding up to 1."""
        ordered = sorted(
            (r, max(w, 0.0)) for r, w in self.by_ranker.items() if r not in self.absent
        )
        total = sum(weight for _, weight in ordered) or 1.0
        return {ranker: weight / total for ranker, weight in ordered}
