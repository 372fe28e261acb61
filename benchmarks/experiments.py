"""How soon an experiment finds a gain, and how often it finds one that is not there.

python -m benchmarks.experiments [--runs 200] [--visits 3000]

Searches and clicks are simulated. Two rankers see an item's relevance through noise. A visitor
looks at place p with chance 1/p, and then clicks 90% of relevant items and 10% of others.
The verdict is read after every click message.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ulara import Aggregator
from ulara.engine.planner import Planner
from ulara.experiments.counting import VisitCounter
from ulara.experiments.verdict import verdict
from ulara.fusion.batch import Batch
from ulara.learning.statistics import Statistics
from ulara.schemas.controls import Control, Experiment
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

ITEMS, DEPTH, PAGE = 60, 20, 10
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


def visits_to_a_verdict(seed: int, visits: int, noise: dict[str, float]) -> tuple[str, int]:
    """The default method against RRF in an `Aggregator`, which learns from the same clicks."""
    rng, aggregator = np.random.default_rng(seed), Aggregator(top=PAGE, on_alert=id)
    aggregator.start_experiment(against="rrf")
    for visit, (lists, relevant) in enumerate(islice(searches(rng, noise), visits), 1):
        fused = aggregator.fuse(lists, learn=True)
        clicks = clicks_on(fused.items, relevant, rng)
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks)
        if clicks and (found := aggregator.experiment()["verdict"]) != "undecided":
            return found, visit
    return "undecided", visits


def sides(seed: int, trust: float) -> Any:
    """Our side gives this share to ranker `a`, and theirs gives 80% to `b`."""
    planner = Planner(Settings(method="rrf:k=5"), lambda _: [Statistics()])

    def with_pin(share: float) -> Any:
        experiment = Experiment("rrf:k=5", "rrf:k=5", 1.0, seed, 0.0)
        planner.controls["default"] = Control(
            pinned={"a": share, "b": 1 - share}, experiment=experiment
        )
        return planner.plan_for("default").sides

    ours, theirs = with_pin(trust), with_pin(0.2)
    return type(ours)(ours.experiment, ours.ours, theirs.ours, str)


class Case(NamedTuple):
    """A way for equal sides to look unequal."""

    traffic: Callable[[np.random.Generator], Iterator[Search]] = lambda rng: searches(
        rng, {"a": 1, "b": 1}
    )
    learners_trust: float = 0.8
    knows_request: bool = True
    splits_clicks: bool = False
    hides_first: bool = False


CASES = {
    "new queries": Case(),
    "repeated queries; clicks one by one, each sent twice": Case(repeated, splits_clicks=True),
    "the learner's weights are not the fuser's": Case(learners_trust=0.55),
    "the request is not found, and the site hides the first result": Case(
        knows_request=False, hides_first=True
    ),
}


def reaches_a_verdict(seed: int, visits: int, case: Case) -> bool:
    """Each side trusts one of two equally good rankers, so their pages differ and neither wins."""
    rng, batch, counter = np.random.default_rng(seed), Batch(Settings()), VisitCounter(1)
    fusers, learners = sides(seed, 0.8), sides(seed, case.learners_trust)
    for visit, (lists, relevant) in enumerate(islice(case.traffic(rng), visits)):
        request = batch.one(as_rankings(lists))
        page = fusers.page(request, fusers.visit(str(visit)), PAGE)[0][case.hides_first :]
        clicks = clicks_on(page, relevant, rng)
        for some in [[item] for item in clicks] * 2 if case.splits_clicks else [clicks]:
            message = Message(str(visit), shown=page, clicks=some)
            counter.count(learners, message, request if case.knows_request else None)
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
    """Print the figures of docs/experiments.md."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--visits", type=int, default=3000)
    runs, visits = vars(parser.parse_args()).values()
    for name, noise in (("four", 4), ("two", 2)):
        found = [
            visits_to_a_verdict(seed, visits, {"a": 0.5, "b": 0.5 * noise})
            for seed in range(max(runs // 10, 1))
        ]
        better = [count for outcome, count in found if outcome == "better"] or [0]
        worse = sum(outcome == "worse" for outcome, _ in found)
        print(
            f"one ranker is {name} times as noisy: of {len(found)} runs, {sum(map(bool, better))} "
            f"better (median {statistics.median(better):.0f} visits, most {max(better)}), "
            f"{worse} worse",
            flush=True,
        )
    for number, (name, case) in enumerate(CASES.items()):
        wrong = sum(reaches_a_verdict(number * runs + run, visits, case) for run in range(runs))
        print(f"equal sides, {name}: {wrong} of {runs} runs reach a verdict", flush=True)
    for interleaved in (False, True):
        fuse, feedback = microseconds(interleaved=interleaved)
        print(f"interleaved={interleaved}: fuse {fuse:.0f} µs, feedback {feedback:.0f} µs")


if __name__ == "__main__":
    main()
