"""Every change, in each pool of rankers and each way of sending lists, as requests to fuse.

for case in cases("faults", Source(Path("DATA_FOLDER"))):
    pages = [my_fusion(request.lists) for request in case.requests()]
    print(case, case.quality(pages).gain)
"""

import hashlib
import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks.traffic.collection import CACHE, PAGE
from benchmarks.traffic.hybrid import changes, further_changes, retrievers
from benchmarks.traffic.hybrid.changes import HEALTHY_REQUESTS, Life
from benchmarks.traffic.hybrid.retrievers import BM25, DENSE, TITLE, corpus_in, top
from ulara import Aggregator

IDS, SCORES, TEXTS, REPEATS = WAYS = ("ids", "scores", "texts", "repeats")
"""Lists are sent in these ways. Queries repeat only in the last, which sends ids."""
POOLS = ((BM25, DENSE), (BM25, DENSE, TITLE))


class Request(NamedTuple):
    """The arguments of `fuse`, and the truth: the rankers whose lists are bad."""

    lists: dict
    query: str
    context: dict | None
    versions: dict | None
    bad: frozenset


class Quality(NamedTuple):
    """The mean nDCG@10 of the pages served, of RRF's, and of RRF's without the bad lists."""

    served: float
    rrf: float
    healthy_rrf: float

    @property
    def gain(self):
        """The gain on RRF, as a share of the better of the two baselines."""
        return (self.served - self.rrf) / max(self.rrf, self.healthy_rrf)

    @property
    def cost(self):
        """What the bad lists cost RRF, as a share of the same."""
        return 1 - self.rrf / max(self.rrf, self.healthy_rrf)


class Source(NamedTuple):
    """Where the data is, which traffic to draw from it, and where to keep the lists."""

    folder: Path
    seed: int = 0
    cache: Path = CACHE


class _Recorded(NamedTuple):
    """A `Life`, with each ranker's lists in place of its scores."""

    lists: dict
    queries: np.ndarray
    is_judged: np.ndarray
    bad: dict
    joins_later: str | None
    contexts: list
    versions: list
    scope: dict


@dataclass(frozen=True)
class Case:
    source: Source
    name: str
    change: Callable
    pool: tuple[str, ...]
    way: str
    is_described: bool = True
    """Whether the caller sends the change's contexts and versions."""

    def __str__(self):
        untold = "" if self.is_described else ", untold"
        return f"{self.name}{untold}, {len(self.pool)} rankers, {self.way}"

    @cached_property
    def life(self):
        repeats, (folder, seed, kept_in) = self.way == REPEATS, self.source
        key = hashlib.sha256(repr((_stamp(folder), self.name, repeats, seed)).encode())
        if not (path := kept_in / f"{key.hexdigest()}.pickle").exists():
            rng = np.random.default_rng((seed, zlib.crc32(self.name.encode()), repeats))
            self.change(life := Life(corpus_in(folder), rng, repeats))
            lists = {ranker: top(scores) for ranker, scores in life.scores.items()}
            recorded = _Recorded(lists, *(getattr(life, name) for name in _Recorded._fields[1:]))
            kept_in.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_bytes(pickle.dumps(recorded))
            path.with_suffix(".part").replace(path)
        return pickle.loads(path.read_bytes())

    def requests(self):
        """The requests in their order. The change comes after the first `HEALTHY_REQUESTS`."""
        life, corpus = self.life, corpus_in(self.source.folder)
        rankers = [ranker for ranker in life.lists if ranker != TITLE or TITLE in self.pool]
        columns = {ranker: as_sent(life.lists[ranker], self.way, corpus) for ranker in rankers}
        requests = []
        for at, query in enumerate(life.queries.tolist()):
            absent = life.joins_later if at < HEALTHY_REQUESTS else None
            lists = {ranker: column[at] for ranker, column in columns.items() if ranker != absent}
            context = life.contexts[at] if self.is_described else None
            versions = life.versions[at] if self.is_described else None
            versions = versions and {r: version for r, version in versions.items() if r in lists}
            bad = frozenset(ranker for ranker, is_bad in life.bad.items() if is_bad[at])
            requests.append(Request(lists, corpus.queries[query].text, context, versions, bad))
        return requests

    def quality(self, pages):
        """Score each request's page of ids, of which only the judged queries' are read."""
        judged = np.flatnonzero(self.life.is_judged)
        return Quality(self._ndcg([pages[at] for at in judged]), *self._baselines(judged))

    def _baselines(self, judged):
        """RRF is the product's own, so that it breaks ties in the same way."""
        life, ids = self.life, corpus_in(self.source.folder).ids
        columns = {
            ranker: retrievers.Lists(*(each[judged] for each in lists)).rows()
            for ranker, lists in life.lists.items()
            if ranker != TITLE or TITLE in self.pool
        }
        whole, healthy = [], []
        for row, at in enumerate(judged):
            lists = {ranker: [ids[item] for item in own[row]] for ranker, own in columns.items()}
            whole.append(_rrf().fuse(lists).items)
            good = {r: own for r, own in lists.items() if not (r in life.bad and life.bad[r][at])}
            healthy.append(whole[-1] if len(good) == len(lists) else _rrf().fuse(good).items)
        return self._ndcg(whole), self._ndcg(healthy)

    def _ndcg(self, pages):
        queries = self.life.queries[self.life.is_judged]
        return fmean(map(corpus_in(self.source.folder).ndcg, queries, pages))


@cache
def _rrf():
    return Aggregator(method="rrf", top=PAGE)


@cache
def _stamp(folder):
    """Kept lists are good until the data changes, or the code that makes them."""
    files = changes.__file__, further_changes.__file__, retrievers.__file__, __file__
    code = [Path(file).read_text() for file in files]
    data = sorted((folder / "hybrid-traffic").iterdir())
    return hashlib.sha256(
        repr((code, [(p.name, p.stat().st_mtime) for p in data])).encode()
    ).digest()


def as_sent(lists, way, corpus):
    """Each of a retriever's lists, as a caller who sends them in this way would hold it."""
    items = corpus.hits if way == TEXTS else corpus.ids
    rows = [[items[item] for item in row] for row in lists.rows()]
    if way == SCORES:
        pairs = zip(rows, lists.scores.tolist(), strict=True)
        return [dict(zip(row, scores, strict=False)) for row, scores in pairs]
    return rows


def cases(part, source):
    """The cases of `faults`, `partial-faults`, `harmless` or one of the two further parts."""
    if part == "faults":
        struck = (("dense", [DENSE], POOLS), ("both", [DENSE, TITLE], POOLS[1:]))
        for (name, fault), (who, rankers, pools) in product(changes.FAULTS.items(), struck):
            for pool, way in product(pools, WAYS):
                yield Case(source, f"{name} in {who}", partial(fault, rankers=rankers), pool, way)
        return
    table = {
        "partial-faults": changes.PARTIAL_FAULTS,
        "harmless": changes.HARMLESS,
        "further-faults": further_changes.FAULTS,
        "further-harmless": further_changes.HARMLESS,
    }[part]
    for name, change in table.items():
        told = (True, False) if name in changes.DESCRIBABLE else (True,)
        for is_described, pool, way in product(told, POOLS, WAYS):
            yield Case(source, name, change, pool, way, is_described)
