"""Fusing large requests off the event loop, so that a run of them does not hold up the rest."""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings
from ulara.web.exchange import RefusedError

_HEAVY_BYTES, _HEAVY_TO_EXPLAIN = 2**19, 2**12
_MOST_WAITING_BYTES = 64 * 2**20
_Result = TypeVar("_Result")


class HeavyWork:
    """Runs one large request at a time on a thread, and bounds those that wait for it."""

    def __init__(self, settings: Settings) -> None:
        self._explains = settings.explains_any_stream
        self._one_at_a_time, self._waiting_bytes = CapacityLimiter(1), 0

    def is_heavy_to_read(self, body: bytes) -> bool:
        """Whether a body is too large even to decode on the event loop."""
        return len(body) > _HEAVY_BYTES

    def is_heavy_to_explain(self, body: bytes, message: Message) -> bool:
        """An explanation is far larger than its request."""
        return len(body) > _HEAVY_TO_EXPLAIN and (message.explain or self._explains)

    async def run(self, work: Callable[[], _Result], size: int) -> _Result:
        """Do the work for a request of so many bytes, or refuse it if too many wait already."""
        if self._waiting_bytes >= _MOST_WAITING_BYTES:
            raise RefusedError(503, "too many large requests are waiting", {"Retry-After": "1"})
        self._waiting_bytes += size
        try:
            return await to_thread.run_sync(work, limiter=self._one_at_a_time)
        finally:
            self._waiting_bytes -= size
