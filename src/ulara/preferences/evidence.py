"""What visitors and judges have shown of one query's items, and when that is worth acting on."""

from collections.abc import Mapping, Sequence
from math import copysign, sqrt
from operator import itemgetter, mul

from msgspec import Struct, field

from ulara.preferences.click_model import ClickModel
from ulara.preferences.ordering import DEPTH, NO_PREFERENCE, Preference, merit, prior_appeal
from ulara.preferences.pages import EMPTY, guessed_page
from ulara.preferences.visitors import DAY, HALF_LIFE_DAYS, HALF_LIFE_VISITS, Visitors
from ulara.preferences.visits import LONGEST_PAGE, USUAL_PAGE, Visit

_JUDGMENTS_HALF_LIFE_DAYS = 90
_FEWEST_VISITORS = 2.0
"""It takes more visitors than this to raise an item, or to lower any of a query's."""
_USUAL_RATE_CLICKS = 32.0
"""A query is taken to draw as many clicks as the stream's others, with the weight of so many."""
_SURE_DEVIATIONS = 2.0
"""An item's value for each click counts only as far as it lies so far from its query's."""
_WORTHWHILE_GAIN = 0.02
"""A query's order is revised only if that adds this share to the merit of its page."""
_NEGLIGIBLE_VISITS = 0.05
_ROUNDING = 1e-6
_MOST_ITEMS = 2 * LONGEST_PAGE


class _Item(Struct, array_like=True, gc=False):
    rank: int
    """This estimates the item's fused rank, which feedback does not give."""
    expected: float = 0
    """An item whose appeal is 1 would have had so many clicks in the same places."""
    clicks: float = 0
    """So many visitors acted on it."""
    value: float = 0
    largest: float = 0
    """This is the most that one visitor has added to the value."""

    @property
    def trimmed_value(self) -> float:
        """The value, with the visitor who added most counted as one like the others."""
        return min(self.value, (self.value - self.largest) * self.clicks / (self.clicks - 1))


class QuerySums(Struct, array_like=True, gc=False):
    """One query's sums. All of them fade with each new visit, and with time."""

    query: int
    tags: tuple[int, ...]
    time: float
    visits: float = 0
    items: dict[int, _Item] = {}
    value_squares: float = 0
    page: list[int] = []
    """The latest page stands in for that of an action which comes without one."""
    visitors: Visitors = field(default_factory=Visitors)
    grades: dict[int, float] = {}
    grades_left: float = 1

    @property
    def is_negligible(self) -> bool:
        """Whether it has all but faded away."""
        return max(self.visits, bool(self.grades) * self.grades_left) < _NEGLIGIBLE_VISITS

    def age(self, now: float) -> bool:
        """Fade by the whole days that have passed, if any. A time of 0 is unknown."""
        days = max(0, now - self.time) // DAY if self.time else 0
        self.time = self.time + days * DAY if self.time else now
        if days:
            self._fade(0.5 ** (days / HALF_LIFE_DAYS))
            self.grades_left *= 0.5 ** (days / _JUDGMENTS_HALF_LIFE_DAYS)
        return bool(days)

    def judge(self, grades: Mapping[int, float]) -> None:
        """Take judgments. An item's new grade replaces its old one."""
        older = [each for each in self.grades.items() if each[0] not in grades]
        self.grades, self.grades_left = dict([*older, *grades.items()][-DEPTH:]), 1.0

    def add(self, visit: Visit, model: ClickModel, *, is_reordered: bool) -> bool:
        """Count what is new in a visit, here and in the model. Returns whether anything was."""
        if visit.visitor:
            if self.visitors.are_regulars:
                # A site with few visitors would otherwise never learn that their taste has changed.
                self.visitors = Visitors()
                self._fade(0.5)
            visit = self.visitors.uncounted(visit)
        is_new = not visit.counted_places
        if not (is_new or visit.new_values or len(visit.page) > visit.counted_places):
            return False
        if is_new:
            self._fade(left := 0.5 ** (1 / HALF_LIFE_VISITS))
            self.visits += 1
            # Judgments may be wrong or out of date, so they give way to clicks that mean something.
            self.grades_left *= left if model.tells_items_apart else 1
        self._take_page(visit, is_reordered=is_reordered)
        self._count_clicks(visit, model)
        self._count_values(visit)
        while len(self.items) > _MOST_ITEMS:
            hidden = self.items.keys() - self.page
            del self.items[min(hidden, key=lambda key: (self.items[key].expected, key))]
        return True

    def _take_page(self, visit: Visit, *, is_reordered: bool) -> None:
        """Make the visit's page the latest, and give each of its items its sums."""
        self.page, named = (visit.page, {}) if visit.page else guessed_page(self.page, visit)
        for key, unnamed in named.items():
            # The item has probably been there all along, with no action on it.
            if item := self.items.pop(unnamed, None):
                self.items.setdefault(key, item)
        for index, key in enumerate([*self.page, *visit.new_values]):
            if key != EMPTY and key not in self.items:
                # On a reordered page, an item that was never seen has come up from below.
                self.items[key] = _Item(max(index, len(self.items) * is_reordered) + 1)

    def _count_clicks(self, visit: Visit, model: ClickModel) -> None:
        clicked = {key for key in visit.new_values if not visit.counted.get(key)}
        scale, covariance = self._scale(), 0.0
        for index, key in enumerate(self.page):
            if key == EMPTY:
                continue
            item = self.items[key]
            prior = scale * prior_appeal(item.rank)
            usual = item.expected * prior
            if index >= visit.counted_places:
                covariance += model.add_view(index, prior, item.clicks, usual)
                item.expected += model.rates[index]
            if key in clicked:
                covariance += model.add_click(index, item.clicks, usual)
                item.clicks += 1
        model.finish_visit(covariance, is_new=not visit.counted_places)
        for key in clicked.difference(self.page):
            # The visitor went on past the page. Who else looked that far is unknown.
            self.items[key].expected += model.rates[-1]
            self.items[key].clicks += 1

    def _count_values(self, visit: Visit) -> None:
        for key, value in visit.new_values.items():
            item, before = self.items[key], visit.counted.get(key, 0.0)
            item.value += value - before
            item.largest = max(item.largest, value)
            self.value_squares += value**2 - before**2

    def _fade(self, left: float) -> None:
        self.visits *= left
        self.value_squares *= left
        for item in self.items.values():
            item.expected *= left
            if item.value:
                item.clicks *= left
                item.value *= left
                item.largest *= left

    def _scale(self) -> float:
        """How many clicks this query's items draw, against those of the stream's other queries."""
        clicks = usual = _USUAL_RATE_CLICKS
        for item in self.items.values():
            clicks += item.clicks
            usual += item.expected * prior_appeal(item.rank)
        return clicks / usual

    def preferences(self, model: ClickModel) -> dict[int, Preference]:
        """Return what the evidence supports now, by item."""
        found = {}
        if model.tells_items_apart and self.visits > _FEWEST_VISITORS:
            scale, weight = self._scale(), model.prior_weight
            for key, item in self.items.items():
                expected, clicks = item.expected * scale, item.clicks
                if clicks <= _FEWEST_VISITORS:
                    clicks = min(clicks, expected * prior_appeal(item.rank))
                found[key] = Preference(clicks / weight, expected / weight)
        for key, value in self._relative_values().items():
            found[key] = found.get(key, NO_PREFERENCE)._replace(value=value)
        best = max(self.grades.values(), default=0)
        for key, grade in self.grades.items():
            judged = self.grades_left * (grade / best if grade > 0 else -1)
            found[key] = found.get(key, NO_PREFERENCE)._replace(judged=judged)
        return found

    def _relative_values(self) -> dict[int, float]:
        """For the items where it surely differs, the value of a click over the query's mean."""
        items = {key: item for key, item in self.items.items() if item.clicks > _FEWEST_VISITORS}
        if len(items) < 2:
            return {}
        clicks = sum(item.clicks for item in self.items.values())
        mean = sum(item.value for item in self.items.values()) / clicks
        variance = self.value_squares / clicks - mean**2
        if variance < _ROUNDING * mean**2:
            return {}
        values = {key: item.trimmed_value for key, item in items.items()}
        mean, found = sum(values.values()) / sum(item.clicks for item in items.values()), {}
        for key, item in items.items():
            lead = values[key] / item.clicks - mean
            if (sure := abs(lead) - _SURE_DEVIATIONS * sqrt(variance / item.clicks)) > 0:
                found[key] = 1 + copysign(sure, lead) / mean
        return found

    def is_worthwhile(
        self, new: Mapping[int, Preference], old: Mapping[int, Sequence[float]]
    ) -> bool:
        """Whether the new preferences give a clearly better page than those in force."""
        merits = []
        for key, item in self.items.items():
            after, before = new.get(key, NO_PREFERENCE), old.get(key, NO_PREFERENCE)
            merits.append((merit(item.rank, after), merit(item.rank, before)))
        # The model's rates would not do, since it gives places that it cannot tell apart the same.
        rates = [1 / place for place in range(1, (len(self.page) or USUAL_PAGE) + 1)]
        below = range(len(merits) + 1, len(merits) + 1 + len(rates))
        merits += [(merit(rank, NO_PREFERENCE),) * 2 for rank in below]
        best, present = (
            sum(map(mul, rates, map(itemgetter(0), sorted(merits, key=by, reverse=True))))
            for by in (itemgetter(0), itemgetter(1))
        )
        return bool(best > present * (1 + _WORTHWHILE_GAIN))
