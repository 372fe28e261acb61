"""A stream's requests, drawn with replacement and spread at random over partitions' learners."""

import random
from collections.abc import Sequence

from msgspec.structs import replace

from ulara.engine.planner import Planner
from ulara.engine.streams import Streams
from ulara.fusion.batch import Batch, Requests
from ulara.ingest.counts import Counts
from ulara.ingest.intake import RequestGroup
from ulara.kernels.buffers import HEAD
from ulara.monitor.incidents import settle
from ulara.replay.faults import break_rankers
from ulara.schemas.codec import packed, unpacked
from ulara.schemas.messages import DEFAULT_STREAM, Alert, Message
from ulara.schemas.settings import Settings

SETTINGS = Settings()
BATCH = Batch(SETTINGS)
BLOCK = 100
SECONDS_APART = 0.001
FEWEST_DRAWS = 200

Source = tuple[Sequence[Message], float]
"""Requests, and their share of the traffic."""


def heads(messages: Sequence[Message]) -> list[Message]:
    """The lists cut to what the monitor and the default method's weights read of them."""

    def head(ranking):
        plain = unpacked(ranking)
        scores, ranks = (each and each[:HEAD] for each in (plain.scores, plain.ranks))
        return packed(replace(plain, items=plain.items[:HEAD], scores=scores, ranks=ranks))

    return [replace(message, rankings=list(map(head, message.rankings))) for message in messages]


def broken(messages: list[Message], cut: list[Message], fault, ranker, seed) -> list[Message]:
    """`cut`, the heads of the messages, with a fault drawn from the whole lists, maybe again."""
    rounds, faulty = -(-FEWEST_DRAWS // len(messages)), []
    drawn = break_rankers(messages * rounds, fault, ranker, seed=seed)
    for whole, short in zip(drawn, cut * rounds, strict=True):
        (own,) = heads([replace(whole, rankings=[r for r in whole.rankings if r.ranker == ranker])])
        others = [ranking for ranking in short.rankings if ranking.ranker != ranker]
        faulty.append(replace(short, rankings=[*others, *own.rankings]))
    return faulty


class Stream:
    """Partitions that share one incident record."""

    def __init__(self, partitions: int, seed: int) -> None:
        self.learners = [Streams(SETTINGS, Counts()) for _ in range(partitions)]
        for learner in self.learners:
            learner.partitions = partitions
        self.record: bytes | None = None
        self.sent, self.rng = 0, random.Random(seed)
        self.alerts: list[Alert] = []
        self._fields = [{} for _ in range(partitions)]

    def fork(self, seed: int) -> "Stream":
        """A stream that goes on from a checkpoint of this one."""
        forked = Stream(len(self.learners), seed)
        forked.record, forked.sent = self.record, self.sent
        for theirs, ours, fields in zip(forked.learners, self.learners, self._fields, strict=True):
            fields.update(ours.changes())
            theirs.restore(fields)
        return forked

    def run(self, requests: int, *sources: Source) -> list[Alert]:
        """Send so many requests, and return their alerts."""
        before, end = len(self.alerts), self.sent + requests
        while self.sent < end:
            self._send(min(BLOCK, end - self.sent), sources)
        return self.alerts[before:]

    def weights(self) -> dict[str, float]:
        """As a reader of all the partitions has them."""
        parts = [stream.statistics for each in self.learners for stream in each.streams.values()]
        return Planner(SETTINGS, lambda _: parts).unsupervised(DEFAULT_STREAM).shares()

    def _send(self, count: int, sources: Sequence[Source]) -> None:
        shares, findings = [[] for _ in self.learners], []
        for messages in self.rng.choices(*zip(*sources, strict=True), k=count):
            self.sent += 1
            self.rng.choice(shares).append((self.rng.choice(messages), self.sent * SECONDS_APART))
        for partition, share in enumerate(shares):
            if share:
                messages, times = zip(*share, strict=True)
                if faults := BATCH.load([message.rankings for message in messages]):
                    raise ValueError(faults)
                requests = Requests(BATCH, 0, len(share))
                group = RequestGroup(DEFAULT_STREAM, requests, messages, range(len(share)))
                findings += [(f, partition) for f in self.learners[partition].learn(group, times)]
        for finding, partition in sorted(findings, key=lambda pair: pair[0].time):
            self.record, alerts = settle(self.record, partition, finding)
            self.alerts += alerts
