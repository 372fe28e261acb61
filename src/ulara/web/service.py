"""What all the routes share."""

import secrets
import time
from collections.abc import Callable
from itertools import count
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Query, Request

from ulara.aggregator import Aggregator
from ulara.schemas.decoder import Decoder
from ulara.schemas.messages import LONGEST_NAME
from ulara.telemetry.access import Access
from ulara.web.exchange import Headers, RefusedError
from ulara.web.openapi import Document

Stream = Annotated[str, Query(min_length=1, max_length=LONGEST_NAME)]
AnyStream = Annotated[str | None, Query(min_length=1, max_length=LONGEST_NAME)]
_Result = TypeVar("_Result")
NO_WEIGHTS_YET = "the weights have not been read from Redis yet"
_MOST_READERS = 2
"""Each busy thread takes the interpreter from fusing, so slow reads queue instead."""


class Service:
    """Holds the aggregator, and decides on which thread each kind of work runs."""

    def __init__(self, aggregator: Aggregator, access: Access) -> None:
        self.aggregator, self.access, self.document = aggregator, access, Document()
        new_id = map(f"{secrets.token_hex(8)}-{{}}".format, count(1)).__next__
        self.decoder = Decoder(aggregator.settings, new_id, opens=False)
        self.opening_decoder = Decoder(aggregator.settings, new_id)
        self.link_token = None if access.has_token else secrets.token_urlsafe(24)
        """Where no token is set, this fresh one allows operator actions until the server stops."""
        self._readers = CapacityLimiter(_MOST_READERS)
        self._started = time.monotonic()

    @property
    def has_weights(self) -> bool:
        """Whether the weights have been read once. Until then, their age is the process's."""
        return self.aggregator.age < time.monotonic() - self._started

    async def aside(self, read: Callable[[], _Result]) -> _Result:
        """Do a slow read on another thread, while this one goes on fusing."""
        return await to_thread.run_sync(read, limiter=self._readers)

    async def read(self, stream: str | None, read: Callable[[], _Result]) -> _Result:
        """Do as `aside` for what is asked of a stream, and refuse one that is unknown."""

        def checked() -> _Result:
            # Reading comes first, so that a lost Redis is told apart.
            found = read()
            if stream is not None and stream not in self.aggregator.streams():
                raise RefusedError(404, f"nothing is known of stream {stream!r}")
            return found

        return await self.aside(checked)

    async def change(self, write: Callable[[], _Result]) -> _Result:
        """Make a change on another thread. Feedback and operators do not wait for slow reads."""
        return await to_thread.run_sync(write)

    def check_operator(self, headers: Headers) -> None:
        """Refuse an operator action that a browser could have been tricked into sending.

        A browser repeats its sign-in unasked, but only our own pages can add a header to it.
        """
        given = headers.get(b"authorization", b"")
        if self.link_token is None:
            # The guard has checked the token, whether it came as a sign-in or as a bearer's.
            if not (self.access.is_operator(given) or b"x-requested-with" in headers):
                cause = "operator actions need the header Authorization: Bearer <token>"
                raise RefusedError(401, cause, {"WWW-Authenticate": "Bearer"})
        elif not secrets.compare_digest(given, f"Bearer {self.link_token}".encode()):
            raise RefusedError(
                403,
                "operator actions need a token: open the link that `ulara serve` printed when it "
                "last started, or start it with ULARA_TOKEN set",
            )


async def only_known_parameters(request: Request) -> None:
    """Refuse an unknown parameter, or a misspelt `stream` would get the default's answer."""
    known = [each.alias for each in request.scope["route"].dependant.query_params]
    if unknown := request.query_params.keys() - known:
        offered = f"it takes {', '.join(known)}" if known else "it takes none"
        raise RefusedError(422, f"{min(unknown)[:80]!r} is no parameter of this path; {offered}")
