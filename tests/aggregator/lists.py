"""Two rankers that nearly agree, and one that goes its own way."""

import random

LISTS = {"a": list("pqrstu"), "b": list("qpsrut"), "odd": list("zyxwvp")}


def scored(seed, broken=()):
    """Four rankers' noisy views of one order, with scores. A broken one is random."""
    rng, lists = random.Random(seed), {}
    for ranker in "abcd":
        noise = 1000 if ranker in broken else 8
        scores = {f"{seed}-{item}": rng.gauss(-item, noise) for item in range(150)}
        lists[ranker] = sorted(scores.items(), key=lambda pair: -pair[1])[:20]
    return lists


def teach(aggregator, count=20, **options):
    for _ in range(count):
        aggregator.learn(LISTS, **options)
    return aggregator
