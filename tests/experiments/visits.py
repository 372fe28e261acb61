"""Simulated searches and visitors."""

import random

ITEMS = 30


def search(number, **noise):
    """Each ranker's noisy view of a true order, and the five relevant items."""
    rng = random.Random(number)
    truth = [f"d{item}" for item in rng.sample(range(1000), ITEMS)]
    lists = {
        ranker: [truth[at] for at in sorted(range(ITEMS), key=lambda at: rng.gauss(at, spread))][
            :20
        ]
        for ranker, spread in noise.items()
    }
    return lists, set(truth[:5])


def clicks_on(page, relevant, rng):
    """Place p is looked at with chance 1/p."""
    return [
        item
        for place, item in enumerate(page, 1)
        if rng.random() < (0.9 if item in relevant else 0.1) / place
    ]
