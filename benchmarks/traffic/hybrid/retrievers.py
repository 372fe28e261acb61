"""BM25 and two vector retrievers over one index, which answer many queries at once.

Queries and items are numbered by their rows. A retriever is a matrix of scores by query and item,
so a filter is a mask, and a query that got another's vector is another row.
"""

import gzip
from functools import cache, cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse

from benchmarks.traffic.collection import DISCOUNTS, PAGE

BM25, DENSE, TITLE = "bm25", "dense", "title"
DEPTH = 20
NOT_FOUND = -np.inf
"""An item with this score is not returned."""


class Query(msgspec.Struct):
    text: str
    kind: str
    part: str | None
    source: str | None
    """The query is a sentence of this item, which no retriever returns for it."""
    grades: dict[str, int] | None


class Item(msgspec.Struct):
    id: str
    part: str
    text: str


class _Texts(msgspec.Struct):
    items: list[Item]
    queries: list[Query]


class Lists(NamedTuple):
    """One retriever's answers, by request and place. Places past a list's length mean nothing."""

    items: np.ndarray
    scores: np.ndarray
    lengths: np.ndarray

    def rows(self):
        """Each request's item numbers, best first."""
        pairs = zip(self.items.tolist(), self.lengths.tolist(), strict=True)
        return [items[:length] for items, length in pairs]


def top(scores, depth=DEPTH):
    """The best items in each row of scores."""
    items = np.sort(np.argpartition(scores, -depth)[:, -depth:])
    items = np.take_along_axis(
        items, np.argsort(-np.take_along_axis(scores, items, 1), kind="stable"), 1
    )
    best = np.take_along_axis(scores, items, 1)
    return Lists(items.astype(np.int16), best, (best > NOT_FOUND).sum(1))


class Corpus:
    """The folder `hybrid-traffic`. Part `a` of it is Cranfield, and part `b` is CISI."""

    def __init__(self, folder):
        self.folder, self._scores = folder, {}
        texts = msgspec.json.decode(
            gzip.decompress((folder / "texts.json.gz").read_bytes()), type=_Texts
        )
        self.items, self.queries = texts.items, texts.queries
        self.ids = [item.id for item in self.items]
        self.parts = np.array([item.part for item in self.items])
        self.hits = [{"id": item.id, "text": item.text} for item in self.items]

    def queries_of(self, kind, part=None):
        """The numbers of the queries of one kind. Those made from templates have no part."""
        return np.flatnonzero([(each.kind, each.part) == (kind, part) for each in self.queries])

    def scores(self, ranker, model="queries", dimensions=None):
        """A retriever's scores by query and item. The matrix is shared, so do not change it.

        Args:
            ranker: `BM25`, `DENSE` or `TITLE`.
            model: The queries' vectors, `queries` or `queries_by_wrong_model`.
            dimensions: Use only so many of the vectors' dimensions, as a weaker model.
        """
        if (key := (ranker, model, dimensions)) not in self._scores:
            scores = self._bm25() if ranker == BM25 else self._cosines(*key)
            scores[self._sources] = NOT_FOUND
            self._scores[key] = scores
        return self._scores[key]

    def terms(self, name):
        """The BM25 weights of the `queries` or the `items`, by row and term."""
        return sparse.load_npz(self.folder / f"bm25-{name}.npz")

    def vectors(self, name, dimensions=None):
        """One array of `vectors.npz`, with each row scaled to length 1."""
        with np.load(self.folder / "vectors.npz") as vectors:
            return _unit(vectors[name][:, :dimensions])

    def _bm25(self):
        scores = (self.terms("queries") @ self.terms("items").T).toarray()
        scores[scores <= 0] = NOT_FOUND
        return scores

    def _cosines(self, ranker, model, dimensions):
        items = self.vectors("titles" if ranker == TITLE else "items", dimensions)
        return self.vectors(model, dimensions) @ items.T

    @cached_property
    def _sources(self):
        numbers = {item: number for number, item in enumerate(self.ids)}
        pairs = [(at, numbers[each.source]) for at, each in enumerate(self.queries) if each.source]
        return tuple(np.transpose(pairs))

    def ndcg(self, query, page):
        """The nDCG@10 of a page of ids for a judged query, as trec_eval has it."""
        grades = self.queries[query].grades
        ideal = sorted(grades.values(), reverse=True)
        return _gain([grades.get(item, 0) for item in page]) / _gain(ideal)


def _gain(grades):
    return sum(map(float.__mul__, DISCOUNTS.tolist(), grades[:PAGE]))


def _unit(vectors):
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@cache
def corpus_in(data_folder):
    """The corpus of a data folder, which is read once."""
    return Corpus(data_folder / "hybrid-traffic")
