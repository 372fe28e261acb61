"""A site's queries, with their lists and their items' grades, and its traffic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.clicks import visitors
from benchmarks.clicks.visitors import PAGE
from benchmarks.traffic.hybrid.retrievers import BM25, DENSE, DEPTH, TITLE, corpus_in, top
from ulara import Aggregator

VISITS = 6000
_POPULAR_AMONG = 60
_PURCHASES = 0.08


@dataclass
class Site:
    """`lists` and `grades` are by query. A grade is a share of the best one."""

    lists: list[dict]
    grades: list[dict]
    popularity: dict

    @classmethod
    def hybrid(cls, folder, rng, *, has_title, is_shop):
        """Real retrievers' ids for the judged queries of `hybrid-traffic`."""
        corpus = corpus_in(folder)
        queries = [at for at, each in enumerate(corpus.queries) if each.kind == "judged"]
        popularity = rng.random(len(corpus.ids)) ** 6
        rows = {
            ranker: top(corpus.scores(ranker)[queries], _POPULAR_AMONG).rows()
            for ranker in (BM25, DENSE, TITLE)[: 2 + has_title]
        }
        if is_shop:
            rows["popular"] = [sorted(own, key=lambda at: -popularity[at]) for own in rows[BM25]]
        lists = [
            {ranker: [corpus.ids[x] for x in own[at][:DEPTH]] for ranker, own in rows.items()}
            for at in range(len(queries))
        ]
        grades = [_relative(corpus.queries[at].grades) for at in queries]
        return cls(lists, grades, dict(zip(corpus.ids, popularity, strict=True)))

    @classmethod
    def of_pool(cls, pool):
        """Some of a test collection's runs, with scores if the pool has them."""
        collection, lists, grades = pool.collection, [], []
        for topic in collection.topics:
            cut = list(pool.members), topic, slice(pool.depth)
            items, scores, own = collection.items[cut], collection.scores[cut], {}
            for ranker, row, by_score in zip(pool.rankers, items, scores, strict=True):
                ids = list(map(str, row[row > 0]))
                own[ranker] = (
                    list(zip(ids, by_score.tolist(), strict=False)) if pool.scored else ids
                )
            found = collection.grades_of(topic, items.ravel()) / collection.grades.max()
            lists.append(own)
            grades.append(dict(zip(map(str, items.ravel()), found.tolist(), strict=True)))
        return cls(lists, grades, {})

    @cached_property
    def rrf(self):
        """RRF's page for each query."""
        aggregator = Aggregator(method="rrf", top=PAGE)
        return [aggregator.fuse(each).items for each in self.lists]

    def traffic(self, rng, visits=VISITS, one_off=0.0):
        """Each visit's query and its text. A share of them have texts that never come again."""
        order = rng.permutation(len(self.lists))
        shares = 1 / (np.arange(len(order)) + 2)
        for number, query in enumerate(rng.choice(order, visits, p=shares / shares.sum()).tolist()):
            if rng.random() < one_off:
                yield int(rng.integers(len(order))), f"one-off {number}"
            else:
                yield query, f"query {query}"

    def chances(self, kind, query, page, rng):
        """The chance of a click on each item of the page."""
        grades = np.array([self.grades[query].get(item, 0) for item in page])
        return kind(grades, np.array([self.popularity.get(item, 0) for item in page]), rng)

    def clicks(self, kind, query, page, rng):
        """One visitor's clicks."""
        is_clicked = rng.random(len(page)) < self.chances(kind, query, page, rng)
        return [item for item, yes in zip(page, is_clicked, strict=True) if yes]

    def outcome(self, kind, served):
        """The later half's expected clicks over RRF's, and its share of reordered repeats.

        `served` has each visit's query, text and page.
        """
        kind, half = visitors.JUDGED_BY.get(kind, kind), len(served) // 2
        ours = sum(self.chances(kind, q, page, None).sum() for q, _, page in served[half:])
        theirs = sum(self.chances(kind, q, self.rrf[q], None).sum() for q, _, _ in served[half:])
        last, changed = {}, []
        for number, (_, text, page) in enumerate(served):
            if text in last and number >= half:
                changed.append(last[text] != page)
            last[text] = page
        return ours / theirs - 1, float(np.mean(changed))


def _relative(grades):
    return {item: grade / max(grades.values()) for item, grade in grades.items()}


def life(site, kind, rng, visits=VISITS, one_off=0.0, *, send=None, regulars=0, **settings):
    """Serve the visits through the library, and give each one's query, text and page.

    `send` gives a visit's feedback. With `regulars`, so many named visitors make all the visits.
    """
    aggregator, served = Aggregator(top=PAGE, on_alert=lambda _: None, **settings), []
    for query, text in site.traffic(rng, visits, one_off):
        who = int(rng.integers(regulars)) if regulars else None
        fused = aggregator.fuse(site.lists[query], query=text, visitor=who, learn=True)
        clicks = site.clicks(kind, query, fused.items, rng)
        for feedback in (send or whole_visit)(fused.items, clicks, rng):
            aggregator.feedback(fused.request_id, **feedback)
        served.append((query, text, fused.items))
    return served


def whole_visit(page, clicks, rng):
    """One message has the page and its clicks."""
    return [{"shown": page, "clicks": clicks}]


def single_clicks(page, clicks, rng):
    """Each click comes by itself, and a visit without any is never told of."""
    return [{"actions": {item: "click"}} for item in clicks]


def with_purchases(page, clicks, rng):
    """A cart and a purchase follow some clicks, whatever the item."""
    bought = [item for item in clicks if rng.random() < _PURCHASES]
    return whole_visit(page, clicks, rng) + [{"actions": {x: ["cart", "purchase"]}} for x in bought]
