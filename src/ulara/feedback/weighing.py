"""Tests of what the labels can be believed to show, and of when new weights are better."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from math import log, sqrt

import numpy as np

from ulara.feedback import linear
from ulara.feedback.example import Example, Rows
from ulara.feedback.pairs import Pairs, features_of, grades_of
from ulara.kernels.compiled import Flags, Floats
from ulara.preferences.click_model import never_rising

_SURE_DEVIATIONS = 2.0
_ROUNDING = 1e-3
_BELIEFS = (1.0, 1 / 4, 1 / 16, 0.0)
_FEWEST_ITEMS, _FEWEST_QUERIES = 5, 3
"""True judgments agree with one ranker by chance, but seldom on so many items and queries."""
_FALSE_ALARMS = 0.01
"""This bounds the chance that clicks by place alone seem, in one fit, to tell items apart."""


def is_clearly_worse(pairs: Pairs, queries: Rows, weights: Floats, fitted: Floats) -> bool:
    """Whether these pairs tell against some weights, and for others that were fitted to them.

    `queries` numbers each request's query, since the pairs of one query are not independent. If the
    weights were right, the statistic would be χ², with one degree of freedom fewer than rankers.
    """
    excess = linear.losses(pairs, weights) - linear.losses(pairs, fitted)
    by_query, freedom = np.bincount(queries[pairs.request[pairs.better]], excess), len(weights) - 1
    bound = freedom + _SURE_DEVIATIONS * sqrt(2 * freedom)
    return bool(2 * by_query.sum() > sqrt(bound * (by_query @ by_query)) + _ROUNDING)


def as_clicks_allow(
    pairs: Pairs, queries: Rows, is_click: Flags, is_judged: Flags, train: Callable[[Pairs], Floats]
) -> tuple[Floats, Pairs, float]:
    """Fit, with judgments counting only as far as that does not clearly fail the clicks.

    Clicks are many, and harder to forge. Both flags are by pair. Returns the weights, the pairs as
    they then weigh, and how far the judgments were believed.
    """
    if not (is_click.any() and is_judged.any()):
        return train(pairs), pairs, 1.0
    clicks = pairs.only(np.flatnonzero(is_click))
    without = train(pairs.only(np.flatnonzero(~is_judged)))
    for belief in _BELIEFS:
        weighed = pairs._replace(weight=pairs.weight * np.where(is_judged, belief, 1))
        weights = train(weighed) if belief else without
        if not is_clearly_worse(clicks, queries, weights, without):
            break
    return weights, weighed, belief


def is_one_sided(example: Example) -> Flags:
    """By ranker, whether the judgments merely call its items relevant and the others' not."""
    grades, worths = grades_of(example), example.worth_matrix()
    relevant, others = np.sort(worths[grades > 0], 0), np.sort(worths[grades <= 0], 0)
    if min(len(relevant), len(others)) < _FEWEST_ITEMS:
        return np.zeros(len(example.rankers), bool)
    # A tenth of each kind may be out of place.
    found: Flags = relevant[len(relevant) // 10] > others[-1 - len(others) // 10]
    return found


def doubted_queries(examples: Iterable[Example]) -> list[int]:
    """The queries whose judgments are one-sided, for a ranker that several others' favour too."""
    by_ranker = defaultdict(set)
    for example in (each for each in examples if each.source == "judgments"):
        for ranker in compress(example.rankers, is_one_sided(example)):
            by_ranker[ranker].add(example.query_key)
    return sorted(set().union(*(own for own in by_ranker.values() if len(own) >= _FEWEST_QUERIES)))


def tell_items_apart(clicked: Sequence[Example], column_of: Mapping[str, int]) -> bool:
    """Whether visitors' clicks depend on the items' worths, and not only on their places.

    This is a score test of each ranker's worth and of their sum, against a click rate that only
    falls down the page. Clicks that fail it could only teach the order shown, and its noise.
    """
    places = np.frombuffer(b"".join(each.places for each in clicked), "<u4").astype(int)
    is_shown = places > 0
    at = np.unique(places[is_shown], return_inverse=True)[1]
    clicks = np.concatenate([each.grade_array() for each in clicked])[is_shown]
    worths = np.concatenate([features_of(each, column_of) for each in clicked])[is_shown]
    rates = np.array(never_rising(np.bincount(at, clicks).tolist(), np.bincount(at).tolist()))[at]
    alike = np.unique(rates, return_inverse=True)[1]
    bound = sqrt(2 * log((len(column_of) + 1) / _FALSE_ALARMS))
    for worth in (worths.sum(1), *worths.T):
        excess = worth - (np.bincount(alike, worth) / np.bincount(alike))[alike]
        spread = sqrt((rates * (1 - rates)) @ excess**2)
        if abs((clicks - rates) @ excess) > bound * spread + _ROUNDING:
            return True
    return False
