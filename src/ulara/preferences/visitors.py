"""Counting a named visitor once for a query, however often they come."""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from ulara.preferences.visits import LONGEST_PAGE, Visit

HALF_LIFE_VISITS, HALF_LIFE_DAYS = 128, 30
"""A query's evidence halves in this long. A visitor counts again only after that, so all of one
visitor's visits together weigh less than two."""
DAY = 86_400
_MOST_RETURNS = 8
_MOST_ITEMS = 16
_SHORT = 0xFFFFFFFF
"""Hashes are cut to this, since they need only tell a few of one query's apart."""


class _Visitor(Struct, array_like=True, gc=False):
    request: int
    """This is the visit that counts."""
    day: int
    values: dict[int, float] = {}
    returns: int = 0


class Visitors(Struct, array_like=True, gc=False):
    """A query's latest named visitors. Whoever keeps coming stays among them."""

    latest: dict[int, _Visitor] = {}

    def uncounted(self, visit: Visit) -> Visit:
        """Note a visit, and return it with all that its visitor has done before as counted.

        A visitor who comes back can still add to an item's value, as by buying it. Their clicks on
        other items are left out, since the pages on which they passed over them are too.
        """
        name, request, day = visit.visitor & _SHORT, visit.request & _SHORT, int(visit.time // DAY)
        known = self.latest.pop(name, None)
        if known is None or day - known.day >= HALF_LIFE_DAYS:
            known = _Visitor(request, day)
        self.latest[name] = known
        if len(self.latest) > HALF_LIFE_VISITS:
            del self.latest[next(iter(self.latest))]
        is_return = known.request != request
        values, counted = {}, {}
        for item, value in islice(visit.values.items(), _MOST_ITEMS):
            before = known.values.get(item & _SHORT, 0.0)
            is_welcome = len(known.values) < _MOST_ITEMS and not (is_return and visit.page)
            if value > before and (before or is_welcome):
                values[item] = known.values[item & _SHORT] = value
                counted[item] = max(before, visit.counted.get(item, 0.0))
        if not is_return:
            return replace(visit, values=values, counted=counted)
        known.returns = min(_MOST_RETURNS, known.returns + (not visit.counted_places))
        return replace(visit, values=values, counted=counted, counted_places=LONGEST_PAGE)

    @property
    def are_regulars(self) -> bool:
        """Whether many have come back, for a half-life of visits. A few cannot make it so."""
        return sum(each.returns for each in self.latest.values()) >= HALF_LIFE_VISITS
