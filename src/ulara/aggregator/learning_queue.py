"""Learning from fused requests in batches. Singly, it costs ten times as much as fusing."""

import threading
import time
from collections import deque
from collections.abc import Callable

from msgspec import Raw
from msgspec.structs import replace

from ulara.aggregator.backend import start
from ulara.fusion.batch import Batch
from ulara.schemas.codec import encode
from ulara.schemas.messages import Message

_WAIT_SECONDS = 0.25
"""A request waits at most this long. Each batch has a fixed cost, so short waits are costly."""
SHORT_WAIT_SECONDS = 0.05
"""This is the wait for callers, such as `serve`, whose weights only the timer keeps fresh."""
_IDLE_ROUNDS = 40
BATCH_BYTES = 2**20
"""Requests with this many bytes make a batch, however few they are."""
MOST_BYTES = 2**24
"""Once this many bytes are queued, `fuse` waits for learning, so that memory stays bounded."""
_LOW_SHARING, _SHARING_MEMORY = 0.75, 128
"""A request's lists share few items if it is under this part of the mean of so many requests."""
_SHORTFALL_REQUESTS, _SHORTFALL_ITEMS = 2, 8
"""The queue is urgent once the shortfall is what so many requests share, and so many items more."""


class LearningQueue:
    """Requests that have been fused, and so checked, but not yet learned from.

    Args:
        catch_up: Learns from what `take` returns. A thread calls it while requests are waiting,
            so that a quiet stream's alerts are not held back.
    """

    def __init__(self, catch_up: Callable[[], object]) -> None:
        self.waiting: deque[Message] = deque()
        self._catch_up = catch_up
        self.bytes, self.wait_seconds = 0, _WAIT_SECONDS
        self.is_urgent = False
        """Whether a stream's lists have stopped sharing items, as they do when a ranker breaks."""
        self.sharing: dict[str, tuple[float, float]] = {}
        """By stream, how many items its lists usually share, and their running shortfall."""
        self._watching = threading.Lock()

    def add(self, message: Message, batch: Batch, is_marked: bool) -> None:
        """Keep the lists encoded, since the caller may change its own. The batch has read them."""
        lists = Raw(encode(message.rankings) if is_marked else batch.buffers.text[1 : batch.size])
        self.waiting.append(replace(message, rankings=lists, weights=None, collapse=None))
        self.bytes += batch.size + len(message.query or "")
        shared = batch.end_entries[0] - batch.end_items[0]
        usual, shortfall = self.sharing.get(message.stream) or (shared, 0.0)
        if (shortfall := shortfall + _LOW_SHARING * usual - shared) < 0:
            shortfall = 0.0
        elif shortfall > _SHORTFALL_REQUESTS * usual + _SHORTFALL_ITEMS:
            self.is_urgent, shortfall = True, shortfall / 2
        self.sharing[message.stream] = usual + (shared - usual) / _SHARING_MEMORY, shortfall
        if not self._watching.locked() and self._watching.acquire(blocking=False):
            start(self._watch, "learning", self._watching)

    def take(self) -> list[Message]:
        """Empty the queue. The caller holds the engine's lock, while other threads may add."""
        self.bytes, self.is_urgent, next_one = 0, False, self.waiting.popleft
        return [next_one() for _ in range(len(self.waiting))]

    def forked(self) -> None:
        """The waiting requests and the thread stay the parent's."""
        self.take()
        self._watching = threading.Lock()

    def _watch(self, watching: threading.Lock) -> None:
        """The thread ends after a few idle seconds, so that nothing keeps the engine alive."""
        while True:
            idle = 0
            try:
                while idle < _IDLE_ROUNDS:
                    time.sleep(self.wait_seconds)
                    idle += 1
                    if self.waiting:
                        idle = 0
                        self._catch_up()
            finally:
                watching.release()
            # A request that came just now found the thread still running.
            if not (self.waiting and watching.acquire(blocking=False)):
                return
