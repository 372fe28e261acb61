"""How the rankers agreed on the latest requests, as a part of what is usual for them."""

from typing import NamedTuple

import numpy as np

from ulara.kernels.compiled import Floats, Matrices, Matrix

_STRONG_LINK = 0.2
"""No peer counts for more than one with this usual agreement, so that no near-copy decides."""
_WEAK_LINK = 0.03
HOLDS = 0.55
"""Rankers that keep this part of their usual agreement still agree."""


class Estimate(NamedTuple):
    """A mean over requests, with its standard error. With no requests it is NaN."""

    mean: float
    error: float
    requests: int

    @classmethod
    def of(cls, values: Floats) -> "Estimate":
        """The estimate from the values that are not NaN."""
        known = values[~np.isnan(values)]
        if len(known) < 2:
            return cls(np.nan, np.nan, 0)
        return cls(float(known.mean()), float(known.std(ddof=1) / len(known) ** 0.5), len(known))

    def is_above(self, value: float, errors: float) -> bool:
        """Whether the mean is above the value by more than so many standard errors."""
        return self.mean - errors * self.error > value

    def is_below(self, value: float, errors: float) -> bool:
        """Whether the mean is below the value by more than so many standard errors."""
        return self.mean + errors * self.error < value


class Window(NamedTuple):
    """Order agreement by pair of slots, as in `learning.agreement`. NaN stands for unknown."""

    order: Matrices
    """By pair and request, oldest first."""
    usual: Matrix

    def latest(self, requests: int) -> "Window":
        """At most so many of the latest requests."""
        return Window(self.order[:, :, -max(requests, 1) :], self.usual)

    def kept(self, rows: list[int], columns: list[int]) -> Floats:
        """By request, the part of their usual agreement with `columns` that `rows` have."""
        usual = np.nan_to_num(self.usual[np.ix_(rows, columns)]).clip(_WEAK_LINK).reshape(-1, 1)
        order = self.order[np.ix_(rows, columns)].reshape(len(usual), self.order.shape[2])
        weights = np.minimum(usual, _STRONG_LINK) * ~np.isnan(order)
        total = weights.sum(0)
        found: Floats = (weights * np.nan_to_num(order) / usual).sum(0)
        return found / np.where(total > 0, total, np.nan)

    def is_linked(self, slot: int, other: int) -> bool:
        """Whether two rankers usually agree enough for a fall to show."""
        return bool(self.usual[slot, other] > _WEAK_LINK)

    def core(self, slots: list[int]) -> list[int]:
        """The largest group of these rankers that still agree as usual, or none."""
        order, usual = self.order[np.ix_(slots, slots)], self.usual[np.ix_(slots, slots)]
        known = (~np.isnan(order)).sum(2)
        weights = np.where((usual > _WEAK_LINK) & (known > 1), np.minimum(usual, _STRONG_LINK), 0)
        kept = np.nansum(order, 2) / known.clip(1) / np.where(weights > 0, usual, 1)
        # A link is as weak as its weaker direction, since reversing one list spoils only one.
        found, is_member = weights * np.minimum(kept, kept.T), np.ones(len(slots))
        while is_member.sum() > 1:
            own = found @ is_member / (weights @ is_member + 1e-9) + np.where(is_member, 0, np.inf)
            if own.min() >= HOLDS:
                return [slot for slot, is_in in zip(slots, is_member, strict=True) if is_in]
            is_member[own.argmin()] = 0
        return []
