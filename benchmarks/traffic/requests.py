"""Requests as arrays: drawn from a pool, disturbed as healthy rankers are, and made messages."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.traffic.collection import CATALOGUE, PAGE
from benchmarks.traffic.pools import Pool
from ulara.schemas.messages import Message, Ranking

REPEATING, UNNAMED, ALL_NEW = "queries repeat", "no query is sent", "no query repeats"
QUERY_KINDS = (REPEATING, UNNAMED, ALL_NEW)
_VANISHING, _SWAPPING = 0.03, 0.1
_DRIFT_PERIOD, _RANK_DRIFT, _SCORE_DRIFT = 200_000, 0.5, 0.3


@dataclass(frozen=True)
class Requests:
    """`items` and `scores` are indexed by request, member of the pool and place.

    A query that is new borrows a topic's lists, under ids that no other query has. Its ids are
    `edition * CATALOGUE + item`, and a topic's own edition is 1. The lists are twice the pool's
    depth, so that a ranker that loses items can return the next ones.
    """

    pool: Pool
    topics: np.ndarray
    editions: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    sends_query: bool = True

    @classmethod
    def of(cls, pool, topics=None, editions=None):
        """The pool's own lists for these topics, or else for each judged topic once."""
        collection = pool.collection
        topics = collection.topics if topics is None else topics
        editions = np.ones(len(topics), int) if editions is None else editions
        cells = np.array(pool.members), topics[:, None], slice(2 * pool.depth)
        items = collection.items[cells]
        items = np.where(items > 0, items + editions[:, None, None] * CATALOGUE, 0)
        return cls(pool, topics, editions, items, collection.scores[cells])

    def __len__(self):
        return len(self.topics)

    def __getitem__(self, chosen):
        fields = ("topics", "editions", "items", "scores")
        return replace(self, **{name: getattr(self, name)[chosen] for name in fields})

    def keeping(self, kept):
        """Only the entries that are marked, with the rest of each list moved up."""
        order = np.argsort(~kept, kind="stable")
        items, scores = np.where(kept, self.items, 0), self.scores
        items, scores = (np.take_along_axis(each, order, 2) for each in (items, scores))
        return replace(self, items=items, scores=scores)

    def wobbled(self, rng):
        """In each list 3% of the items vanish, and one item in ten swaps with its neighbour."""
        places = np.arange(self.items.shape[2])
        shifts = 1.5 * (rng.random(self.items.shape, np.float32) < _SWAPPING)
        vanishes = (rng.random(shifts.shape, np.float32) < _VANISHING) & (places < self.pool.depth)
        swapped = self._ordered_by(places + shifts)
        return swapped.keeping((swapped.items > 0) & ~vanishes)

    def drifted(self, first):
        """Each ranker slowly changes its mind on each item, and the scale of its scores.

        `first` is the number of the first of these requests in their stream.
        """
        turns = (first + np.arange(len(self)))[:, None, None] / _DRIFT_PERIOD
        members = np.arange(1, len(self.pool.members) + 1)[:, None]
        phases = self.items % CATALOGUE * np.sqrt(members + 0.5) % 1
        ranks = np.arange(1, self.items.shape[2] + 1)
        moved = self._ordered_by(np.log(ranks) + _RANK_DRIFT * np.sin(2 * np.pi * (turns + phases)))
        scales = np.exp(_SCORE_DRIFT * np.sin(2 * np.pi * turns + members))
        return replace(moved, scores=self.scores * scales)

    def _ordered_by(self, keys):
        order = np.argsort(np.where(self.items > 0, keys, np.inf), kind="stable")
        return replace(self, items=np.take_along_axis(self.items, order, 2))

    def messages(self, without=()):
        """The requests, less the lists of some members. A driver gives them their ids."""
        pool, columns = self.pool, []
        for member, ranker in enumerate(pool.rankers):
            if member not in without:
                items = self.items[:, member, : pool.depth]
                scores = self.scores[:, member].tolist() if pool.scored else [None] * len(self)
                lists = zip(items.tolist(), scores, (items > 0).sum(1).tolist(), strict=True)
                columns.append([Ranking(ranker, i[:n], s and s[:n]) for i, s, n in lists])
        queries = map("topic {} edition {}".format, self.topics.tolist(), self.editions.tolist())
        return [
            Message("", rankings, query=query if self.sends_query else None)
            for query, *rankings in zip(queries, *columns, strict=True)
        ]

    def ndcg(self, pages):
        """The mean nDCG@10 of the fused pages. Another query's items are not relevant."""
        ids = np.array([[*map(int, page), *[0] * PAGE][:PAGE] for page in pages])
        items = np.where(ids // CATALOGUE == self.editions[:, None], ids % CATALOGUE, 0)
        return self.pool.collection.ndcg(self.topics, items).mean().item()


class Traffic:
    """A pool's topics, drawn by a Zipf law."""

    def __init__(self, pool, rng, queries=REPEATING):
        self._pool, self._rng, self._queries = pool, rng, queries
        self._topics = rng.permutation(pool.collection.topics)
        self._editions = 1

    def draw(self, requests, new_share=0.0):
        """The next requests, with unchanged lists. `new_share` of them have a new query."""
        popularity = 1 / np.arange(1, len(self._topics) + 1)
        topics = self._rng.choice(self._topics, requests, p=popularity / popularity.sum())
        is_new = self._rng.random(requests) < (1 if self._queries == ALL_NEW else new_share)
        topics = np.where(is_new, self._rng.choice(self._topics, requests), topics)
        editions = np.where(is_new, self._editions + is_new.cumsum(), 1)
        self._editions += int(is_new.sum())
        drawn = Requests.of(self._pool, topics, editions)
        return replace(drawn, sends_query=self._queries != UNNAMED)

    def healthy(self, requests):
        """The next requests, with lists that wobble."""
        return self.draw(requests).wobbled(self._rng)
