"""From a stream's labelled requests to a small fit. It is pure, so any thread may run it."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np
from msgspec import Struct

from ulara.feedback import linear
from ulara.feedback.example import SOURCES, Example
from ulara.feedback.influence import influence_of, trust_in, without_degraded
from ulara.feedback.pairs import pairs_of
from ulara.fusion.weights import Weights
from ulara.schemas.settings import Settings

ExamplesByPartition = Sequence[Sequence[Example]]
"""These are one stream's examples, from each partition."""

_MOST_EXAMPLES = {"judgments": 1000, "scores": 500, "clicks": 2000}
_MOST_CELLS = 2**22
HALF_TRUST_LOGITS = 0.5


class Fit(Struct, frozen=True):
    """What labels say of a stream. The lists are by ranker, and empty if they say nothing."""

    revision: int = 0
    """This counts the changes of labels that the fit has seen, on all partitions."""
    requests: int = 0
    rankers: list[str] = []
    weights: list[float] = []
    """Multiplied by the worths, the weights give scores in logits."""
    trust: list[float] = []
    """The trust, from 0 to 1, is how far to go from the unsupervised weight to the fitted one."""
    time: float = 0.0
    """The trust fades from this time on. It is 0 if the stream's requests have no times."""
    labelled: dict[str, int] = {}
    """This counts the stream's labelled requests by source, with those that gave no pair."""


def fit(
    partitions: ExamplesByPartition, unsupervised: Weights, settings: Settings, now: float = 0.0
) -> Fit:
    """Fit the newest labels, in bounded time and memory. Their age is counted up to `now`."""
    revision = sum(max((example.serial for example in own), default=0) for own in partitions)
    labelled = dict(Counter[str](example.source for example in chain.from_iterable(partitions)))
    examples, rankers = _newest(partitions, settings.max_rankers)
    if not examples:
        return Fit(revision, labelled=labelled)
    column_of = {ranker: column for column, ranker in enumerate(rankers)}
    pairs = pairs_of(examples, column_of)
    if not len(pairs.weight):
        return Fit(revision, labelled=labelled)
    owner = pairs.request[pairs.better]
    pulls = np.bincount(owner, pairs.weight, len(examples)).astype(float)
    influence = influence_of(examples, pulls, now)
    pairs = pairs._replace(weight=pairs.weight * influence.factor[owner])
    prior = np.array([unsupervised.by_ranker.get(name, unsupervised.newcomer) for name in rankers])
    prior += 1e-9
    weights = linear.train(
        pairs, prior / prior.sum(), settings.feedback_base, settings.feedback_remedy
    )
    queries = dict.fromkeys(rankers, 0.0)
    for example, own in zip(examples, influence.queries.tolist(), strict=True):
        for ranker in queries.keys() & example.rankers:
            queries[ranker] += own
    # Labels that no weights explain give small ones, whose ratios are noise.
    explained = 1 - 1 / (1 + (weights.sum() / HALF_TRUST_LOGITS) ** 2)
    trust = trust_in(np.array(list(queries.values()))) * explained
    by_worth = (weights / pairs.unit).tolist()
    return Fit(revision, int((pulls > 0).sum()), rankers, by_worth, trust.tolist(), now, labelled)


def _newest(partitions: ExamplesByPartition, most_rankers: int) -> tuple[list[Example], list[str]]:
    """The examples to fit, and their commonest rankers. Clicks never crowd out judgments."""
    newest = sorted(
        chain.from_iterable(partitions),
        key=lambda each: (-each.time, -each.serial, each.request_id, each.digest),
    )
    examples: list[Example] = []
    for source in SOURCES:
        own = [each for each in newest if each.source == source][: _MOST_EXAMPLES[source]]
        examples += filter(None, map(without_degraded, own))
    answers = Counter(chain.from_iterable(example.rankers for example in examples))
    rankers = sorted(name for name, _ in answers.most_common(most_rankers))
    cells = accumulate(len(example.items) * len(rankers) for example in examples)
    return examples[: max(1, sum(used <= _MOST_CELLS for used in cells))], rankers
