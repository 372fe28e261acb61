"""What happens to a stream halfway through its life: a fault, a partial one or a harmless change.

Each change is a function that alters a healthy `Life`. To add one, name it in a table at the end.
"""

from functools import cached_property, partial

import numpy as np

from benchmarks.traffic.hybrid.retrievers import BM25, DENSE, NOT_FOUND, TITLE

HEALTHY_REQUESTS, REQUESTS = 600, 1200
_JUDGED_WITHIN = 450
_POPULAR_QUERIES = 300
"""Where queries repeat, they are drawn from so many, by a Zipf law."""
_ARCHIVE = "archive"


class Life:
    """One stream's requests. Arrays and lists have a row for each request."""

    def __init__(self, corpus, rng, repeats):
        self.corpus, self.rng, self._repeats = corpus, rng, repeats
        self.is_later = np.arange(REQUESTS) >= HEALTHY_REQUESTS
        self.queries = self.draw(corpus.queries_of("unjudged", "a"), REQUESTS)
        self.is_judged = np.zeros(REQUESTS, bool)
        self.mix_in(corpus.queries_of("judged", "a"))
        self.bad = {}
        """By ranker, the requests in which its list is faulty."""
        self.joins_later = None
        self.contexts, self.versions = [None] * REQUESTS, [None] * REQUESTS
        self.scope = {}
        """The `version` or `segment` that an alert about the fault must name."""

    @cached_property
    def scores(self):
        """By ranker, each request's scores. Change the queries before reading this."""
        return {ranker: self.corpus.scores(ranker)[self.queries] for ranker in (BM25, DENSE, TITLE)}

    def draw(self, queries, count):
        queries = self.rng.permutation(queries)
        if not self._repeats:
            return queries[:count]
        popularity = 1 / np.arange(1, _POPULAR_QUERIES + 1)
        return self.rng.choice(queries[:_POPULAR_QUERIES], count, p=popularity / popularity.sum())

    def mix_in(self, judged):
        free = np.flatnonzero(~self.is_judged & (np.arange(REQUESTS) >= REQUESTS - _JUDGED_WITHIN))
        places = self.rng.permutation(free)[: len(judged)]
        self.queries[places], self.is_judged[places] = judged, True

    def ask_later(self, queries, share):
        """Give this share of the later, unjudged requests another kind of query."""
        free = np.flatnonzero(self.is_later & ~self.is_judged)
        places = self.rng.permutation(free)[: int(share * len(free))]
        self.queries[places] = self.draw(queries, len(places))

    def some_items(self, share):
        return self.rng.random(len(self.corpus.items)) < share

    def filter(self, requests, visible, rankers=None):
        """Hide all but the visible items, which may differ by request, in these requests."""
        for ranker in rankers or self.scores:
            self.scores[ranker][requests[:, None] & ~visible] = NOT_FOUND

    def corrupt(self, rankers, requests, queries, model="queries"):
        """Have vector rankers search with these queries' vectors, in these requests."""
        for ranker in rankers:
            self.scores[ranker][requests] = self.corpus.scores(ranker, model)[queries[requests]]
            self.bad[ranker] = requests

    def other_queries(self):
        return self.rng.choice(self.corpus.queries_of("unjudged", "a"), REQUESTS)


def _wrong_model(life, rankers):
    life.corrupt(rankers, life.is_later, life.queries, "queries_by_wrong_model")


def _other_vector(life, rankers):
    life.corrupt(rankers, life.is_later, life.other_queries())


def _fixed_vector(life, rankers):
    life.corrupt(rankers, life.is_later, np.full(REQUESTS, life.other_queries()[0]))


def _wrong_filter(life, rankers, share=None):
    visible = life.some_items(share) if share else life.corpus.parts == "b"
    life.filter(life.is_later, visible, rankers)
    life.bad = dict.fromkeys(rankers, life.is_later)


def _half_the_requests(life):
    life.corrupt([DENSE], life.is_later & (life.rng.random(REQUESTS) < 0.5), life.other_queries())


def _canary(life):
    is_canary = life.is_later & (life.rng.random(REQUESTS) < 0.1)
    life.corrupt([DENSE], is_canary, life.other_queries())
    life.versions = [{DENSE: "v2" if each else "v1"} for each in is_canary]
    life.scope = {"version": "v2"}


def _locale(life):
    locales = life.rng.choice(["en", "fr", "de"], REQUESTS, p=[0.7, 0.15, 0.15])
    life.corrupt([DENSE], life.is_later & (locales == "de"), life.other_queries())
    life.contexts = [{"locale": each} for each in locales.tolist()]
    life.scope = {"segment": "locale=de"}


def _odd_queries(life, kind):
    life.ask_later(life.corpus.queries_of(kind), 0.8)


def _off_the_corpus(life):
    life.ask_later(life.corpus.queries_of("unjudged", "b"), 0.8)
    life.filter(np.ones(REQUESTS, bool), life.corpus.parts == "a")


def _new_topic(life):
    life.mix_in(life.corpus.queries_of("judged", "b"))
    life.ask_later(life.corpus.queries_of("unjudged", "b"), 1)


def _filter_by(life, field, requests, visible):
    """Each of these requests comes from an owner, who sees one row of `visible`."""
    owners = life.rng.integers(len(visible), size=REQUESTS)
    life.filter(requests, visible[owners])
    life.contexts = [
        {field: str(owner)} if has_owner else None
        for owner, has_owner in zip(owners, requests, strict=True)
    ]


def _permissions(life):
    """Each of 50 users may see three items in ten."""
    _filter_by(life, "user", life.is_later, np.array([life.some_items(0.3) for _ in range(50)]))


def _tiny_tenants(life):
    """Five tenants have 8 to 50 items. The judged queries still search the whole index."""
    count = len(life.corpus.items)
    visible = np.array([life.rng.permutation(count) < size for size in (8, 15, 25, 35, 50)])
    _filter_by(life, "tenant", life.is_later & ~life.is_judged, visible)


def _growing_index(life):
    """The index doubles within 150 requests."""
    loaded = np.interp(np.arange(REQUESTS), [HEALTHY_REQUESTS, HEALTHY_REQUESTS + 150], [0.5, 1])
    life.filter(loaded < 1, life.rng.random(len(life.corpus.items)) < loaded[:, None])


def _better_model(life):
    """The old model has a sixth of the dimensions, so it finds other items, with higher scores."""
    is_old = ~life.is_later
    for ranker in (DENSE, TITLE):
        old = life.corpus.scores(ranker, dimensions=64)
        life.scores[ranker][is_old] = old[life.queries[is_old]]
    life.versions = [dict.fromkeys((DENSE, TITLE), "v1" if each else "v2") for each in is_old]


def _own_corpus(life, joins_later):
    """A third of the items are in an archive, which only one more vector ranker searches."""
    always, archived = np.ones(REQUESTS, bool), life.some_items(1 / 3)
    life.filter(always, ~archived)
    life.scores[_ARCHIVE] = life.corpus.scores(DENSE)[life.queries]
    life.filter(always, archived, [_ARCHIVE])
    life.joins_later = _ARCHIVE if joins_later else None


FAULTS = {
    "wrong model": _wrong_model,
    "other vector": _other_vector,
    "fixed vector": _fixed_vector,
    "5% of index": partial(_wrong_filter, share=0.05),
    "half of index": partial(_wrong_filter, share=0.5),
    "wrong part": _wrong_filter,
}
"""Each also takes the rankers that it strikes."""
PARTIAL_FAULTS = {"half the requests": _half_the_requests, "canary": _canary, "locale": _locale}
ODD_QUERIES = {
    "follow-ups": partial(_odd_queries, kind="follow-up"),
    "codes": partial(_odd_queries, kind="code"),
    "off the corpus": _off_the_corpus,
}
"""A ranker may really be useless for these queries, so reporting it is no mistake."""
DESCRIBABLE = {
    "permissions": _permissions,
    "tiny tenants": _tiny_tenants,
    "better model": _better_model,
}
"""A caller may describe these by a context or a version, or may not."""
HARMLESS = {
    **ODD_QUERIES,
    **DESCRIBABLE,
    "new topic": _new_topic,
    "growing index": _growing_index,
    "own corpus": partial(_own_corpus, joins_later=False),
    "own corpus joins": partial(_own_corpus, joins_later=True),
}
