"""The demo's synthetic search: one ranker is always poor, and another breaks and mends in turn."""

from collections.abc import Iterator
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from ulara.engine.output import fuse_one
from ulara.replay.evaluation import Evaluator
from ulara.replay.faults import break_rankers
from ulara.replay.replayer import Replayer
from ulara.replay.synthetic import Judged, hybrid_search
from ulara.replay.timeline import as_entries
from ulara.schemas.settings import DEFAULT_METHOD, Settings, checked

BREAKING_RANKER = "dense"
CYCLE = 800
BROKEN = range(200, 400)
"""The requests of each cycle, counted from 0, in which that ranker answers at random."""
METHODS = (DEFAULT_METHOD, "rrf")
MEASURE = "ndcg@10"
_WINDOW_ENDS = (10, 50, 200, 225, 275, 400, 450, 600, CYCLE)


def demo_stream(seed: int = 0) -> Iterator[Judged]:
    """Endless requests, each with the judgments that only the demo's scoring may see."""
    for number, (message, judgments) in enumerate(hybrid_search(seed)):
        if number % CYCLE in BROKEN:
            broken = break_rankers([message], "random", BREAKING_RANKER, seed=seed + number)
            yield Judged(next(broken), judgments)
        else:
            yield Judged(message, judgments)


class Window(NamedTuple):
    """Some requests, the weights for the last of them, and each method's mean nDCG@10."""

    requests: range
    weights: dict[str, float]
    quality: dict[str, float]


def demo_windows(seed: int = 0) -> Iterator[Window]:
    """One cycle, with each request fused before it is learned from."""
    judged = list(islice(demo_stream(seed), CYCLE))
    qrels = {message.request_id: judgments for message, judgments in judged}
    replayer = Replayer(checked(Settings, top=10))
    planner, start = replayer.engine.planner, 0
    rankings: dict[str, dict[str, list[str]]] = {method: {} for method in METHODS}
    entries = as_entries((message for message, _ in judged), "the demo")
    for end, request in enumerate(replayer.requests(entries, singly=True), 1):
        for method in METHODS:
            plan = planner.plan_for(request.stream, method)
            fused = fuse_one(request.requests, request.messages[0], plan)
            rankings[method][fused.request_id] = fused.items
        if end in _WINDOW_ENDS:
            evaluate = Evaluator({topic: qrels[topic] for topic in list(qrels)[start:end]}).evaluate
            quality = {name: fmean(evaluate(rankings[name])[MEASURE].values()) for name in METHODS}
            yield Window(range(start, end), planner.shares(request.stream), quality)
            start = end
