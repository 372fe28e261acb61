"""The queries whose judgments are not believed, since judgments are easy to forge."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from math import log, sqrt

import numpy as np

from ulara.feedback.example import Example
from ulara.feedback.pairs import grades_of
from ulara.feedback.refit import SMALL_TRAINING_SET
from ulara.kernels.compiled import Flags, Floats

_FEWEST_ITEMS, _FEWEST_QUERIES = 5, 3
"""True judgments agree with one ranker by chance, but seldom on so many items and queries."""
_RELEVANT_CLICKS = 3.0
"""If judgments are true, a relevant item is taken to draw so many times another's clicks."""
_DOUBTED_LOG_ODDS = -1.5
_OTHER_QUERIES_LOG_ODDS = 3.0
"""The clicks on other queries count for or against a query's judgments by at most this much."""
_SURE_DEVIATIONS = 3.0
_FAVOURED_DEVIATIONS, _LEAST_TREND = 6.0, 1 / 8
"""True judgments that favour a ranker's items by so many deviations nearly always follow the fused
order too, among its items and among the others, by at least this share of as many."""

_Counts = dict[int, dict[str, list[float]]]
"""By query and item, its clicks, the clicks that are usual in its places, and its views."""


def doubted_queries(newest: Sequence[Example]) -> list[int]:
    """Those whose judgments only repeat one ranker's list, or are not borne out by clicks."""
    judged = [each for each in newest if each.source == "judgments"]
    clicked = [each for each in newest if each.source == "clicks"]
    doubted = _one_sided(judged)
    if judged and clicked:
        counts = _counted(clicked)
        log_odds = _log_odds_by_query(judged, counts)
        if _items_differ(counts):
            doubted |= _contradicted(log_odds)
        if len(clicked) > SMALL_TRAINING_SET:
            biased = _biased(judged)
            if sum(map(log_odds.__getitem__, biased)) < _OTHER_QUERIES_LOG_ODDS:
                doubted |= biased
    return sorted(doubted)


def _one_sided(judged: Sequence[Example]) -> set[int]:
    by_ranker = defaultdict(set)
    for example in judged:
        for ranker in compress(example.rankers, _repeats_list(example)):
            by_ranker[ranker].add(example.query_key)
    return set().union(*(own for own in by_ranker.values() if len(own) >= _FEWEST_QUERIES))


def _repeats_list(example: Example) -> Flags:
    """By ranker, whether the judgments merely call its items relevant and the others' not."""
    grades, worths = grades_of(example), example.worth_matrix()
    relevant, others = np.sort(worths[grades > 0], 0), np.sort(worths[grades <= 0], 0)
    if min(len(relevant), len(others)) < _FEWEST_ITEMS:
        return np.zeros(len(example.rankers), bool)
    # A tenth of each kind may be out of place.
    found: Flags = relevant[len(relevant) // 10] > others[-1 - len(others) // 10]
    return found


def _biased(judged: Sequence[Example]) -> set[int]:
    """Return the queries whose judgments, taken together, go by one ranker's list and nothing else.

    This finds forgeries that noise hides in each query. A few true judgments look the same.
    """
    sums = defaultdict[str, Floats](lambda: np.zeros((2, 2)))
    leaning = defaultdict(set)
    for example in judged:
        is_judged = ~np.isnan(grades := grades_of(example))
        relevant, worths = grades[is_judged, None] > 0, example.worth_matrix()[is_judged]
        fused, listed = worths.sum(1, float, keepdims=True), worths > 0
        favour = _association(relevant, listed, np.ones_like(listed))
        trend = _association(relevant, fused, listed) + _association(relevant, fused, ~listed)
        for ranker, own_favour, own_trend in zip(example.rankers, favour.T, trend.T, strict=True):
            sums[ranker] += own_favour, own_trend
            if own_favour[0] > sqrt(own_favour[1]):
                leaning[ranker].add(example.query_key)
    found = set[int]()
    for ranker, queries in leaning.items():
        favour, trend = (own / (sqrt(variance) or 1) for own, variance in sums[ranker])
        is_biased = favour > _FAVOURED_DEVIATIONS and trend < _LEAST_TREND * favour
        if is_biased and len(queries) >= _FEWEST_QUERIES:
            found |= queries
    return found


def _association(relevant: Flags, feature: Flags | Floats, among: Flags) -> Floats:
    """By column, the sum of products about the means of some items, and its chance variance."""
    size = among.sum(0)
    one, other = (among * (x - (among * x).sum(0) / size.clip(1)) for x in (relevant, feature))
    variance = (one**2).sum(0) * (other**2).sum(0) / (size - 1).clip(1)
    return np.array([(one * other).sum(0), variance])


def _log_odds_by_query(judged: Sequence[Example], counts: _Counts) -> dict[int, float]:
    log_odds = dict.fromkeys((each.query_key for each in judged), 0.0)
    for example in reversed(judged):
        if example.query_key in counts:
            log_odds[example.query_key] = _log_odds(example, counts[example.query_key])
    return log_odds


def _contradicted(log_odds: dict[int, float]) -> set[int]:
    """Return the queries whose visitors do not favour the items that were judged relevant."""
    total, most = sum(log_odds.values()), _OTHER_QUERIES_LOG_ODDS
    return {
        query
        for query, own in log_odds.items()
        if own + max(-most, min(most, total - own)) < _DOUBTED_LOG_ODDS
    }


def _counted(clicked: Sequence[Example]) -> _Counts:
    places = np.frombuffer(b"".join(each.places for each in clicked), "<u4").astype(int)
    clicks = np.nan_to_num(np.concatenate([each.grade_array() for each in clicked]))
    at = np.unique(places, return_inverse=True)[1]
    usual = (np.bincount(at, clicks) / np.bincount(at))[at]
    names = ((query, item) for x in clicked for query in [x.query_key] for item in x.items)
    counts: _Counts = defaultdict(dict)
    for (query, item), own, rate in zip(names, clicks.tolist(), usual.tolist(), strict=True):
        if rate:
            sums = counts[query].setdefault(item, [0.0, 0.0, 0.0])
            sums[0] += own
            sums[1] += rate
            sums[2] += 1
    return counts


def _items_differ(counts: _Counts) -> bool:
    """Whether items' clicks vary more than their places and chance explain.

    Visitors who click by place alone would contradict any judgments.
    """
    excess = variance = 0.0
    for items in counts.values():
        clicks, usual, views = np.array(list(items.values())).T
        if total := clicks.sum():
            share = usual / usual.sum()
            spread = total * share * (1 - share) * (1 - total * share / views).clip(0)
            excess += (((clicks - total * share) ** 2 - spread) / (1 + spread)).sum()
            variance += ((spread + 2 * spread**2) / (1 + spread) ** 2).sum()
    return bool(excess > _SURE_DEVIATIONS * sqrt(variance))


def _log_odds(judged: Example, items: dict[str, list[float]]) -> float:
    """Return the log odds, by a query's clicks, that its judgments are true and not meaningless."""
    grades = grades_of(judged)
    sums: Floats = np.array([items.get(item, [0.0, 0.0])[:2] for item in judged.items])
    (hits, relevant), (misses, others) = sums[grades > 0].sum(0), sums[grades <= 0].sum(0)
    if not relevant + others:
        return 0.0
    raised = (_RELEVANT_CLICKS * relevant + others) / (relevant + others)
    return float(hits * log(_RELEVANT_CLICKS) - (hits + misses) * log(raised))
