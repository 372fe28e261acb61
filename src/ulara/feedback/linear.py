"""Linear rankers with weights that are never negative, and two remedies for wrong labels.

Both remedies are from Carvalho and others (2008). Weights are in logits: a decision score of 1
means odds of e to 1 that the better item is first.
"""

from collections.abc import Callable

import numpy as np

from ulara.feedback.minimiser import Loss, minimum
from ulara.feedback.pairs import Pairs
from ulara.kernels.compiled import Floats
from ulara.schemas.feedback import Base, Remedy

PULL = 20.0
"""This is the L2 penalty on how far the weights turn from the unsupervised ones."""
PULL_PER_RANKER = 4.0
"""A small pool has a lower penalty, as each weight is larger and has more labels to itself."""
SIGMA = 2.0
CUT_OFF = -1.0
_SIGMOID_HEIGHT = 6.0
_SHRINK = 0.1
_PERCEPTRON_EPOCHS = 5
_PERCEPTRON_BATCHES = 100


def train(pairs: Pairs, prior: Floats, base: Base, remedy: Remedy) -> Floats:
    """Weights by ranker. `prior` holds the unsupervised ones, which add up to 1."""
    weights = _BASES[base](pairs, prior)
    if remedy == "sigmoid":
        return _solve(_pairwise(pairs, _sigmoid), prior, weights)
    if remedy == "cut-off":
        kept = np.flatnonzero(pairs.decision_scores(weights) >= CUT_OFF)
        return _BASES[base](pairs.only(kept), prior)
    return weights


def _chance(logits: Floats) -> Floats:
    chance: Floats = 1 / (1 + np.exp(-logits.clip(-30, 30)))
    return chance


def _logistic(scores: Floats) -> tuple[Floats, Floats]:
    right = _chance(scores)
    return -np.log(right), right - 1


def _squared_hinge(scores: Floats) -> tuple[Floats, Floats]:
    """With a margin of 2 and a factor of ⅛, it bends at 0 as the logistic loss does."""
    short = (2 - scores).clip(0)
    return short**2 / 8, -short / 4


def _sigmoid(scores: Floats) -> tuple[Floats, Floats]:
    """This loss is bounded, so a pair that no weights can order stops pulling."""
    wrong = _chance(-SIGMA * scores)
    return _SIGMOID_HEIGHT * wrong, -_SIGMOID_HEIGHT * SIGMA * wrong * (1 - wrong)


def _pairwise(pairs: Pairs, of_scores: Callable[[Floats], tuple[Floats, Floats]]) -> Loss:
    def loss(weights: Floats) -> tuple[float, Floats]:
        values, slopes = of_scores(pairs.decision_scores(weights))
        return float(pairs.weight @ values), pairs.gradient(pairs.weight * slopes)

    return loss


def _listwise(pairs: Pairs) -> Loss:
    """ListNet's top-one cross-entropy (Cao and others, 2007). An item's target is its wins."""
    wins = np.bincount(pairs.better, pairs.weight, len(pairs.request))
    _, starts, request = np.unique(pairs.request, return_index=True, return_inverse=True)
    totals = np.bincount(request, wins)

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = pairs.features @ weights
        normalisers = np.logaddexp.reduceat(scores, starts)
        expected = totals[request] * np.exp(scores - normalisers[request])
        return float(totals @ normalisers - wins @ scores), (expected - wins) @ pairs.features

    return loss


def _solve(loss: Loss, prior: Floats, start: Floats | None = None) -> Floats:
    """Minimise with a penalty on direction alone, as noisy labels only call for smaller weights."""
    direction, pull = prior / np.linalg.norm(prior), min(PULL, PULL_PER_RANKER * len(prior))

    def penalised(weights: Floats) -> tuple[float, Floats]:
        value, gradient = loss(weights)
        turn, size = weights - direction * (direction @ weights), weights.sum()
        penalty = (pull * turn @ turn + _SHRINK * size**2) / 2
        return value + penalty, gradient + pull * turn + _SHRINK * size

    return minimum(penalised, prior if start is None else start)


def _in_logits(pairs: Pairs, weights: Floats) -> Floats:
    """Return the same ranking, scaled as the logistic loss would have it."""
    shares = weights / (weights.sum() or 1)
    scores = pairs._replace(features=(pairs.features @ shares)[:, None])
    scaled: Floats = shares * _solve(_pairwise(scores, _logistic), np.ones(1))
    return scaled


def losses(pairs: Pairs, weights: Floats) -> Floats:
    """Each pair's logistic loss under this ranking, at the scale that suits them all best."""
    return pairs.weight * _logistic(pairs.decision_scores(_in_logits(pairs, weights)))[0]


def _perceptron(pairs: Pairs, prior: Floats) -> Floats:
    """The averaged perceptron (Freund and Schapire, 1999), in small batches from the prior."""
    order = np.random.default_rng(0).permutation(len(pairs.weight))
    batches = [pairs.only(batch) for batch in np.array_split(order, _PERCEPTRON_BATCHES)]
    weights, total = prior, np.zeros(len(prior))
    for batch in batches * _PERCEPTRON_EPOCHS:
        differences = pairs.features[batch.better] - pairs.features[batch.worse]
        weights = (weights + (batch.weight * (differences @ weights <= 0)) @ differences).clip(0)
        total += weights
    return _in_logits(pairs, total)


_BASES: dict[Base, Callable[[Pairs, Floats], Floats]] = {
    "unsupervised": _in_logits,
    "logistic": lambda pairs, prior: _solve(_pairwise(pairs, _logistic), prior),
    "perceptron": _perceptron,
    "ranksvm": lambda pairs, prior: _solve(_pairwise(pairs, _squared_hinge), prior),
    "listnet": lambda pairs, prior: _solve(_listwise(pairs), prior),
}
