"""Guessing the page of an action that comes with only its query and its place."""

from ulara.preferences.visits import LONGEST_PAGE, USUAL_PAGE, Visit

UNNAMED = range(1, USUAL_PAGE + 1)
"""These numbers stand for the items of a page that no feedback has named yet."""
EMPTY = 0


def guessed_page(latest: list[int], visit: Visit) -> tuple[list[int], dict[int, int]]:
    """Return the query's latest page, with the visit's items put in their places.

    Also returns, for each item that took the place of an `UNNAMED` one, which one that was.

    >>> page, named = guessed_page([], Visit("", 0, 0, None, values={77: 1}, places={77: 2}))
    >>> page[:4], named
    ([1, 77, 3, 4], {77: 2})
    """
    page, named = list(latest or UNNAMED), {}
    for item in visit.values:
        if (place := visit.places.get(item)) is None and item not in page:
            place = max((each for each in page if each in UNNAMED), default=None)
        if place is None or place > LONGEST_PAGE:
            continue
        page += [EMPTY] * (place - len(page))
        if (other := page[place - 1]) in UNNAMED:
            named[item], other = other, EMPTY
        if item in page:
            page[page.index(item)] = other
        page[place - 1] = item
    return page, named
