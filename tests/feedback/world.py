"""Simulated rankers whose quality is known."""

import itertools

import numpy as np

from ulara.engine.local import LocalEngine
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings

ITEMS, DEPTH, RELEVANT = 60, 30, 10
ODD_ONE_OUT = {"odd": (0.2, 0.0), "a": (0.5, 1.5), "b": (0.5, 1.5), "c": (0.5, 1.5)}
"""Each ranker's own error, and how much it has of an error that they share."""


class World:
    def __init__(self, rankers=ODD_ONE_OUT, **settings):
        self.rankers, self.settings = dict(rankers), Settings(**settings)
        self.engine = LocalEngine(self.settings)
        self.random, self.count = np.random.default_rng(0), 0
        self.stuck = set()
        self._clock = itertools.count(1.0)

    def request(self):
        """A request, and the true grade of each item."""
        truth, shared = self.random.normal(size=(2, ITEMS))
        rankings = []
        for name, (own, common) in self.rankers.items():
            scores = truth + common * shared + own * self.random.normal(size=ITEMS)
            rankings.append(Ranking(name, np.argsort(-scores)[:DEPTH].tolist()))
            if name in self.stuck:
                rankings[-1].items = list(range(ITEMS, ITEMS + DEPTH))
        line = np.sort(truth)[-RELEVANT]
        self.count += 1
        grades = {str(item): int(value >= line) for item, value in enumerate(truth)}
        return Message(str(self.count), rankings), grades

    def send(self, *messages):
        times = [next(self._clock) for _ in messages]
        self.engine.learn(self.engine.partition.intake.admit(messages, times), times)

    def ask(self, count):
        self.send(*(self.request()[0] for _ in range(count)))

    def judge(self, count, change=lambda grades: grades):
        messages = []
        for request, grades in (self.request() for _ in range(count)):
            messages += request, Message(request.request_id, judgments=change(grades))
        self.send(*messages)

    def flipping(self, share):
        return lambda grades: {x: g ^ (self.random.random() < share) for x, g in grades.items()}

    def weights(self, method=None):
        return self.engine.weights(method)["default"]["weights"]

    def examples(self):
        return self.engine.partition.labels.training_set.examples("default")
