"""The engine that `ulara replay` and an embedded `Aggregator` run on."""

from benchmarks.traffic.drivers.driver import Driver
from ulara.replay.replayer import Replayer
from ulara.replay.timeline import as_entries
from ulara.schemas.messages import DEFAULT_STREAM


class Embedded(Driver):
    def __init__(self, settings):
        super().__init__(settings)
        self._replayer = Replayer(settings, on_alert=self.alerts.append)

    def plan(self):
        return self._replayer.engine.planner.plan(DEFAULT_STREAM)

    def send(self, messages):
        groups = self._replay(self._numbered(messages))
        top = self.settings.top
        fused = (self.plan().fuser.items(each.requests, top, each.messages) for each in groups)
        return [page for pages in fused for page in pages]

    def _learn(self, messages):
        for _ in self._replay(messages):
            pass

    def _replay(self, messages):
        return self._replayer.requests(as_entries(messages, "the benchmark"))
