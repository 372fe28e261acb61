"""Simulated rankers that see one relevance, each through its own noise."""

import numpy as np


def searches(count, rankers="ABCD", *, depth=20, pool=200, seed=0, **faults):
    """A fault is `random`, `shuffled`, `off-topic`, or the name of the ranker to nearly copy."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        relevance = rng.normal(size=pool)
        seen = {ranker: relevance + 0.7 * rng.normal(size=pool) for ranker in rankers}
        for ranker, fault in faults.items():
            if fault in seen:
                seen[ranker] = seen[fault] + 0.02 * rng.normal(size=pool)
        lists = {ranker: np.argsort(-scores)[:depth] for ranker, scores in seen.items()}
        returned = np.unique(list(lists.values()))
        for ranker, fault in faults.items():
            if fault == "random":
                lists[ranker] = rng.choice(returned, depth, replace=False)
            elif fault == "shuffled":
                lists[ranker] = rng.permutation(lists[ranker])
            elif fault == "off-topic":
                lists[ranker] = lists[ranker] + pool
        yield {ranker: list(map(str, items)) for ranker, items in lists.items()}
