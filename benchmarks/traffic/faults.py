"""The ways in which a ranker breaks in an incident."""

from dataclasses import replace

import numpy as np

from benchmarks.traffic.collection import CATALOGUE

HALF_MISSING = "half-missing"
FAULTS = ("unrelated", "stuck", "lagging", "reversed", HALF_MISSING)


def broken(requests, fault, members, rng):
    """The requests with a fault in these members of the pool, who share its cause."""
    faulty = _all_broken(requests, fault, rng)
    items, scores = requests.items.copy(), requests.scores.copy()
    items[:, members], scores[:, members] = faulty.items[:, members], faulty.scores[:, members]
    return replace(requests, items=items, scores=scores)


def _all_broken(requests, fault, rng):
    count = len(requests)
    match fault:
        case "unrelated":
            topics, firsts = np.unique(requests.topics, return_index=True)
            others = topics.searchsorted(requests.topics) + rng.integers(1, len(topics), count)
            return requests[firsts[others % len(topics)]]
        case "stuck":
            return requests[np.full(count, rng.integers(count))]
        case "lagging":
            return requests[np.arange(count) - 1]
        case "reversed":
            # The scores stay where they were, so that they do not give the fault away.
            places = np.arange(requests.items.shape[2])
            lengths = (requests.items[:, :, : requests.pool.depth] > 0).sum(2, keepdims=True)
            order = np.where(places < lengths, lengths - 1 - places, places)
            return replace(requests, items=np.take_along_axis(requests.items, order, 2))
        case _:
            numbers = requests.items % CATALOGUE
            is_kept = rng.random(numbers.max() + 1) < 0.5
            return requests.keeping((numbers > 0) & is_kept[numbers])
