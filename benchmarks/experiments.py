"""How soon an experiment finds a gain, and how often it finds one that is not there.

python -m benchmarks.experiments [--runs 200] [--visits 3000]

Searches and clicks are simulated. Two rankers see an item's relevance through noise. A visitor
looks at place p with chance 1/p, and then clicks 90% of relevant items and 10% of others.
The verdict is read after every click message. An aggregator draws its own coins, so the figures
for a gain differ a little from run to run.
"""

import argparse
import dataclasses
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ulara import Aggregator
from ulara.experiments.counting import VisitCounter
from ulara.experiments.interleaving import DraftedPairs, Sides
from ulara.experiments.verdict import verdict
from ulara.fusion import methods
from ulara.fusion.batch import Batch
from ulara.fusion.fuser import Fuser
from ulara.fusion.weights import Weights
from ulara.schemas.controls import Experiment
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

ITEMS, DEPTH, PAGE = 60, 20, 10
GAINS = {
    "one of two rankers is four times as noisy": {"a": 0.5, "b": 2.0},
    "one of two is twice as noisy": {"a": 0.5, "b": 1.0},
}
LOOKS = 1 / np.arange(1, PAGE + 1)


class Search(NamedTuple):
    """One query's lists, and the items that are relevant to it."""

    lists: dict[str, list[str]]
    relevant: set[str]


def searches(rng: np.random.Generator, noise: dict[str, float]) -> Iterator[Search]:
    """New queries for ever."""
    while True:
        truth = rng.normal(size=ITEMS)
        views = {name: truth + each * rng.normal(size=ITEMS) for name, each in noise.items()}
        lists = {name: list(map(str, np.argsort(-view)[:DEPTH])) for name, view in views.items()}
        yield Search(lists, set(map(str, np.flatnonzero(truth > 1))))


def repeated(rng: np.random.Generator) -> Iterator[Search]:
    """Fifty queries under a Zipf law. Each has a twin with the lists swapped, so neither leads."""
    topics = list(islice(searches(rng, {"a": 1, "b": 1}), 50))
    chances = 1 / np.arange(1, 51)
    while True:
        for topic in rng.choice(50, 1000, p=chances / chances.sum()):
            lists, relevant = topics[topic]
            yield Search(
                dict(zip(rng.permutation(["a", "b"]).tolist(), lists.values(), strict=True)),
                relevant,
            )


def clicks_on(page: list[str], relevant: set[str], rng: np.random.Generator) -> list[str]:
    """What one visitor clicks."""
    chances = LOOKS[: len(page)] * [0.9 if item in relevant else 0.1 for item in page]
    return [page[place] for place in np.flatnonzero(rng.random(len(page)) < chances)]


def visits_to_verdicts(seed: int, visits: int, noise: dict[str, float]) -> list[tuple[str, int]]:
    """The default method against RRF in an `Aggregator`, which learns from the same clicks.

    The first verdict is the aggregator's own. The second is that of a process which sees only the
    feedback, as a learner on Kafka does.
    """
    rng, aggregator = np.random.default_rng(seed), Aggregator(top=PAGE, on_alert=id)
    aggregator.start_experiment(against="rrf")
    own, counter = aggregator.plans()["default"].sides, VisitCounter(1)
    assert own is not None
    apart, found = dataclasses.replace(own, drafted=None), [("undecided", visits)] * 2
    for visit, (lists, relevant) in enumerate(islice(searches(rng, noise), visits), 1):
        fused = aggregator.fuse(lists, learn=True)
        if not (clicks := clicks_on(fused.items, relevant, rng)):
            continue
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks)
        counter.count(apart, Message(fused.request_id, shown=fused.items, clicks=clicks))
        tally = counter.tallies["default"]
        now = aggregator.experiment()["verdict"], verdict(tally.wins, tally.losses)
        found = [
            (new, visit) if old[0] == "undecided" else old
            for old, new in zip(found, now, strict=True)
        ]
        if all(outcome != "undecided" for outcome, _ in found):
            break
    return found


def sides(seed: int, trust: float) -> Sides:
    """Our side gives this share to ranker `a`, and theirs gives 80% to `b`."""
    ours, theirs = (
        Fuser(methods.build("rrf:k=5"), Weights({"a": share, "b": 1 - share}), 2)
        for share in (trust, 0.2)
    )
    return Sides(Experiment("ours", "theirs", 1.0, seed, 0.0), ours, theirs, str, DraftedPairs())


class Case(NamedTuple):
    """A way for equal sides to look unequal."""

    repeats: bool = False
    """Queries repeat, and each click comes in a message of its own, twice."""
    is_apart: bool = False
    """The learner did not make the page, and has other weights."""
    hides_first: bool = False


CASES = {
    "new queries": Case(),
    "repeated queries and click messages": Case(repeats=True),
    "another process judges, with other weights": Case(is_apart=True),
    "the same, and the site hides the first result": Case(is_apart=True, hides_first=True),
}


def reaches_a_verdict(seed: int, visits: int, case: Case) -> bool:
    """Each side trusts one of two equally good rankers, so their pages differ and neither wins."""
    rng, batch, counter = np.random.default_rng(seed), Batch(Settings()), VisitCounter(1)
    fusers = sides(seed, 0.8)
    learners = sides(seed, 0.55) if case.is_apart else fusers
    traffic = repeated(rng) if case.repeats else searches(rng, {"a": 1, "b": 1})
    for number, (lists, relevant) in enumerate(islice(traffic, visits)):
        request, visit = batch.one(as_rankings(lists)), fusers.visit(str(number)) or 0
        page = fusers.page(request, visit, PAGE)[0][case.hides_first :]
        clicks = clicks_on(page, relevant, rng)
        for some in [[item] for item in clicks] * 2 if case.repeats else [clicks]:
            counter.count(learners, Message(str(number), shown=page, clicks=some))
            if any(verdict(t.wins, t.losses) != "undecided" for t in counter.tallies.values()):
                return True
    return False


def microseconds(*, interleaved: bool) -> tuple[float, float]:
    """The CPU time of one `fuse`, and of one `feedback` with a click."""
    aggregator = Aggregator(top=PAGE, method="rrf:k=5", feedback_base="unsupervised", on_alert=id)
    if interleaved:
        aggregator.start_experiment(against="rrf")
    some = list(islice(searches(np.random.default_rng(0), {"a": 1, "b": 1, "c": 1}), 2000))
    pages = [aggregator.fuse(each.lists, learn=True) for each in some]
    started = time.process_time()
    for each in some:
        aggregator.fuse(each.lists, request_id="r")
    fused = time.process_time()
    for page in pages:
        aggregator.feedback(page.request_id, shown=page.items, clicks=page.items[2:3])
    return (fused - started) / len(some) * 1e6, (time.process_time() - fused) / len(some) * 1e6


def main() -> None:
    """Print the figures on experiments in docs/explanation/labels.md."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--visits", type=int, default=3000)
    runs, visits = vars(parser.parse_args()).values()
    for name, noise in GAINS.items():
        both = [visits_to_verdicts(seed, visits, noise) for seed in range(max(runs // 20, 1))]
        for place, found in zip(("in process", "on Kafka"), zip(*both, strict=True), strict=True):
            outcomes = Counter(outcome for outcome, _ in found)
            median = statistics.median(count for _, count in found)
            print(f"{name}, {place}: {dict(outcomes)}, median {median:.0f} visits", flush=True)
    for number, (name, case) in enumerate(CASES.items()):
        wrong = sum(reaches_a_verdict(number * runs + run, visits, case) for run in range(runs))
        print(f"equal sides, {name}: {wrong} of {runs} runs reach a verdict", flush=True)
    for interleaved in (False, True):
        fuse, feedback = microseconds(interleaved=interleaved)
        print(f"interleaved={interleaved}: fuse {fuse:.0f} µs, feedback {feedback:.0f} µs")


if __name__ == "__main__":
    main()
