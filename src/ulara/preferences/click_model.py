"""How a stream's visitors behave on the whole, which one query's few visits cannot show.

An item's chance of a click is its place's rate times its own appeal. This is the position-based
model of Craswell and others (2008), with a gamma prior on the appeal whose weight is learned too.
Any action counts as a click here, whatever its value.
"""

from math import inf, sqrt

from msgspec import Struct, field

from ulara.preferences.ordering import prior_appeal
from ulara.preferences.visits import LONGEST_PAGE

_HALF_LIFE_VISITS = 8192
_VISITS_PER_ESTIMATE = 16
_SURE_DEVIATIONS = 3.0
_FIRST_RATE = 0.3
"""Before any visit, the top place is taken to have this click rate, and place p a p-th of it."""
_PLACES = range(1, LONGEST_PAGE + 1)


class ClickModel(Struct):
    """Sums over a stream's visits, and what is estimated from them."""

    visits: int = 0
    clicks: list[float] = field(default_factory=lambda: [0.0] * LONGEST_PAGE)
    """These are by place."""
    appeal: list[float] = field(default_factory=lambda: [0.0] * LONGEST_PAGE)
    """By place, the appeal of all the items that were shown there."""
    covariance: float = 0.0
    """This sums each item's excess of clicks in a visit times its excess before that visit.

    It has a mean of 0 if visitors click by place alone, and grows if items differ in appeal.
    """
    covariance_squares: float = 0.0
    unit_covariance: float = 0.0
    """`covariance` would be this much if the appeals had a relative variance of 1."""
    rates: list[float] = field(default_factory=lambda: [_FIRST_RATE / p for p in _PLACES])
    """By place, the click rate of an item whose appeal is 1."""
    prior_weight: float = inf
    """The prior weighs as much as so many clicks. It is infinite until items surely differ."""

    @property
    def tells_items_apart(self) -> bool:
        """Whether clicks surely depend on the items, and not only on their places."""
        return self.prior_weight < inf

    def add_view(self, index: int, prior: float, clicks: float, usual: float) -> float:
        """Count an item that was shown, and return what that adds to the covariance.

        Its appeal was expected to be `prior`. It had had `clicks`, where that would give `usual`.
        """
        weight, chance = self.prior_weight, self.rates[index] * prior
        self.appeal[index] += prior * ((weight + clicks) / (weight + usual) if weight < inf else 1)
        self.unit_covariance += chance * usual / (1 + usual)
        return -chance * _excess(clicks, usual)

    def add_click(self, index: int, clicks: float, usual: float) -> float:
        """Count a click on an item, and return what that adds to the covariance."""
        self.clicks[index] += 1
        return _excess(clicks, usual)

    def finish_visit(self, covariance: float, *, is_new: bool) -> None:
        """Take the sum of what a visit's views and clicks returned."""
        self.covariance += covariance
        self.covariance_squares += covariance**2
        self.visits += is_new
        is_due = is_new and not self.visits % _VISITS_PER_ESTIMATE
        if is_due:
            self._fade(0.5 ** (_VISITS_PER_ESTIMATE / _HALF_LIFE_VISITS))
        if is_due or self.visits < _VISITS_PER_ESTIMATE**2:
            self._estimate()

    def _fade(self, left: float) -> None:
        self.clicks = [each * left for each in self.clicks]
        self.appeal = [each * left for each in self.appeal]
        self.covariance *= left
        self.covariance_squares *= left**2
        self.unit_covariance *= left

    def _estimate(self) -> None:
        self.rates = never_rising(
            [own + _FIRST_RATE / p for p, own in enumerate(self.clicks, 1)],
            [own + prior_appeal(p) for p, own in enumerate(self.appeal, 1)],
        )
        sure = self.covariance - _SURE_DEVIATIONS * sqrt(self.covariance_squares)
        # However much items differ, the prior weighs as much as one click.
        self.prior_weight = max(1, self.unit_covariance / sure) if sure > 0 else inf


def _excess(clicks: float, usual: float) -> float:
    return (clicks - usual) / (1 + usual)


def never_rising(clicks: list[float], views: list[float]) -> list[float]:
    """The ratios, pooled wherever a lower place would beat a higher one.

    >>> never_rising([4, 1, 3, 1], [8, 8, 8, 8])
    [0.5, 0.25, 0.25, 0.125]
    """
    pools: list[tuple[float, float, int]] = []
    for own in zip(clicks, views, strict=True):
        value, weight, places = *own, 1
        while pools and pools[-1][0] * weight < value * pools[-1][1]:
            above = pools.pop()
            value, weight, places = value + above[0], weight + above[1], places + above[2]
        pools.append((value, weight, places))
    return [value / weight for value, weight, places in pools for _ in range(places)]
