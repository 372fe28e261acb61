"""A few of a collection's rankers, with their lists cut short, as a user would have them."""

from dataclasses import dataclass
from itertools import cycle, islice
from math import comb

import numpy as np

from benchmarks.traffic.collection import Collection

SHAPES = (
    (2, 10, True),
    (2, 50, True),
    (3, 20, True),
    (3, 100, True),
    (5, 20, True),
    (3, 10, False),
    (5, 10, False),
    (8, 10, False),
)
"""Each is a number of rankers, a depth, and whether scores are sent."""
_POOLS_OF_A_SHAPE = 8
_MOST_IN_TRAFFIC = 5
_TRAFFIC_SHAPES = (*(shape for shape in SHAPES if shape[0] <= _MOST_IN_TRAFFIC), (2, 20, False))


@dataclass(frozen=True)
class Pool:
    """`members` are positions in the collection's rankers."""

    collection: Collection
    members: tuple[int, ...]
    depth: int
    scored: bool

    @property
    def rankers(self):
        return [self.collection.rankers[member] for member in self.members]

    @property
    def shape(self):
        return f"{len(self.members)} × {self.depth}{'' if self.scored else ', no scores'}"

    def __str__(self):
        return f"{self.collection.name} {self.shape} [{' '.join(self.rankers)}]"


def small_pools(collection, rng):
    """Up to eight different pools of each shape. Any ranker may be drawn, however poor."""
    count = len(collection.rankers)
    for size, depth, scored in SHAPES:
        drawn = set()
        while len(drawn) < min(_POOLS_OF_A_SHAPE, comb(count, size)):
            drawn.add(tuple(sorted(rng.permutation(count)[:size].tolist())))
        yield from (Pool(collection, members, depth, scored) for members in sorted(drawn))


def healthy_pools(collections, count, rng, fewest=2):
    """Pools of up to five rankers, from each collection in turn.

    A run with under a third of the median nDCG@10 is left out: an alert on it would not be false.
    """
    shapes = [shape for shape in _TRAFFIC_SHAPES if shape[0] >= fewest]
    for collection in islice(cycle(collections), count):
        sound = np.flatnonzero(collection.quality >= np.median(collection.quality) / 3)
        size, depth, scored = shapes[rng.integers(len(shapes))]
        members = tuple(sorted(rng.permutation(sound)[:size].tolist()))
        yield Pool(collection, members, depth, scored)
