"""From labelled requests to weighted pairs of a better and a worse item."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ulara.feedback import clicks
from ulara.feedback.example import HEAD, Example, Rows
from ulara.kernels.compiled import Floats, Matrix

CLICK_WEIGHT = 0.25
"""A click says less than a judgment does."""
_DEEP_SHARE, _GAPPY_SHARE = 0.2, 0.8
"""Judgments look pooled if they cover at least `_DEEP_SHARE` of the last quarter of the best `HEAD`
items, and at most `_GAPPY_SHARE` of all those items."""
_MOST_PAIRS = 100_000
_MOST_PAIRS_OF_ONE = 2000


class Pairs(NamedTuple):
    """What the linear rankers train on."""

    features: Matrix
    """The worths by item and ranker, in units of a typical difference within a pair.

    A request's items are together.
    """
    request: Rows
    """This gives each item's request."""
    better: Rows
    worse: Rows
    weight: Floats
    unit: float
    """The worths were divided by this."""

    def decision_scores(self, weights: Floats) -> Floats:
        """Each pair's score, which is positive where these weights put the better item first."""
        scores = self.features @ weights
        differences: Floats = scores[self.better] - scores[self.worse]
        return differences

    def gradient(self, by_pair: Floats) -> Floats:
        """Turn a loss's derivative by each decision score into its derivative by each weight."""
        items = len(self.features)
        by_item = np.bincount(self.better, by_pair, items) - np.bincount(self.worse, by_pair, items)
        gradient: Floats = by_item @ self.features
        return gradient

    def only(self, kept: Rows) -> "Pairs":
        """Return some of the pairs."""
        return self._replace(
            better=self.better[kept], worse=self.worse[kept], weight=self.weight[kept]
        )


def grades_of(example: Example) -> Floats:
    """Return the grades.

    If they name only relevant items, as many do, the unjudged ones count as 0.
    """
    grades = example.grade_array()
    return grades if (grades <= 0).any() else np.nan_to_num(grades)


def _score_gains(scores: Floats) -> Floats:
    """Return the log odds of each score's quantile in its request.

    So logits, probabilities and any other scale teach the same, and no outlier dominates.
    """
    ordered = np.sort(scores[~np.isnan(scores)])
    ranks = (ordered.searchsorted(scores) + ordered.searchsorted(scores, "right") + 1) / 2
    return np.where(np.isnan(scores), np.nan, np.log(ranks / (len(ordered) + 1 - ranks)))


def gains_of(example: Example) -> Floats:
    """Return each item's gain, or NaN if it is left out of the fit.

    In pooled judgments an unjudged item counts as irrelevant, as no assessed system ranked it
    well. Leaving such items out would flatter the rankers that return most of them.
    """
    if example.source == "scores":
        return _score_gains(example.grade_array())
    grades = grades_of(example)
    if example.source == "clicks" or len(grades) < HEAD:
        return grades
    is_judged = ~np.isnan(example.grade_array()[:HEAD])
    if is_judged[-HEAD // 4 :].mean() < _DEEP_SHARE or is_judged.mean() > _GAPPY_SHARE:
        return grades
    return np.concatenate((np.nan_to_num(grades[:HEAD]), np.full(len(grades) - HEAD, np.nan)))


def features_of(example: Example, column_of: Mapping[str, int]) -> Matrix:
    """Return the example's worths in the given columns.

    A ranker that did not answer gives nothing.
    """
    spare = len(column_of)
    features = np.zeros((len(example.items), spare + 1))
    features[:, [column_of.get(name, spare) for name in example.rankers]] = example.worth_matrix()
    return features[:, :spare]


def pairs_of(examples: Sequence[Example], column_of: Mapping[str, int]) -> Pairs:
    """Return all the pairs.

    A request's n pairs weigh √n, as they share their items and their errors.
    """
    lengths = [len(example.items) for example in examples]
    request = np.repeat(np.arange(len(examples)), lengths)
    gain = np.concatenate([gains_of(example) for example in examples], dtype=float)
    places = np.frombuffer(b"".join(example.places for example in examples), "<u4").astype(np.int32)
    gain[places > 0] = clicks.gains(gain[places > 0], places[places > 0])
    order = np.lexsort((gain, request))
    order = order[~np.isnan(gain[order])]
    features = np.concatenate([features_of(example, column_of) for example in examples])[order]
    request, gain = request[order], gain[order]

    better, worse, totals = _drawn(request, gain, len(examples))
    some = slice(None, None, 1 + len(better) // _MOST_PAIRS_OF_ONE)
    differences = features[better[some]] - features[worse[some]]
    unit = float(np.sqrt(np.mean(differences**2))) if differences.any() else 1.0
    features /= unit
    owner = request[better]
    stands_for = totals[owner] / np.bincount(owner)[owner]
    source = np.array([example.source for example in examples])[owner]
    gap = gain[better] - gain[worse]
    usual_gap = np.bincount(owner, gap)[owner] / np.bincount(owner)[owner]
    weight = np.select(
        [source == "clicks", source == "scores"],
        [
            # The weight must not depend on the number of clicks, or their correction would be lost.
            CLICK_WEIGHT * gap / np.sqrt(lengths)[owner],
            # A model is surer of a pair the further apart it puts the two items.
            gap / usual_gap / np.sqrt(totals[owner]),
        ],
        1 / np.sqrt(totals[owner]),
    )
    return Pairs(features, request, better, worse, weight * stands_for, unit)


def _drawn(request: Rows, gain: Floats, count: int) -> tuple[Rows, Rows, Rows]:
    """Pairs spread evenly over each request's own, and how many each has in all.

    Items are sorted by request and gain, so an item's worse ones begin where its request does.
    """
    index = np.arange(len(request))
    start = np.searchsorted(request, request)
    is_new_gain = (index == start) | (gain != np.roll(gain, 1))
    worse_items = np.maximum.accumulate(index * is_new_gain) - start
    totals = np.bincount(request, worse_items, count).astype(np.intp)
    taken = np.minimum(totals, min(_MOST_PAIRS_OF_ONE, _MOST_PAIRS // count))
    owner = np.repeat(np.arange(count), taken)
    step = np.arange(len(owner)) - (taken.cumsum() - taken)[owner]
    jitter = np.random.default_rng(0).integers(totals[owner])
    number = (totals.cumsum() - totals)[owner] + (step * totals[owner] + jitter) // taken[owner]
    ends = worse_items.cumsum()
    better = np.searchsorted(ends, number, "right")
    return better, start[better] + ends[better] - 1 - number, totals
