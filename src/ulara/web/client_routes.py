"""The server's side of `Aggregator(server=URL)`."""

import asyncio
import inspect
import math
import time
from functools import partial

from msgspec import Raw
from starlette.types import Receive

from ulara.aggregator.operator import unknown_ranker_warning
from ulara.aggregator.remote import protocol
from ulara.aggregator.remote.protocol import Call, Outcome, Refusals
from ulara.engine.shipping import PlanFeed
from ulara.schemas.codec import encode
from ulara.schemas.errors import InvalidMessageError, UlaraError, UnavailableError
from ulara.schemas.messages import DEFAULT_STREAM, Message
from ulara.web.exchange import MSGPACK, Headers, Reply, read_typed
from ulara.web.guard import Shortcuts
from ulara.web.operator_routes import log_action
from ulara.web.service import NO_WEIGHTS_YET, Service

_REUSE_SECONDS = 0.05
"""Clients that ask within this time of each other share one look at the plans."""


def client_routes(service: Service) -> Shortcuts:
    """Return the handlers. Clients poll, so these bypass the router as fusing does."""
    clients = _Clients(service)
    return {
        ("POST", protocol.PLANS, b""): clients.plans,
        ("POST", protocol.MESSAGES, b""): clients.messages,
        ("POST", protocol.CALLS, b""): clients.call,
    }


class _Clients:
    def __init__(self, service: Service) -> None:
        self._service, self._aggregator = service, service.aggregator
        self._feed, self._publishing = PlanFeed(service.aggregator.settings), asyncio.Lock()
        self._published = -math.inf

    async def plans(self, headers: Headers, receive: Receive) -> Reply:
        cursor = await read_typed(str, headers, receive)
        # Equal weights must not replace the good ones that a client has from before a restart.
        if not self._service.has_weights:
            raise UnavailableError(NO_WEIGHTS_YET)
        age = self._aggregator.age
        async with self._publishing:
            if (now := time.monotonic()) > self._published + _REUSE_SECONDS:
                self._published = now
                await self._service.change(lambda: self._feed.publish(self._aggregator.plans()))
        return self._feed.since(cursor, age), MSGPACK

    async def messages(self, headers: Headers, receive: Receive) -> Reply:
        limit = self._aggregator.settings.max_message_bytes + 2 * protocol.BATCH_BYTES
        values = await read_typed(list[bytes], headers, receive, limit)
        return encode(await self._service.change(partial(self._learn, values))), MSGPACK

    def _learn(self, values: list[bytes]) -> Refusals:
        messages: dict[int, Message] = {}
        refusals = {}
        for position, value in enumerate(values):
            try:
                messages[position] = self._service.decoder.decode(value)
            except InvalidMessageError as error:
                refusals[position] = str(error)
        positions, causes = list(messages), self._aggregator.submit_many(list(messages.values()))
        return refusals | {positions[index]: cause for index, cause in causes.items()}

    async def call(self, headers: Headers, receive: Receive) -> Reply:
        call = await read_typed(Call, headers, receive)
        if call.name in protocol.READING_CALLS:
            return await self._service.aside(partial(self._outcome, call)), MSGPACK
        self._service.check_operator(headers)
        outcome = await self._service.change(partial(self._outcome, call))
        self._published = -math.inf
        return outcome, MSGPACK

    def _outcome(self, call: Call) -> bytes:
        try:
            inspect.signature(protocol.SERVER_CALLS[call.name]).bind(None, **call.arguments)
        except (KeyError, TypeError):
            raise InvalidMessageError(
                f"it has no such call as {call.name[:80]!r} with these arguments; upgrade it"
            ) from None
        try:
            value = getattr(self._aggregator, call.name)(**call.arguments)
        except UlaraError as error:
            return encode(Outcome(error=(type(error).__name__, str(error))))
        outcome = Outcome(Raw(encode(value)))
        if call.name not in protocol.READING_CALLS:
            log_action(call.name, call.arguments)
        if ranker := call.arguments.get("ranker"):
            stream = call.arguments.get("stream", DEFAULT_STREAM)
            outcome.warning = unknown_ranker_warning(self._aggregator, stream, ranker)
        return encode(outcome)
