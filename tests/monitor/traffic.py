"""Simulated searches, and partitions to send them through."""

import numpy as np

from ulara.engine.output import fuse_one
from ulara.engine.partition import Partition
from ulara.engine.planner import Planner
from ulara.engine.reviews import Reviews
from ulara.fusion.batch import Batch
from ulara.monitor.incidents import Record
from ulara.schemas.messages import CLOSED, Message, Ranking
from ulara.schemas.settings import Settings

CANDIDATES, DEPTH = 300, 20


class Search:
    """Rankers are noisy views of one true order. A twin shares most of another's view.

    With `topics`, requests carry a query that is drawn from so many by Zipf's law, and a ranker
    gives the same list for it each time. Otherwise no request is like another.
    """

    def __init__(self, rankers="abcd", twins=None, seed=0, topics=0):
        self.rankers, self.twins, self.topics = rankers, twins or {}, topics
        self.rng, self.sent, self._last = np.random.default_rng(seed), 0, 0
        self._draws, self._known, self._truths = np.random.default_rng([seed, 1]), {}, {}
        self._zipf = np.cumsum(1 / np.arange(1, topics + 1))

    def requests(self, count, share=1.0, topic=None, **faults):
        """`faults` maps a ranker to a case in `_request`, or to the name of a ranker to copy."""
        return [
            self._request(faults if self.rng.random() < share else {}, topic) for _ in range(count)
        ]

    def _views(self, topic, model=0):
        """By ranker, its scores and its items, best first."""
        if (topic, model) not in self._known:
            draws = self._draws.normal(size=(1 + len(self.rankers), CANDIDATES))
            draws[0] = self._truths.setdefault(topic, draws[0])
            views = {}
            for ranker, draw in zip(self.rankers, draws[1:], strict=True):
                twin = self.twins.get(ranker)
                views[ranker] = views[twin] + 0.2 * draw if twin else draws[0] + 0.5 * draw
            orders = {ranker: np.argsort(-view)[: 4 * DEPTH] for ranker, view in views.items()}
            self._known[topic, model] = {r: (views[r][at], at.tolist()) for r, at in orders.items()}
        return self._known[topic, model]

    def _best(self, topic, ranker, model=0):
        return self._views(topic, model)[ranker][1]

    def _request(self, faults, topic):
        self.sent += 1
        if topic is None and self.topics:
            topic = int(self._zipf.searchsorted(self.rng.random() * self._zipf[-1]))
        topic = self.sent if topic is None else topic
        views, rankings = self._views(topic), {}
        for ranker in self.rankers:
            items, scores = views[ranker][1], None
            match faults.get(ranker):
                case "random":
                    items = self.rng.permutation(CANDIDATES).tolist()
                case "shuffled":
                    items = self.rng.permutation(items[:DEPTH]).tolist()
                case "reversed":
                    items = items[:DEPTH][::-1]
                case "off-topic":
                    items = [f"{ranker}-{item}" for item in items[:DEPTH]]
                case "unrelated":
                    items = self._best(topic + 10**6, ranker)
                case "stuck":
                    items = self._best(10**7, ranker)
                case "lagging":
                    items = self._best(self._last, ranker)
                case "half-missing":
                    items = [item for item in items if item % 2]
                case "upgraded":
                    items = self._best(topic, ranker, model=1)
                case "short":
                    items = items[: DEPTH // 2]
                case float(level):
                    scores = (level * (5 + views[ranker][0][:DEPTH])).tolist()
                case "empty":
                    items = []
                case "failed":
                    items = None
                case "absent":
                    continue
                case str(original):
                    items = rankings[original].items
            items = items and items[:DEPTH]
            rankings[ranker] = Ranking(ranker, items, scores, failed=items is None, latency_ms=12.0)
        self._last, query = topic, f"query {topic}" if self.topics else None
        return Message(str(self.sent), list(rankings.values()), query=query)


class _OverAll(Reviews):
    def _monitors(self, stream, own):
        return [each.monitor for each in self.parts(stream)]


class Cluster:
    """Partitions with one incident record. A request's id gives its partition and its time."""

    def __init__(self, partitions=1, seconds_apart=0.01, **settings):
        self.settings, self.seconds_apart = Settings(**settings), float(seconds_apart)
        self.batch, self.fields = Batch(self.settings), [{} for _ in range(partitions)]
        self.planner = Planner(self.settings, lambda name: [p.statistics for p in self.parts(name)])
        self.reviews = _OverAll(self.planner)
        self.reviews.parts = self.parts
        self.alerts, self.closed, self.active = [], [], partitions
        self.crash()

    def parts(self, stream="default"):
        held = (partition.learner.streams.get(stream) for partition in self.partitions)
        return [each for each in held if each]

    @property
    def record(self):
        return self.reviews.records.get("default")

    def send(self, messages, batch_size=None):
        """Returns the kind and the ranker of each new alert that is not only for pagers."""
        before, size = len(self.alerts), batch_size or (64 if self.active == 1 else 8)
        for start in range(0, len(messages), size):
            batch = messages[start : start + size]
            for number in range(self.active):
                self.deliver(
                    number, [m for m in batch if int(m.request_id) % self.active == number]
                )
            if self.active > 1:
                # A learner reviews all the partitions at each commit.
                last = self.partitions[int(batch[-1].request_id) % self.active].learner
                last.review(batch[-1].stream)
                self._note(last.take_alerts())
        return [(alert.kind, alert.ranker) for alert in self.alerts[before:]]

    def deliver(self, number, messages):
        partition = self.partitions[number]
        times = [int(message.request_id) * self.seconds_apart for message in messages]
        self._note(partition.learn(partition.intake.admit(messages, times), times))

    def _note(self, alerts):
        for alert in alerts:
            (self.closed if alert.kind == CLOSED else self.alerts).append(alert)

    def shares(self):
        """The weights in force, as a reader of all the partitions has them."""
        return self.planner.report(["default"])["default"]["weights"]

    def incidents(self):
        """The kind and the ranker of each open incident."""
        return [(each.kind, each.ranker) for each in Record.from_bytes(self.record, "default").open]

    def left_out(self, messages):
        """The rankers that each request would be fused without, or None."""
        return [self._fused(each).left_out for each in messages]

    def page(self, message):
        """By item, the score that the request would be fused with."""
        fused = self._fused(message)
        return dict(zip(fused.items, fused.scores, strict=True))

    def _fused(self, message):
        return fuse_one(self.batch.one(message.rankings), message, self.planner.plan("default"))

    def checkpoint(self):
        """Store what has changed, and return each partition's fields."""
        for number, partition in enumerate(self.partitions):
            fields = self.fields[number] | partition.changes()
            self.fields[number] = {name: v for name, v in fields.items() if v is not None}
        return self.fields

    def crash(self):
        """Start again from the last checkpoint."""
        self.partitions = [Partition(self.settings, self.batch, each) for each in self.fields]
        for partition in self.partitions:
            partition.learner.reviews = self.reviews


def warmed(rankers="abcd", twins=None, partitions=1, topics=0, **settings):
    """A search and a cluster that has seen enough healthy requests to have a past."""
    search, cluster = Search(rankers, twins, topics=topics), Cluster(partitions, **settings)
    assert cluster.send(search.requests(200 * partitions)) == []
    return search, cluster
