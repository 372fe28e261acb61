"""A collection with its folds, and labels on the top of its RRF ranking."""

from functools import cached_property
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from ulara.replay.evaluation import TREC_DEPTH, Evaluator
from ulara.replay.inputs import read_messages, read_qrels
from ulara.replay.replayer import Replayer
from ulara.replay.timeline import as_entries
from ulara.schemas.codec import packed
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

LABELLED_DEPTH = 100


def replayed(messages, **settings):
    """Each request's fused items as `ulara replay` gives them, and the engine at the end."""
    replayer = Replayer(Settings(top=TREC_DEPTH, **settings))
    fused = replayer.fused(as_entries(messages, "the benchmark"))
    return {each.request_id: each.items for each in fused}, replayer.engine


class Collection:
    """Topics are split in halves at random, and each half in turn gives the labels."""

    def __init__(self, name, requests, qrels, seed):
        self.name, self.requests, self.qrels, self.seed = name, requests, qrels, seed
        topics = np.random.default_rng(seed).permutation(sorted(requests)).tolist()
        self.folds = [(topics[::2], topics[1::2]), (topics[1::2], topics[::2])]
        self._evaluator = Evaluator({topic: qrels.get(topic, {}) for topic in requests})

    @classmethod
    def splits(cls, folder, count):
        """From `runs/` and `qrels.txt`, once for each seed."""
        requests = {
            message.request_id: replace(message, rankings=list(map(packed, message.rankings)))
            for message, _ in read_messages([folder / "runs"], Settings())
        }
        qrels = read_qrels(folder / "qrels.txt")
        return [cls(folder.name, requests, qrels, seed) for seed in range(count)]

    def only(self, rankers):
        """The same topics with fewer rankers."""
        requests = {
            topic: replace(each, rankings=[r for r in each.rankings if r.ranker in rankers])
            for topic, each in self.requests.items()
        }
        return Collection(self.name, requests, self.qrels, self.seed)

    @cached_property
    def rrf(self):
        """RRF's items, by topic."""
        return replayed(self.requests.values(), method="rrf")[0]

    @cached_property
    def rrf_map(self):
        """The baseline."""
        return self.map(self.rrf)

    def map(self, rankings):
        """Over all the topics that have a relevant item."""
        return fmean(self._evaluator.evaluate(rankings)["map"].values())

    def grade(self, topic, item):
        """An unjudged item counts as irrelevant, as it does in MAP."""
        return max(0, self.qrels.get(topic, {}).get(item, 0))

    def labels(self, noise=0.0):
        """Grades on RRF's top. A flip makes a relevant item 0, and any other 1."""
        random = np.random.default_rng(self.seed)
        labels = {}
        for topic, items in self.rrf.items():
            grades = {item: self.grade(topic, item) for item in items[:LABELLED_DEPTH]}
            for item, grade in grades.items():
                grades[item] = int(not grade) if random.random() < noise else grade
            labels[topic] = grades
        return labels

    def log(self, topics, labels):
        """Each topic's request, and then its judgments."""
        for topic in topics:
            yield self.requests[topic]
            yield Message(topic, judgments=labels[topic])

    def held_out_map(self, log_of):
        """Replay the log of each half's topics, then the other half's requests, which count."""
        rankings = {}
        for labelled, tested in self.folds:
            fused, _ = replayed([*log_of(labelled), *map(self.requests.get, tested)])
            rankings |= {topic: fused[topic] for topic in tested}
        return self.map(rankings)
