"""One request as a whole, for methods that compare its items with each other."""

import numpy as np
from numpy.typing import NDArray

from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Floats, Matrix
from ulara.kernels.ranking import MUTED

Numbers = NDArray[np.intp]


class Pool:
    """A request's distinct items, numbered from 0, and the rankers that answered it.

    Attributes:
        size: How many items there are.
        rankers: The names of the rankers that answered and are not muted.
        weights: Each of these rankers' weight. At least one is above 0.
        items, voters, ranks, scores: For each place in each list, the item's number, the ranker's
            position in `rankers`, the rank from 1, and the score as in `Requests.scores`.
    """

    def __init__(self, request: Requests, weights: Floats) -> None:
        """`weights` has a value for each of the request's lists, those that failed included."""
        voting = ~request.lists["failed"] & (weights != MUTED)
        self.rankers = [name for name, votes in zip(request.rankers, voting, strict=True) if votes]
        self.weights: Floats = weights[voting] if weights[voting].any() else np.ones(voting.sum())
        self.ranks, self.scores = request.ranks, request.scores
        self.voters: Numbers = request.spread(voting.cumsum() - 1)
        # Items are numbered as they first appear, so a muted list leaves no trace in the numbers.
        in_batch, firsts, sorted_numbers = np.unique(
            request.buffers.item[request.entries], return_index=True, return_inverse=True
        )
        self._in_batch, self._numbers = in_batch, firsts.argsort().argsort()
        self.items: Numbers = self._numbers[sorted_numbers]
        self.size = len(in_batch)

    def numbers_of(self, in_batch: NDArray[np.int32]) -> Numbers:
        """Return the pool's numbers for items that are given by their numbers in the batch."""
        return self._numbers[np.searchsorted(self._in_batch, in_batch)]

    def rank_table(self, items: Numbers) -> Matrix:
        """Return a row of these distinct items' ranks for each ranker; infinite if left out."""
        # The spare last column takes the items that were not asked for.
        column = np.full(self.size, len(items))
        column[items] = np.arange(len(items))
        table = np.full((len(self.rankers), len(items) + 1), np.inf)
        table[self.voters, column[self.items]] = self.ranks
        return table[:, :-1]
