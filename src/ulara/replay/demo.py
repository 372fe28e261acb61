"""The demo's synthetic shop: a canary of one ranker breaks, and then another in one locale."""

from collections.abc import Iterator
from itertools import count, islice
from random import Random
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from ulara.engine.output import fuse_one
from ulara.replay.evaluation import Evaluator
from ulara.replay.replayer import Replayer
from ulara.replay.synthetic import Judged, hybrid_search
from ulara.replay.timeline import as_entries
from ulara.schemas.messages import Alert, Message, Ranking
from ulara.schemas.settings import DEFAULT_METHOD, Settings, checked

CYCLE = 1000
CANARY, BAD_INDEX = range(200, 400), range(600, 800)
"""These requests of each cycle, counted from 0, have the two faults."""
FAULTS = {
    CANARY: "version v2 of “dense” serves half the searches, and answers the wrong query",
    BAD_INDEX: "“bm25” answers the wrong query in locale=de, which is a third of the searches",
}
METHODS = (DEFAULT_METHOD, "rrf")
MEASURE = "ndcg@10"
LOCALES = ("de", "en", "fr")
_DRAWN_SEARCHES = 300
"""So many draws give nearly all of the generator's 72 queries."""
_WINDOW_ENDS = (200, 250, 400, 600, 650, 800, CYCLE)


class Shop:
    """Rankers that give one answer to each query, but for the faults."""

    def __init__(self, seed: int = 0) -> None:
        searches = islice(hybrid_search(seed), _DRAWN_SEARCHES)
        self._known = {each.message.query or "": each for each in searches}
        self._seed, self._random = seed, Random(seed)
        self.queries = list(self._known)

    def searches(self) -> Iterator[Judged]:
        """Endless requests, each with judgments that the rankers do not know."""
        # As in real traffic, some queries are far more common than others.
        chances = [1 / place for place in range(1, len(self.queries) + 1)]
        for number in count():
            [query] = self._random.choices(self.queries, chances)
            locale = self._random.choice(LOCALES)
            is_canary = number % CYCLE in CANARY and self._random.random() < 0.5
            rankings = self.answers(query, locale, number, "v2" if is_canary else "v1")
            request_id, context = f"search-{self._seed}-{number + 1}", {"locale": locale}
            message = Message(request_id, rankings, query=query, context=context)
            yield Judged(message, self._known[query].judgments)

    def answers(self, query: str, locale: str, number: int, version: str = "v1") -> list[Ranking]:
        """Return each ranker's list at the time of this request, with this version of `dense`."""
        wrong_query = self.queries[self.queries.index(query) - 1]
        right, wrong = (self._known[each].message.rankings for each in (query, wrong_query))
        is_broken = {
            "dense": version == "v2",
            "bm25": locale == "de" and number % CYCLE in BAD_INDEX,
        }
        return [
            replace(
                bad if is_broken.get(good.ranker) else good,
                version=version if good.ranker == "dense" else None,
            )
            for good, bad in zip(right, wrong, strict=True)
        ]


class Window(NamedTuple):
    """Some requests, the weights after them, each method's mean nDCG@10, and their alerts."""

    requests: range
    weights: dict[str, float]
    quality: dict[str, float]
    alerts: list[tuple[int, Alert]]
    """Each comes after the number of the request that set it off, counted from 1."""


def demo_windows(seed: int = 0) -> Iterator[Window]:
    """One cycle, with each request fused before it is learned from."""
    judged = list(islice(Shop(seed).searches(), CYCLE))
    qrels = {message.request_id: judgments for message, judgments in judged}
    topics, alerts = list(qrels), list[Alert]()
    replayer = Replayer(checked(Settings, top=10), on_alert=alerts.append)
    planner, start = replayer.engine.planner, 0
    rankings: dict[str, dict[str, list[str]]] = {method: {} for method in METHODS}
    entries = as_entries((message for message, _ in judged), "the demo")
    for end, request in enumerate(replayer.requests(entries, singly=True), 1):
        for method in METHODS:
            plan = planner.plan_for(request.stream, method)
            fused = fuse_one(request.requests, request.messages[0], plan)
            rankings[method][fused.request_id] = fused.items
        if end in _WINDOW_ENDS:
            evaluate = Evaluator({topic: qrels[topic] for topic in topics[start:end]}).evaluate
            quality = {name: fmean(evaluate(rankings[name])[MEASURE].values()) for name in METHODS}
            numbered = [(topics.index(alert.request_id) + 1, alert) for alert in alerts]
            yield Window(range(start, end), planner.shares(request.stream), quality, numbered)
            start = end
            alerts.clear()
