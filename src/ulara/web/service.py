"""What all the routes share."""

import secrets
from collections.abc import Callable
from itertools import count
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Query, Request

from ulara.aggregator import Aggregator
from ulara.ingest.preparation import quickest_decoder
from ulara.schemas.codec import Decoder
from ulara.schemas.messages import LONGEST_NAME
from ulara.telemetry.access import Access
from ulara.web.exchange import RefusedError
from ulara.web.learning_queue import LearningQueue
from ulara.web.openapi import Document

Stream = Annotated[str, Query(min_length=1, max_length=LONGEST_NAME)]
AnyStream = Annotated[str | None, Query(min_length=1, max_length=LONGEST_NAME)]
_Result = TypeVar("_Result")
_MOST_READERS = 2
"""Each busy thread takes the interpreter from fusing, so slow reads queue instead."""


class Service:
    """An aggregator as it is served."""

    def __init__(self, aggregator: Aggregator, access: Access) -> None:
        self.aggregator, self.access, self.document = aggregator, access, Document()
        self.learning_queue = None if aggregator.is_connected else LearningQueue(aggregator)
        new_id = map(f"{secrets.token_hex(8)}-{{}}".format, count(1)).__next__
        # Publishing needs each list by itself.
        decoder = Decoder if aggregator.is_connected else quickest_decoder
        self.decoder = decoder(aggregator.settings, new_id)
        self._readers = CapacityLimiter(_MOST_READERS)

    async def aside(self, read: Callable[[], _Result]) -> _Result:
        """Do a slow read on another thread, while this one goes on fusing."""
        return await to_thread.run_sync(self._caught_up, read, limiter=self._readers)

    async def change(self, write: Callable[[], _Result]) -> _Result:
        """As `aside`, but feedback and operators do not queue behind slow reads."""
        return await to_thread.run_sync(self._caught_up, write)

    def catch_up(self) -> None:
        """Learn from every request that has been answered."""
        if self.learning_queue:
            self.learning_queue.learn()

    def _caught_up(self, work: Callable[[], _Result]) -> _Result:
        self.catch_up()
        return work()

    def check_known(self, stream: str) -> None:
        """A 404. Call it after reading, so that a lost Redis is not taken for a wrong name."""
        if stream not in self.aggregator.streams():
            raise RefusedError(404, f"nothing is known of stream {stream!r}")


async def only_known_parameters(request: Request) -> None:
    """A misspelt `stream` would otherwise get the default stream's answer."""
    known = [each.alias for each in request.scope["route"].dependant.query_params]
    if unknown := request.query_params.keys() - known:
        offered = f"it takes {', '.join(known)}" if known else "it takes none"
        raise RefusedError(422, f"{min(unknown)[:80]!r} is no parameter of this path; {offered}")
