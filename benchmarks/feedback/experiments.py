"""Each experiment gives one collection's figures, by the name of their row."""

from collections import defaultdict
from itertools import combinations, product
from typing import get_args

import numpy as np
from msgspec.structs import replace

from benchmarks.feedback.collection import replayed
from ulara.engine.local import LocalEngine
from ulara.feedback.fitting import fit
from ulara.feedback.review import review as review_of
from ulara.fusion.batch import Batch
from ulara.replay.evaluation import TREC_DEPTH
from ulara.schemas.codec import unpacked
from ulara.schemas.feedback import Base, Remedy
from ulara.schemas.messages import DEFAULT_STREAM
from ulara.schemas.settings import Settings

NOISES = (0.0, 0.1, 0.3)
SHOWN, IMPRESSIONS = 10, 300
CLICK_CHANCES = (0.1, 0.9)
"""Of an irrelevant and a relevant item, once it is looked at."""


def judgments(collection):
    """MAP of the default, in `replay`."""
    maps = {"no feedback": collection.held_out_map(lambda half: map(collection.requests.get, half))}
    for name, noise in (("judgments", 0.0), ("judgments, 20% flipped", 0.2)):
        labels = collection.labels(noise)
        maps[name] = collection.held_out_map(lambda half, own=labels: collection.log(half, own))
    return maps


def learners(collection):
    """MAP of every base with every remedy, with the weights as they stand after the labels."""
    rankings, loaded = defaultdict(dict), {}
    for topic, message in collection.requests.items():
        loaded[topic] = Batch(Settings()).one(message.rankings)
    maps = {}
    for noise in NOISES:
        labels = collection.labels(noise)
        for labelled, tested in collection.folds:
            engine = _taught(collection.log(labelled, labels))
            planner, examples = (
                engine.planner,
                engine.partition.labels.training_set.examples(DEFAULT_STREAM),
            )
            for base, remedy in product(get_args(Base), get_args(Remedy)):
                settings = Settings(feedback_base=base, feedback_remedy=remedy)
                prior = planner.unsupervised(DEFAULT_STREAM)
                planner.fits[DEFAULT_STREAM] = fit([examples], prior, settings)
                fuser = planner.plan_for(DEFAULT_STREAM).fuser
                for topic in tested:
                    rankings[base, remedy][topic] = fuser.decoded(loaded[topic], TREC_DEPTH)[0]
        maps |= {(*learner, noise): collection.map(own) for learner, own in rankings.items()}
    return maps


def _taught(messages):
    engine = LocalEngine(Settings())
    for batch in np.array_split(np.array(list(messages), object), 4):
        times = [0.0] * len(batch)
        engine.learn(engine.partition.intake.admit(list(batch), times), times)
    engine.refit()
    return engine


def review(collection):
    """How many times as often as chance the top 5% of the review holds a flipped label."""
    true, noisy = collection.labels(), collection.labels(0.1)
    flipped = {(t, item) for t in true for item in true[t] if true[t][item] != noisy[t][item]}
    total = sum(map(len, true.values()))
    engine = _taught(collection.log(collection.requests, noisy))
    examples = engine.partition.labels.training_set.examples(DEFAULT_STREAM)
    fitted = engine.planner.fits[DEFAULT_STREAM]
    found = review_of(DEFAULT_STREAM, examples, fitted, total // 20).suspects
    hits = sum((each.request_id, each.item) in flipped for each in found)
    return hits / len(found) / (len(flipped) / total)


def clicks(collection):
    """MAP after simulated users have seen the default's own top 10, looking at place p^-η."""
    pages = replayed(collection.requests.values())[0]

    def log(topics, eta):
        random = np.random.default_rng(collection.seed)
        yield from map(collection.requests.get, topics)
        for number in range(IMPRESSIONS):
            topic = topics[number % len(topics)]
            shown = pages[topic][:SHOWN]
            clicked = [
                item
                for place, item in enumerate(shown, 1)
                if random.random() < place**-eta * CLICK_CHANCES[collection.grade(topic, item) > 0]
            ]
            request = collection.requests[topic]
            yield replace(request, request_id=f"visit {number}", shown=shown, clicks=clicked)

    return {
        f"simulated clicks, η = {eta:g}": collection.held_out_map(lambda half, e=eta: log(half, e))
        for eta in (1.0, 2.0)
    }


def two_rankers(collection):
    """For each pair, the better ranker first: both MAPs, and its share after each half's labels."""
    lists = defaultdict(dict)
    for topic, message in collection.requests.items():
        for ranking in map(unpacked, message.rankings):
            lists[ranking.ranker][topic] = ranking.items
    maps = {ranker: collection.map(own) for ranker, own in lists.items()}
    for better, worse in combinations(sorted(maps, key=maps.get, reverse=True), 2):
        pool = collection.only({better, worse})
        labels = pool.labels()
        engines = [_taught(pool.log(labelled, labels)) for labelled, _ in pool.folds]
        shares = [engine.weights()[DEFAULT_STREAM]["weights"][better] for engine in engines]
        yield better, worse, maps[better], maps[worse], shares
