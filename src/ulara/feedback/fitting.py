"""From a stream's labelled requests to a small fit. It is pure, so any thread may run it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ulara.feedback import linear
from ulara.feedback.doubting import doubted_queries
from ulara.feedback.example import SOURCES, Example
from ulara.feedback.influence import VISITS_PER_QUERY, influence_of, trust_in, without_degraded
from ulara.feedback.pairs import pairs_of
from ulara.feedback.refit import SMALL_TRAINING_SET
from ulara.feedback.weighing import (
    as_clicks_allow,
    is_clearly_worse,
    tell_items_apart,
)
from ulara.fusion.weights import Weights
from ulara.kernels.compiled import Floats
from ulara.schemas.settings import Settings

ExamplesByPartition = Sequence[Sequence[Example]]
"""These are one stream's examples, from each partition."""

_MOST_EXAMPLES = {"judgments": 1000, "scores": 500, "clicks": 2000}
_MOST_CELLS = 2**22
HALF_TRUST_LOGITS = 0.5
_ENOUGH_VISITS = 256
"""Past so many visits with clicks, a fit can afford to be choosy, and its weights hold steady."""
_OUTDONE_DEVIATIONS = 4.0
"""The bar for new weights is high, since every fit tries it again."""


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
    doubted: list[int] = []
    """These queries' judgments are not believed. They order no query's results, and move no
    weight where there are many clicks to go by."""
    rests_on_clicks: bool = False
    """Whether many clicks have shown that they depend on the items' worths."""

    def moved(self, unsupervised: Floats) -> Floats:
        """Return the weights that follow from these unsupervised ones, before any fading."""
        fitted = np.array(self.weights) * unsupervised.sum() / (sum(self.weights) or 1)
        moved: Floats = unsupervised + np.array(self.trust) * (fitted - unsupervised)
        return moved


def fit(
    partitions: ExamplesByPartition,
    unsupervised: Weights,
    settings: Settings,
    now: float = 0.0,
    earlier: Fit | None = None,
) -> Fit:
    """Fit the newest labels, in bounded time and memory. Their age is counted up to `now`.

    While clicks come, the `earlier` fit's weights stay until they are clearly worse than new ones.
    """
    revision = sum(max((example.serial for example in own), default=0) for own in partitions)
    labelled = dict(Counter[str](example.source for example in chain.from_iterable(partitions)))
    newest = sorted(
        chain.from_iterable(partitions),
        key=lambda each: (-each.time, -each.serial, each.request_id, each.digest),
    )
    doubted = doubted_queries(newest := _once_a_visitor(newest))
    nothing = Fit(revision, labelled=labelled, doubted=doubted)
    rested = earlier if earlier and earlier.rests_on_clicks and "clicks" in labelled else None
    examples, rankers = _chosen(newest, settings.max_rankers, has_weights=bool(rested))
    column_of = {ranker: column for column, ranker in enumerate(rankers)}
    clicked = [each for each in examples if each.source == "clicks"]
    if labelled.get("clicks", 0) > SMALL_TRAINING_SET:
        unsound = set(doubted)
        examples = [x for x in examples if x.source != "judgments" or x.query_key not in unsound]
    if not (clicked and tell_items_apart(clicked, column_of)):
        # Once the page is in the right order, places explain the clicks. That undoes nothing.
        if rested and len(clicked) == len(examples):
            return replace(rested, revision=revision, labelled=labelled, doubted=doubted)
        examples = [each for each in examples if rested or each.source != "clicks"]
    if not (examples and len((pairs := pairs_of(examples, column_of)).weight)):
        return nothing
    owner = pairs.request[pairs.better]
    pulls = np.bincount(owner, pairs.weight, len(examples)).astype(float)
    influence = influence_of(examples, pulls, now)
    pairs = pairs._replace(weight=pairs.weight * influence.factor[owner])
    prior = np.array([unsupervised.by_ranker.get(name, unsupervised.newcomer) for name in rankers])
    prior += 1e-9
    base, remedy = settings.feedback_base, settings.feedback_remedy
    train = partial(linear.train, prior=prior / prior.sum(), base=base, remedy=remedy)
    source = np.array([example.source for example in examples])
    is_click, is_judged = source == "clicks", source == "judgments"
    queries = np.unique([x.query_key % 2**63 for x in examples], return_inverse=True)[1]
    weights, pairs, belief = as_clicks_allow(
        pairs, queries, is_click[owner], is_judged[owner], train
    )
    trust = _trust(examples, influence.queries * np.where(is_judged, belief, 1), rankers, weights)
    by_worth, fitted = (weights / pairs.unit).tolist(), int((pulls > 0).sum())
    rests = bool(rested or is_click.sum() > _ENOUGH_VISITS)
    new = Fit(revision, fitted, rankers, by_worth, trust.tolist(), now, labelled, doubted, rests)
    # Any change of weights reorders most queries, so the noise in clicks must make none.
    if earlier and earlier.rankers == rankers and rests:
        both = earlier.moved(prior), new.moved(prior)
        is_outdone = is_clearly_worse(pairs, queries, *both, _OUTDONE_DEVIATIONS)
        return new if is_outdone else replace(new, weights=earlier.weights, trust=earlier.trust)
    return new


def _trust(
    examples: list[Example], evidence: Floats, rankers: list[str], weights: Floats
) -> Floats:
    """Return the trust in each ranker's weight.

    `evidence` is each example's share of a distinct query.
    """
    queries = dict.fromkeys(rankers, 0.0)
    for example, own in zip(examples, evidence.tolist(), strict=True):
        for ranker in queries.keys() & example.rankers:
            queries[ranker] += own
    # Labels that no weights explain give small ones, whose ratios are noise.
    explained = 1 - 1 / (1 + (float(weights.sum()) / HALF_TRUST_LOGITS) ** 2)
    return trust_in(np.array(list(queries.values()))) * explained


def _once_a_visitor(newest: list[Example]) -> list[Example]:
    """A named visitor counts once for a query, and in all as much as one judged request."""
    kept, queries = [], defaultdict[int, set[int]](set)
    for example in newest:
        own = queries[example.visitor]
        if not (example.visitor and example.source == "clicks"):
            kept.append(example)
        elif example.query_key not in own and len(own) < VISITS_PER_QUERY:
            kept.append(example)
            own.add(example.query_key)
    return kept


def _chosen(
    newest: list[Example], most_rankers: int, *, has_weights: bool
) -> tuple[list[Example], list[str]]:
    """Return the examples to fit, and their commonest rankers. Clicks never crowd out judgments.

    `has_weights` says that many clicks have been fitted before, so a few will do now.
    """
    # An item that visitors have raised is good however its rankers placed it, which misleads a fit.
    unbiased = sum(each.source == "clicks" and not each.is_reordered for each in newest)
    if has_weights or unbiased >= _ENOUGH_VISITS:
        newest = [each for each in newest if not each.is_reordered]
    examples = list[Example]()
    for source in SOURCES:
        own = [each for each in newest if each.source == source][: _MOST_EXAMPLES[source]]
        examples += filter(None, map(without_degraded, own))
    answers = Counter(chain.from_iterable(example.rankers for example in examples))
    rankers = sorted(name for name, _ in answers.most_common(most_rankers))
    cells = accumulate(len(example.items) * len(rankers) for example in examples)
    return examples[: max(1, sum(used <= _MOST_CELLS for used in cells))], rankers
