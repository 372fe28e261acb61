"""Five more faults and five more harmless changes, invented once the monitor's constants were set.

They show what the monitor does with changes that it was not made for. Each alters a healthy `Life`,
as those in `changes.py` do.
"""

import numpy as np
from scipy import sparse

from benchmarks.traffic.hybrid.retrievers import BM25, DENSE, DEPTH, NOT_FOUND, TITLE, top


def _break(life, ranker, scores):
    """Give a ranker these scores in the later requests, and count its lists there as bad."""
    life.scores[ranker][life.is_later] = scores[life.is_later]
    life.bad[ranker] = life.is_later


def _bm25_for(life, terms):
    """BM25's scores if each request searched for its row of these weighted terms."""
    scores = (terms @ life.corpus.terms("items").T).toarray()
    # The dense ranker finds every item but the one that the query was cut from.
    is_source = life.scores[DENSE] == NOT_FOUND
    return np.where((scores <= 0) | is_source, NOT_FOUND, scores)


def _only_the_best(scores, depth):
    return np.where(scores >= top(scores, depth).scores[:, -1:], scores, NOT_FOUND)


def _analyzer_mismatch(life):
    """Queries and the index are analysed differently, so six terms in ten no longer match."""
    terms = life.corpus.terms("queries")[life.queries]
    still_match = life.rng.random(terms.shape[1]) >= 0.6
    _break(life, BM25, _bm25_for(life, terms @ sparse.diags(still_match.astype(np.float32))))


def _sorted_by_date(life):
    """BM25's best 200 matches come newest first, each with its recency as the score."""
    recency = life.rng.random(len(life.corpus.items))
    is_match = _only_the_best(life.scores[BM25], 200) > NOT_FOUND
    _break(life, BM25, np.where(is_match, recency, NOT_FOUND))


def _stale_id_table(life):
    """The vector index was rebuilt, but its rows still get their ids from the old table."""
    _break(life, DENSE, life.scores[DENSE][:, life.rng.permutation(len(life.corpus.items))])


def _distance_as_score(life):
    """The store now returns distances, so the client puts the worst of the right items first."""
    best = _only_the_best(life.scores[DENSE], DEPTH)
    _break(life, DENSE, np.where(best > NOT_FOUND, 1 - best, NOT_FOUND))


def _unnormalised_batch(life):
    """One item in twenty was stored at thrice the length, in an index of inner products."""
    lengths = np.where(life.some_items(0.05), 3, 1)
    _break(life, DENSE, life.scores[DENSE] * lengths)


def _rescaled_scores(life):
    """An upgrade drops BM25's constant factor of 2.2, and maps cosines onto 0 to 1."""
    life.scores[BM25][life.is_later] /= 2.2
    for ranker in (DENSE, TITLE):
        life.scores[ranker][life.is_later] = (1 + life.scores[ranker][life.is_later]) / 2


def _fewer_neighbours(life):
    """To save time, the dense ranker is asked for five items."""
    life.scores[DENSE][life.is_later] = _only_the_best(life.scores[DENSE][life.is_later], 5)


def _trending_subject(life):
    """Most unjudged requests ask about one subject: they are the 40 queries nearest to one."""
    queries, vectors = life.corpus.queries_of("unjudged", "a"), life.corpus.vectors("queries")
    nearest = queries[np.argsort(-vectors[queries] @ vectors[life.rng.choice(queries)])[:40]]
    is_trending = life.is_later & ~life.is_judged & (life.rng.random(len(life.queries)) < 0.8)
    life.queries[is_trending] = life.rng.choice(nearest, is_trending.sum())


def _query_expansion(life):
    """BM25 adds the ten heaviest terms of its first five items, at half of the query's weight."""
    terms = life.corpus.terms("queries")[life.queries]
    is_read = sparse.csr_matrix(_only_the_best(life.scores[BM25], 5) > NOT_FOUND, dtype=np.float32)
    added = np.maximum(_only_the_best((is_read @ life.corpus.terms("items")).toarray(), 10), 0)
    added /= np.maximum(added.sum(1, keepdims=True), np.finfo(added.dtype).tiny)
    expanded = (terms + sparse.csr_matrix(added).multiply(terms.sum(1))) / 2
    life.scores[BM25][life.is_later] = _bm25_for(life, expanded)[life.is_later]


def _diversified(life):
    """The dense ranker picks from its best 60 by maximal marginal relevance, with λ = 0.7."""
    scores, vectors = life.scores[DENSE], life.corpus.vectors("items")
    best = top(scores, 60)
    for at in np.flatnonzero(life.is_later):
        items, relevance = best.items[at], best.scores[at]
        redundancy, scores[at] = np.zeros(len(items)), NOT_FOUND
        for _ in range(DEPTH):
            worth = 0.7 * relevance - 0.3 * redundancy
            pick = worth.argmax()
            scores[at, items[pick]], relevance[pick] = worth[pick], NOT_FOUND
            redundancy = np.maximum(redundancy, vectors[items] @ vectors[items[pick]])


FAULTS = {
    "analyzer mismatch": _analyzer_mismatch,
    "sorted by date": _sorted_by_date,
    "stale id table": _stale_id_table,
    "distance as score": _distance_as_score,
    "unnormalised batch": _unnormalised_batch,
}
HARMLESS = {
    "rescaled scores": _rescaled_scores,
    "fewer neighbours": _fewer_neighbours,
    "trending subject": _trending_subject,
    "query expansion": _query_expansion,
    "diversified": _diversified,
}
