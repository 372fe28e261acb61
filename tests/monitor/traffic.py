"""Simulated searches, and partitions to send them through."""

import numpy as np

from ulara.engine.partition import Partition
from ulara.fusion.batch import Batch
from ulara.monitor.incidents import settle
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings

CANDIDATES, DEPTH = 300, 20


class Search:
    """Rankers are noisy views of one true order. A twin shares most of another's view."""

    def __init__(self, rankers="abcd", twins=None, seed=0):
        self.rankers, self.twins = rankers, twins or {}
        self.rng, self.sent = np.random.default_rng(seed), 0

    def requests(self, count, share=1.0, **faults):
        return [self._request(faults if self.rng.random() < share else {}) for _ in range(count)]

    def _request(self, faults):
        self.sent += 1
        truth, views, rankings = self.rng.normal(size=CANDIDATES), {}, {}
        for ranker in self.rankers:
            base, noise = (views[self.twins[ranker]], 0.2) if ranker in self.twins else (truth, 0.5)
            views[ranker] = base + noise * self.rng.normal(size=CANDIDATES)
            items = np.argsort(-views[ranker])[:DEPTH].tolist()
            match faults.get(ranker):
                case "random":
                    items = self.rng.permutation(CANDIDATES)[:DEPTH].tolist()
                case "shuffled":
                    items = self.rng.permutation(items).tolist()
                case "off-topic":
                    items = [f"{ranker}-{item}" for item in items]
                case "empty":
                    items = []
                case "failed":
                    items = None
                case "absent":
                    continue
                case str(original):
                    items = rankings[original].items
            rankings[ranker] = Ranking(ranker, items, failed=items is None, latency_ms=12.0)
        return Message(str(self.sent), list(rankings.values()))


class Cluster:
    """Partitions with one incident record. A request's id gives its partition and its time."""

    def __init__(self, partitions=1, seconds_apart=0.01, **settings):
        self.settings, self.seconds_apart = Settings(**settings), float(seconds_apart)
        self.batch = Batch(self.settings)
        self.partitions = [Partition(self.settings, self.batch) for _ in range(partitions)]
        self.fields = [{} for _ in range(partitions)]
        self.record, self.alerts, self.active = None, [], partitions

    def send(self, messages, batch_size=64):
        """Returns the kind and the ranker of each new alert."""
        before = len(self.alerts)
        for start in range(0, len(messages), batch_size):
            for number in range(self.active):
                batch = messages[start : start + batch_size]
                self.deliver(
                    number, [m for m in batch if int(m.request_id) % self.active == number]
                )
        return [(alert.kind, alert.ranker) for alert in self.alerts[before:]]

    def deliver(self, number, messages):
        partition = self.partitions[number]
        times = [int(message.request_id) * self.seconds_apart for message in messages]
        for finding in partition.learn(partition.intake.admit(messages, times), times):
            self.record, alerts = settle(self.record, number, finding)
            self.alerts += alerts

    def checkpoint(self):
        for number, partition in enumerate(self.partitions):
            fields = self.fields[number] | partition.changes()
            self.fields[number] = {name: v for name, v in fields.items() if v is not None}
        return self.fields

    def crash(self):
        self.partitions = [Partition(self.settings, self.batch, each) for each in self.fields]


def warmed(rankers="abcd", twins=None, partitions=1, **settings):
    search, cluster = Search(rankers, twins), Cluster(partitions, **settings)
    assert cluster.send(search.requests(200 * partitions)) == []
    return search, cluster
