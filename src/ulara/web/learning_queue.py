"""Learning from fused requests in batches. Singly, it costs several times as much as fusing."""

import asyncio
from collections import deque

from ulara.aggregator import Aggregator
from ulara.schemas.messages import Message

_WAIT_SECONDS = 0.05
_BATCH_BYTES = 2**20
_MOST_BYTES = 2**24
"""Past this, fusing waits its turn to learn, so that memory stays bounded."""


class LearningQueue:
    """Requests that an embedded aggregator has fused, and so checked, but not yet learned from."""

    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator
        self._waiting: deque[Message] = deque()
        self._bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, message: Message, size: int) -> None:
        """Call it on the event loop. The answer goes out before anything is learned."""
        self._waiting.append(message)
        self._bytes += size
        if self._timer is None or self._bytes >= _BATCH_BYTES:
            self._wake_in(_WAIT_SECONDS if self._bytes < _BATCH_BYTES else 0)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._wake)

    def _wake(self) -> None:
        self._timer = None
        if self.learn(may_wait=self._bytes > _MOST_BYTES):
            self._bytes = 0
        else:
            self._wake_in(_WAIT_SECONDS)

    def learn(self, *, may_wait: bool = True) -> bool:
        """Catch up, from any thread. False if a slow read has the state and we may not wait."""
        return self._aggregator.catch_up(self._waiting, may_wait=may_wait)
