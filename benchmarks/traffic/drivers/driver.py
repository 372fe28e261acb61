"""What the parts of the benchmark ask of a deployment, and the baseline that they hold it to."""

from abc import ABC, abstractmethod
from functools import cache

from msgspec.structs import replace

from ulara.engine.local import LocalEngine
from ulara.fusion.batch import Batch, Requests
from ulara.monitor.kinds import NEAR_COPY
from ulara.schemas.messages import DEFAULT_STREAM, RECOVERED
from ulara.schemas.settings import Settings

_ENTRIES_AT_ONCE = 2**15


class Driver(ABC):
    """One stream, from its first request. Requests are numbered from 0, as their ids."""

    block = 1
    """So many requests are sent before their effect on the weights is seen."""

    def __init__(self, settings):
        self.settings = settings
        self.sent = 0
        self.alerts = []

    @abstractmethod
    def plan(self):
        """The plan with which the next request would be fused."""

    @abstractmethod
    def _learn(self, messages):
        """Learn from numbered messages, and add to `alerts`."""

    def send(self, messages):
        """Each request's page, fused before the request is learned from."""
        fused = []
        while (first := len(fused)) < len(messages):
            fused += self.fuse(block := messages[first : first + self.block])
            self.learn(block)
        return fused

    def learn(self, messages):
        """Send requests whose pages nobody reads."""
        self._learn(self._numbered(messages))

    def fuse(self, messages):
        """Each request's page under the present weights, with nothing learned."""
        return pages(messages, self.plan(), self.settings)

    def weights(self):
        """The shares in force."""
        return self.plan().fuser.weights.shares()

    def faults(self, since=0):
        """The alerts that blame a ranker. Real collections hold real near-copies."""
        return [
            alert
            for alert in self.alerts
            if alert.kind not in (NEAR_COPY, RECOVERED) and int(alert.request_id) >= since
        ]

    def _numbered(self, messages):
        first, self.sent = self.sent, self.sent + len(messages)
        return [replace(each, request_id=str(at)) for at, each in enumerate(messages, first)]


@cache
def _batch():
    return Batch(Settings())


def pages(messages, plan, settings):
    """The messages' fused items under one plan."""
    batch, fused = _batch(), []
    entries = sum(len(ranking.items) for ranking in messages[0].rankings)
    step = 1 + _ENTRIES_AT_ONCE // (1 + entries)
    for first in range(0, len(messages), step):
        own = messages[first : first + step]
        lists = [message.rankings for message in own]
        if causes := batch.load(lists):
            raise ValueError(causes)
        fused += plan.fuser.items(Requests(batch, 0, len(lists)), settings.top, own)
    return fused


def rrf(messages, settings):
    """The messages' pages under RRF with k = 60."""
    return pages(messages, LocalEngine(settings).planner.plan_for(DEFAULT_STREAM, "rrf"), settings)
