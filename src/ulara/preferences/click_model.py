"""How a stream's visitors behave on the whole, which one query's few visits cannot show.

An item gains, on average, its place's rate times its own appeal. This is the position-based model
of Craswell and others (2008), with a gamma prior on the appeal whose weight is learned too.
"""

from math import inf, sqrt

from msgspec import Struct, field

from ulara.preferences.ordering import prior_appeal
from ulara.preferences.visits import LONGEST_PAGE

_HALF_LIFE_VISITS = 8192
_VISITS_PER_ESTIMATE = 16
_SURE_DEVIATIONS = 3.0
_FIRST_RATE = 0.3
"""Before any visit, the top place is taken to gain this much, and place p a p-th of it."""
_PLACES = range(1, LONGEST_PAGE + 1)


class ClickModel(Struct):
    """Sums over a stream's visits, and what is estimated from them."""

    visits: int = 0
    gained: list[float] = field(default_factory=lambda: [0.0] * LONGEST_PAGE)
    """By place, the value of the actions there."""
    appeal: list[float] = field(default_factory=lambda: [0.0] * LONGEST_PAGE)
    """By place, the appeal of all the items that were shown there."""
    squares: float = 0.0
    """The squares of the actions' values, added up."""
    foretold: float = 0.0
    """How far items that had done better than their places went on doing so."""
    foretold_squares: float = 0.0
    foretellable: float = 0.0
    """`foretold` would be this much if the appeals had a relative variance of 1."""
    rates: list[float] = field(default_factory=lambda: [_FIRST_RATE / p for p in _PLACES])
    """By place, what an item of appeal 1 gains in a visit."""
    unit: float = 1.0
    """A typical action has this value, so this much value is one observation."""
    prior_weight: float = inf
    """The prior weighs as much as this much value. It is infinite while actions foretell nothing,
    as when visitors click by place alone, and then no item moves."""

    def note(self, foretold: float, *, is_new: bool) -> None:
        """Finish with a visit whose items have been added to the sums."""
        self.foretold += foretold
        self.foretold_squares += foretold**2
        self.visits += is_new
        is_due = is_new and not self.visits % _VISITS_PER_ESTIMATE
        if is_due:
            self._fade(0.5 ** (_VISITS_PER_ESTIMATE / _HALF_LIFE_VISITS))
        if is_due or self.visits < _VISITS_PER_ESTIMATE**2:
            self._estimate()

    def _fade(self, left: float) -> None:
        self.gained = [each * left for each in self.gained]
        self.appeal = [each * left for each in self.appeal]
        self.squares *= left
        self.foretold *= left
        self.foretold_squares *= left**2
        self.foretellable *= left

    def _estimate(self) -> None:
        if (total := sum(self.gained)) > 0:
            self.unit = self.squares / total
        self.rates = never_rising(
            [own + self.unit * _FIRST_RATE / p for p, own in enumerate(self.gained, 1)],
            [own + prior_appeal(p) for p, own in enumerate(self.appeal, 1)],
        )
        sure = self.foretold - _SURE_DEVIATIONS * sqrt(self.foretold_squares)
        # However much items differ, the prior weighs as much as one observation.
        self.prior_weight = self.unit * max(1, self.foretellable / sure) if sure > 0 else inf


def never_rising(gained: list[float], appeal: list[float]) -> list[float]:
    """The ratios, pooled wherever a lower place would beat a higher one.

    >>> never_rising([4, 1, 3, 1], [8, 8, 8, 8])
    [0.5, 0.25, 0.25, 0.125]
    """
    pools: list[tuple[float, float, int]] = []
    for own in zip(gained, appeal, strict=True):
        value, weight, places = *own, 1
        while pools and pools[-1][0] * weight < value * pools[-1][1]:
            above = pools.pop()
            value, weight, places = value + above[0], weight + above[1], places + above[2]
        pools.append((value, weight, places))
    return [value / weight for value, weight, places in pools for _ in range(places)]
