"""Fusing in process with a deployment's weights, and publishing for its learners."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ulara.aggregator.backend import Backend, Output, Render, start
from ulara.aggregator.connected_reads import ConnectedReads, reaching_redis
from ulara.engine.stream import StreamLearner
from ulara.feedback.review import Suspect
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.errors import SettingsError, StateError, UnavailableError
from ulara.schemas.hits import without_hits
from ulara.schemas.messages import Alert, Message
from ulara.stores.weights import WeightsReader

if TYPE_CHECKING:
    from ulara.producer import Producer

_START_SECONDS = 1.0
_CLOSE_SECONDS = 5.0


class Connected(Backend):
    """No fusing and no publishing ever waits for a server."""

    def __init__(self, config: Config) -> None:
        self.reader = WeightsReader(config)
        super().__init__(config, self.reader.planner, self.reader.lock)
        self._reads = ConnectedReads(config, self.reader)
        self._producer: Producer | None = None
        if config.kafka:
            from ulara import producer

            self._producer = producer.Producer(**dict(config))
        self.opened()
        has_tried = threading.Event()
        start(self._follow, "weights", has_tried)
        has_tried.wait(_START_SECONDS)

    def _follow(self, has_tried: threading.Event) -> None:
        self._try_refresh()
        has_tried.set()
        self.reader.follow(self.is_stopped_within)

    def _try_refresh(self) -> None:
        with suppress(StateError, UnavailableError):
            self.reader.refresh()

    def fuse_and_learn(self, message: Message, render: Render[Output]) -> Output:
        """Lists that cannot be fused are not published."""
        output = self.fuse(message, render)
        self.learn(message)
        return output

    def learn(self, message: Message) -> list[Alert]:
        """Alerts come later, from the learners."""
        if self._producer is None:
            raise SettingsError("with Redis alone, nothing can be learned: give `kafka` too")
        self._producer.send(without_hits(message))
        return []

    def catch_up(self, fused: deque[Message], *, may_wait: bool) -> bool:
        """Publishing never has to wait."""
        with self.lock:
            messages = [fused.popleft() for _ in range(len(fused))]
        for message in messages:
            self.learn(message)
        return True

    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """It is in effect here on return, and elsewhere at the next refresh."""
        self._try_refresh()
        with reaching_redis(), self.reader.turn:
            self.reader.controls.amend(stream, change)

    def streams(self) -> set[str]:
        """Those that any partition has."""
        return self.reader.streams()

    def inspect(
        self, stream: str, look: Callable[[Sequence[StreamLearner], bytes | None], Output]
    ) -> Output:
        """From the last checkpoints."""
        return look(self._reads.parts(stream), self._reads.incidents(stream))

    def alerts(self, limit: int) -> list[Alert]:
        """Those of all the learners."""
        return self._reads.alerts(limit)

    def review(self, stream: str, limit: int) -> list[Suspect]:
        """Over all the partitions."""
        return self._reads.review(stream, limit)

    def counts(self) -> dict[str, int]:
        """This process's messages: delivered, undelivered and pending."""
        return self._producer.counts._asdict() if self._producer else {}

    @property
    def age(self) -> float:
        """Until Redis first answers, it counts from the start."""
        return self.reader.age

    def close(self) -> None:
        """What Kafka has not taken within a few seconds is reported as undelivered."""
        self.stop()
        if self._producer:
            self._producer.close(_CLOSE_SECONDS)

    def forked(self) -> None:
        """The Redis client and the producer open connections of their own in a new process."""
        self.reader.turn = threading.Lock()
        start(self.reader.follow, "weights", self.is_stopped_within)
