"""Simulated visitors. Each kind gives the chance of a click on each place of a page."""

import numpy as np

PAGE = 10
_PLACES = np.arange(1, PAGE + 1)


def appeal(grades):
    """The chance that an item is clicked once it is looked at, from its grade over the best."""
    return 0.05 + 0.6 * grades


def search(grades, popularity, rng):
    """They look at place p with the chance 1/p."""
    return appeal(grades) / _PLACES[: len(grades)]


def steep(grades, popularity, rng):
    """They look at place p with the chance 1/p²."""
    return appeal(grades) / _PLACES[: len(grades)] ** 2


def shop(grades, popularity, rng):
    """They also like popular items."""
    return (appeal(grades) + 0.35 * popularity) / _PLACES[: len(grades)]


def blind(grades, popularity, rng):
    """They click by place alone."""
    return 0.3 / _PLACES[: len(grades)]


def cascade(grades, popularity, rng):
    """They read down the page, and most stop at their first click."""
    clicked = rng.random(len(grades)) < appeal(grades)
    leaves = (clicked & (rng.random(len(grades)) < 0.8)) | (rng.random(len(grades)) < 0.1)
    return clicked & (leaves.cumsum() - leaves == 0)


def careless(grades, popularity, rng):
    """Half of them click by place alone."""
    return (search if rng.random() < 0.5 else blind)(grades, popularity, rng)


def flat(grades, popularity, rng):
    """They click by place alone, as on a grid, where the last place draws the eye too."""
    return np.array([0.2, 0.2, 0.2, 0.1, 0.1, 0.1, 0.05, 0.05, 0.05, 0.1])[: len(grades)]


JUDGED_BY = {blind: search, flat: search, cascade: search, careless: search}
"""These kinds' pages are scored by the clicks that another kind would make on them."""
