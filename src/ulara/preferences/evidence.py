"""What visitors and judges have shown of one query's items, and when that is worth acting on."""

from collections.abc import Mapping, Sequence
from math import inf
from operator import itemgetter, mul

from msgspec import Struct

from ulara.preferences.click_model import ClickModel
from ulara.preferences.ordering import DEPTH, NO_PREFERENCE, Preference, merit, prior_appeal
from ulara.preferences.visits import LONGEST_PAGE, USUAL_PAGE, Visit

DAY = 86_400
_HALF_LIFE_VISITS = 128
_HALF_LIFE_DAYS, _JUDGMENTS_HALF_LIFE_DAYS = 30, 90
_FEWEST_VISITORS = 2.0
"""It takes more visitors than this to raise an item, or to lower any of a query's."""
_USUAL_RATE_WEIGHT = 32.0
"""A query is taken to draw as many actions as the stream's others, with the weight of so many."""
_WORTHWHILE_GAIN = 0.02
"""A query's order is revised only if that adds this share to the merit of its page."""
_NEGLIGIBLE = 0.05
_MOST_ITEMS, _MOST_MARKS = 2 * LONGEST_PAGE, 512
_UNKNOWN_ITEMS = range(1, USUAL_PAGE + 1)
"""These numbers stand for the items of a page that no feedback has named yet."""


class _Item(Struct, array_like=True, gc=False):
    rank: int
    """This estimates the item's fused rank, which feedback does not give."""
    gained: float = 0.0
    expected: float = 0.0
    visitors: float = 0.0


class Evidence(Struct, array_like=True, gc=False):
    """One query's sums. All of them fade with each new visit, and with time."""

    query: int
    tags: tuple[int, ...]
    time: float
    visits: float = 0.0
    items: dict[int, _Item] = {}
    page: list[int] = []
    """The latest page stands in for that of an action which comes without one."""
    marks: dict[int, float] = {}
    """What has been counted of the latest visitors: each one's visit, and value for each item."""
    grades: dict[int, float] = {}
    grades_left: float = 1.0

    @property
    def is_negligible(self) -> bool:
        """Whether it has all but faded away."""
        return max(self.visits, bool(self.grades) * self.grades_left) < _NEGLIGIBLE

    def age(self, now: float) -> bool:
        """Fade by the whole days that have passed, if any. A time of 0 is unknown."""
        days = max(0, now - self.time) // DAY if self.time else 0
        self.time = self.time + days * DAY if self.time else now
        if days:
            self._fade(0.5 ** (days / _HALF_LIFE_DAYS))
            self.grades_left *= 0.5 ** (days / _JUDGMENTS_HALF_LIFE_DAYS)
        return bool(days)

    def judge(self, grades: Mapping[int, float]) -> None:
        """Take judgments. An item's new grade replaces its old one."""
        older = [each for each in self.grades.items() if each[0] not in grades]
        self.grades, self.grades_left = dict([*older, *grades.items()][-DEPTH:]), 1.0

    def add(self, visit: Visit, model: ClickModel, *, is_reordered: bool) -> bool:
        """Count what is new in a visit, here and in the model. Returns whether anything was.

        A named visitor counts once, at their highest value for each item. So does each request
        that names nobody.
        """
        # Python salts the hashes of texts, and not of numbers, so every process gets these marks.
        who = visit.visitor or visit.request
        is_new = not self._mark(hash((who, self.query)), 1.0) and visit.is_first
        counted = {
            item: self._mark(hash((who, self.query, item)), value)
            for item, value in visit.values.items()
        }
        if not (is_new or any(visit.values[item] > own for item, own in counted.items())):
            return False
        if is_new:
            self._fade(0.5 ** (1 / _HALF_LIFE_VISITS))
            self.visits += 1
        scale, weight, foretold = self._scale(model), model.prior_weight, 0.0
        shown = self._shown(visit)
        for key in counted.keys() - {key for _, key in shown}:
            # The visitor went on past the page. Who else looked that far is unknown.
            item = self.items.setdefault(key, _Item(len(self.items) + len(shown) + 1))
            item.gained += max(0.0, visit.values[key] - counted[key])
            item.expected += model.rates[-1]
            item.visitors += not counted[key]
        for index, key in shown:
            if not (is_new or key in counted):
                continue
            # On a reordered page, an item that was never seen has come up from below.
            rank = max(index, len(self.items) * is_reordered) + 1
            item = self.items.get(key) or self.items.setdefault(key, _Item(rank))
            before, prior = counted.get(key, 0.0), prior_appeal(item.rank)
            gain = max(0.0, visit.values.get(key, 0.0) - before)
            rate, usual = model.rates[index] * is_new, item.expected * scale * prior
            # Only other visitors' actions may foretell this one's.
            lead = (max(0.0, item.gained - before) - usual) / (model.unit + usual)
            foretold += (gain - rate * scale * prior) * lead
            model.foretellable += rate * scale * prior * usual / (model.unit + usual)
            appeal = prior if weight == inf else prior * (weight + item.gained) / (weight + usual)
            model.appeal[index] += scale * appeal * is_new
            model.gained[index] += gain
            model.squares += (before + gain) ** 2 - before**2
            item.gained += gain
            item.expected += rate
            item.visitors += gain > 0 and not before
        model.note(foretold, is_new=is_new)
        while len(self.items) > _MOST_ITEMS:
            hidden = self.items.keys() - self.page
            del self.items[min(hidden, key=lambda key: (self.items[key].expected, key))]
        return True

    def _mark(self, key: int, value: float) -> float:
        """Note a value, and return the highest before it. Whoever keeps coming stays marked."""
        before = self.marks.pop(key := key & 0xFFFFFFFF, 0.0)
        self.marks[key] = max(before, value)
        if len(self.marks) > _MOST_MARKS:
            del self.marks[next(iter(self.marks))]
        return before

    def _shown(self, visit: Visit) -> list[tuple[int, int]]:
        """The visit's items, each after its index on the page."""
        if visit.page:
            if not visit.search.offset:
                self.page = visit.page
            return list(enumerate(visit.page, visit.search.offset))
        page = self.page = list(self.page or _UNKNOWN_ITEMS)
        for key in visit.values:
            if (place := visit.places.get(key)) is None and key not in page:
                place = max((each for each in page if each in _UNKNOWN_ITEMS), default=None)
            if place is None or place > LONGEST_PAGE:
                continue
            page += [0] * (place - len(page))
            other = page[place - 1]
            if key in page:
                page[page.index(key)] = 0 if other in _UNKNOWN_ITEMS else other
            if other in _UNKNOWN_ITEMS and other in self.items:
                # The item has probably been there all along, with no action on it.
                self.items.setdefault(key, self.items.pop(other))
            page[place - 1] = key
        return [(index, key) for index, key in enumerate(page) if key]

    def _fade(self, left: float) -> None:
        self.visits *= left
        for item in self.items.values():
            item.gained *= left
            item.expected *= left
            item.visitors *= left

    def _scale(self, model: ClickModel) -> float:
        """How much this query's items gain, against those of the stream's other queries."""
        gained = usual = _USUAL_RATE_WEIGHT * model.unit
        for item in self.items.values():
            gained += item.gained
            usual += item.expected * prior_appeal(item.rank)
        return gained / usual

    def preferences(self, model: ClickModel) -> dict[int, Preference]:
        """What the evidence supports now, by item."""
        found, weight = {}, model.prior_weight
        if weight < inf and self.visits > _FEWEST_VISITORS:
            scale = self._scale(model)
            for key, item in self.items.items():
                expected = item.expected * scale
                most = expected * prior_appeal(item.rank)
                gained = item.gained if item.visitors > _FEWEST_VISITORS else min(item.gained, most)
                found[key] = Preference(gained / weight, expected / weight)
        best = max(self.grades.values(), default=0)
        for key, grade in self.grades.items():
            judged = self.grades_left * (grade / best if grade > 0 else -1)
            found[key] = found.get(key, NO_PREFERENCE)._replace(judged=judged)
        return found

    def is_worthwhile(
        self, new: Mapping[int, Preference], old: Mapping[int, Sequence[float]], model: ClickModel
    ) -> bool:
        """Whether the new preferences give a clearly better page than those in force."""
        merits = []
        for key, item in self.items.items():
            after, before = new.get(key, NO_PREFERENCE), old.get(key, NO_PREFERENCE)
            merits.append((merit(item.rank, after), merit(item.rank, before)))
        rates = model.rates[: len(self.page) or USUAL_PAGE]
        below = range(len(merits) + 1, len(merits) + 1 + len(rates))
        merits += [(merit(rank, NO_PREFERENCE),) * 2 for rank in below]
        best, present = (
            sum(map(mul, rates, map(itemgetter(0), sorted(merits, key=by, reverse=True))))
            for by in (itemgetter(0), itemgetter(1))
        )
        return bool(best > present * (1 + _WORTHWHILE_GAIN))
