"""Each ranker's rank, score and contribution for the items that were just fused."""

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.method import Combine, Method, checked
from ulara.fusion.pool import Pool
from ulara.kernels.compiled import Floats, Indexes, Matrix
from ulara.kernels.ranking import MUTED
from ulara.schemas.messages import Contribution

Explanations = list[dict[str, Contribution]]


def explain_worths(
    request: Requests, first: Indexes, combine: Combine, by_hits: Floats
) -> Explanations:
    """Explain the items `first` from the worths and weights that fusing left in the buffers."""
    buffers, lists, count = request.buffers, request.lists, len(first)
    voting = lists["weight"] != MUTED
    place = np.full(buffers.requests[request.first]["end_item"], count)
    place[first] = np.arange(count)
    cells = place[buffers.item[request.entries]], request.spread(np.arange(len(lists)))
    # The spare last row takes the items that did not make the cut.
    ranks, worths = np.zeros((count + 1, len(lists))), np.tile(lists["gap"], (count + 1, 1))
    ranks[cells], worths[cells] = request.ranks, buffers.worth[request.entries]
    ranks, worths, weights = ranks[:-1, voting], worths[:-1, voting], lists["weight"][voting]
    parts = worths * weights * by_hits[((ranks > 0) & (weights > 0)).sum(1), None]
    if combine.averaged:
        parts /= weights.sum()
    rankers = [ranker for ranker, votes in zip(request.rankers, voting, strict=True) if votes]
    return _by_ranker(rankers, ranks, parts)


def explain_pool(pool: Pool, first: Indexes, method: Method) -> Explanations:
    """Explain the items `first` for a method that scores a whole request."""
    items = pool.numbers_of(first)
    ranks = np.nan_to_num(pool.rank_table(items).T, posinf=0)
    if method.explain:
        parts = checked(
            method.explain(pool, items), ranks.shape, method.name, "explain", "item and ranker"
        )
    else:
        assert method.score
        shares = (ranks > 0) * pool.weights
        shares = np.where(shares.any(1, keepdims=True), shares, ranks > 0)
        parts = np.asarray(method.score(pool))[items, None] * shares / shares.sum(1, keepdims=True)
    return _by_ranker(pool.rankers, ranks, parts)


def add_scores(explanations: Explanations, request: Requests, first: Indexes) -> None:
    """Add the score that each ranker itself gave to each of the items `first`, as it was given."""
    buffers, by_item = request.buffers, dict(zip(first.tolist(), explanations, strict=True))
    for index, (start, end) in enumerate(request.lists[["start", "end"]].tolist()):
        if start < end and (scores := request.given_scores(index)):
            ranker, places = request.rankers[index], buffers.position[start:end].tolist()
            for item, place in zip(buffers.item[start:end].tolist(), places, strict=True):
                if item in by_item:
                    by_item[item][ranker].score = scores[place]


def _by_ranker(rankers: list[str], ranks: Matrix, parts: Matrix) -> Explanations:
    return [
        {
            ranker: Contribution(rank or None, part)
            for ranker, rank, part in zip(rankers, *row, strict=True)
        }
        for row in zip(ranks.tolist(), parts.tolist(), strict=True)
    ]
