"""Tests of what the labels can be believed to show, and of when new weights are better."""

from collections.abc import Callable, Mapping, Sequence
from math import log, sqrt

import numpy as np

from ulara.feedback import linear
from ulara.feedback.example import Example, Rows
from ulara.feedback.pairs import Pairs, features_of
from ulara.kernels.compiled import Flags, Floats
from ulara.preferences.click_model import never_rising

_ROUNDING = 1e-3
_BELIEFS = (1.0, 1 / 4, 1 / 16, 0.0)
_FALSE_ALARMS = 0.01
"""This bounds the chance that clicks by place alone seem, in one fit, to tell items apart."""


def is_clearly_worse(
    pairs: Pairs, queries: Rows, weights: Floats, fitted: Floats, deviations: float = 2.0
) -> bool:
    """Whether these pairs tell against some weights, and for others that were fitted to them.

    `queries` numbers each request's query, since the pairs of one query are not independent. If the
    weights were right, the statistic would be χ², with one degree of freedom fewer than rankers.
    """
    excess = linear.losses(pairs, weights) - linear.losses(pairs, fitted)
    by_query, freedom = np.bincount(queries[pairs.request[pairs.better]], excess), len(weights) - 1
    bound = freedom + deviations * sqrt(2 * freedom)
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
