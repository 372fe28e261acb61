"""From a stream's labelled requests to a small fit. It is pure, so any thread may run it."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np
from msgspec import Struct

from ulara.feedback import linear
from ulara.feedback.drift import Reference, reference_of
from ulara.feedback.example import Example
from ulara.feedback.pairs import pairs_of
from ulara.fusion.weights import Weights
from ulara.schemas.settings import Settings

Samples = Sequence[Sequence[Example]]
"""One stream's examples, from each partition."""

_MOST_EXAMPLES = 2000
_MOST_CELLS = 2**22
HALF_TRUST_REQUESTS = 2.0
HALF_TRUST_LOGITS = 0.6


class Fit(Struct, frozen=True):
    """What labels say of a stream. The lists are by ranker, and empty if they say nothing."""

    revision: int = 0
    """How many times labels had changed, on all partitions."""
    requests: int = 0
    rankers: list[str] = []
    weights: list[float] = []
    """Times the worths, they give scores in logits."""
    trust: list[float] = []
    """From 0 to 1: how far to go from the unsupervised weight to the fitted one."""
    reference: Reference = Reference()


def fit(samples: Samples, unsupervised: Weights, settings: Settings) -> Fit:
    """Fit the newest labels. Its time and memory are bounded, however many partitions there are."""
    revision = sum(max((example.serial for example in sample), default=0) for sample in samples)
    examples, rankers = _newest(samples, settings.max_rankers)
    if not examples:
        return Fit(revision)
    column_of = {ranker: column for column, ranker in enumerate(rankers)}
    pairs = pairs_of(examples, column_of)
    if not len(pairs.weight):
        return Fit(revision)
    prior = np.array([unsupervised.by_ranker.get(name, unsupervised.newcomer) for name in rankers])
    prior += 1e-9
    weights = linear.train(
        pairs, prior / prior.sum(), settings.feedback_base, settings.feedback_remedy
    )
    examples = [examples[index] for index in np.unique(pairs.request[pairs.better])]
    answers = Counter(chain.from_iterable(example.rankers for example in examples))
    seen = np.array([answers[ranker] for ranker in rankers])
    # Labels that no weights explain give small ones, whose ratios are noise.
    size = weights.sum() / HALF_TRUST_LOGITS
    trust = seen / (seen + HALF_TRUST_REQUESTS) * (1 - 1 / (1 + size**2))
    reference = reference_of(examples, column_of)
    by_worth = (weights / pairs.unit).tolist()
    return Fit(revision, len(examples), rankers, by_worth, trust.tolist(), reference)


def _newest(samples: Samples, most_rankers: int) -> tuple[list[Example], list[str]]:
    """The examples to fit, and their commonest rankers. Clicks never crowd out judgments."""
    examples = sorted(
        chain.from_iterable(samples),
        key=lambda each: (each.is_clicks, -each.time, -each.serial, each.request_id, each.digest),
    )
    judged = sum(not example.is_clicks for example in examples)
    del examples[_MOST_EXAMPLES // 2 : judged]
    del examples[_MOST_EXAMPLES:]
    answers = Counter(chain.from_iterable(example.rankers for example in examples))
    rankers = sorted(name for name, _ in answers.most_common(most_rankers))
    cells = accumulate(len(example.items) * len(rankers) for example in examples)
    return examples[: max(1, sum(used <= _MOST_CELLS for used in cells))], rankers
