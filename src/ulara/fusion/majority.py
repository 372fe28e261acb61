"""Weighted majority votes between pairs of items, on which `condorcet` and `markov` stand.

A ranker prefers an item to any that it ranked lower or left out, and abstains between two that it
left out. Pairs grow as the square of the items, so only the best items by weighted RRF are
candidates for the vote. The rest follow them, in RRF's order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ulara.fusion.method import Method
from ulara.fusion.pool import Numbers, Pool
from ulara.kernels.compiled import Floats, Matrix

CANDIDATES = 256
_MOST_CANDIDATES = 2048
_RRF_K = 60.0
_ROUNDING = 1e-12
"""Sums of shares that differ by less than this are equal, whatever order they were added in."""


class Scoring(NamedTuple):
    """What a method makes of the votes. A candidate's score is `base` plus its row of `points`."""

    scores: Floats
    points: Matrix
    """What the row's candidate gains from beating the column's, or loses from being beaten."""
    base: Floats | float
    below: tuple[float, float]
    """A range of scores under every candidate's, for the other items."""


class _Election:
    def __init__(self, pool: Pool, count: Callable[[Matrix], Scoring], most: int) -> None:
        self._pool, self._shares = pool, pool.weights / pool.weights.sum()
        terms = self._shares[pool.voters] * _RRF_K / (_RRF_K + pool.ranks)
        self._rrf = np.bincount(pool.items, terms, pool.size)
        # Items that tie at the cut are all left out, so none is favoured by its number.
        cut = np.partition(self._rrf, -most - 1)[-most - 1] if pool.size > most else -1.0
        self._candidates = np.flatnonzero(self._rrf > cut * (1 + _ROUNDING))
        self._ranks = pool.rank_table(self._candidates)
        self._support = np.zeros((len(self._candidates),) * 2)
        """The share of the weight that prefers the row's candidate to the column's."""
        for share, ranks in zip(self._shares, self._ranks, strict=True):
            returned = np.flatnonzero(ranks < np.inf)
            self._support[returned] += share * (ranks[returned, None] < ranks)
        self._tally = count((self._support > self._support.T + _ROUNDING).astype(float))

    def scores(self) -> Floats:
        low, high = self._tally.below
        scores: Floats = low + (high - low) * self._rrf
        scores[self._candidates] = self._tally.scores
        return scores

    def contributions(self, items: Numbers) -> Matrix:
        """Credit each duel's points to the rankers on the winning side, by their weights."""
        shares, (low, high) = self._shares[:, None], self._tally.below
        rrf = _RRF_K / (_RRF_K + self._pool.rank_table(items))
        parts: Matrix = shares * (low + (high - low) * rrf)
        _, asked, rows = np.intersect1d(items, self._candidates, return_indices=True)
        points = self._tally.points[rows]
        winners = np.where(points > 0, self._support[rows], self._support.T[rows])
        per_share = np.divide(points, winners, out=np.zeros_like(points), where=points != 0)
        gains, losses = per_share.clip(0), per_share.clip(None, 0)
        base = np.broadcast_to(self._tally.base, len(self._candidates))[rows]
        for voter, ranks in enumerate(self._ranks):
            own = ranks[rows, None]
            duels = (gains * (own < ranks) + losses * (own > ranks)).sum(1)
            parts[voter, asked] = shares[voter] * (base + duels)
        return parts.T


def by_majority(count: Callable[[Matrix], Scoring], candidates: int) -> Method:
    """Make a method from `count`, which gets a table with 1 where the row beats the column."""
    if not isinstance(candidates, int) or not 2 <= candidates <= _MOST_CANDIDATES:
        raise ValueError(f"candidates must be a whole number from 2 to {_MOST_CANDIDATES}")
    return Method(
        score=lambda pool: _Election(pool, count, candidates).scores(),
        explain=lambda pool, items: _Election(pool, count, candidates).contributions(items),
    )
