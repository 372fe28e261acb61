"""Limits on what slow or idle clients can hold: time, memory and file descriptors.

Uvicorn has no time-out before a request is complete. So each connection counts its own requests,
from httptools' callbacks, and their answers, from the app's calls.
"""

import asyncio
import logging
import sys
from contextlib import suppress
from enum import Enum
from http import HTTPStatus
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ulara.schemas.codec import encode_json
from ulara.schemas.counts import OutcomeCounts
from ulara.web.exchange import Failure

_SWEEP_SECONDS = 1.0
_MOST_CONNECTIONS = 4096
_MOST_HEAD_BYTES = 2**20
_MOST_PIPELINED = 128
_REFUSAL = (
    b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
    b"connection: close\r\n\r\n%b"
)

_Addresses = tuple[Any, Any]
"""The host and port of a connection's client, and those of its server."""

log = logging.getLogger(__name__)


class _Wait(Enum):
    """What the server can wait for a client to do, and for how many sweeps."""

    HEAD = "send a request's headers", 10
    BODY = "send a request's body", 30
    READ = "read an answer", 30


class Connections:
    """All of one server's connections. When room runs out, the most idle client loses its own.

    Args:
        most_bytes: How much all unfinished uploads and unread answers may hold together.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._most_open = most_bytes, _allowed_connections()
        self._open: dict[_Addresses, BoundedConnection] = {}
        self._held: dict[BoundedConnection, int] = {}
        """Bytes by connection, with the one that made progress least recently first."""
        self._total = 0
        self._sweep: asyncio.TimerHandle | None = None
        self.dropped = OutcomeCounts()

    def protocol(self) -> type[asyncio.Protocol]:
        """Return the class for Uvicorn to make each connection from."""
        return type("BoundedConnection", (BoundedConnection,), {"peers": self})

    def counting(self, app: ASGIApp) -> ASGIApp:
        """Return the app that Uvicorn is to serve, which tells each connection of its answers."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            connection = self._open.get((scope["client"], scope["server"]))
            try:
                await app(scope, receive, send)
            finally:
                if connection:
                    connection.answered()

        return counted

    def add(self, connection: "BoundedConnection") -> None:
        """Take a new connection. At the limit, a tenth of the others make room for it."""
        if len(self._open) >= self._most_open:
            waiting = [each for each in self._open.values() if each.waits_for()]
            waiting.sort(key=lambda each: (each.sweeps_waited, not each.heads), reverse=True)
            for each in waiting[: self._most_open // 10 + 1] or [connection]:
                self.drop(each, 503, "too many connections are open")
        self._open[connection.addresses] = connection
        if not self._sweep:
            self._sweep = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._time_out)

    def remove(self, connection: "BoundedConnection") -> None:
        """Forget a connection that has ended."""
        if self._open.get(connection.addresses) is connection:
            del self._open[connection.addresses]
        self.release(connection)

    def hold(self, connection: "BoundedConnection", size: int) -> None:
        """Count more bytes against a connection, and drop others if the total is too large."""
        self._held[connection] = self._held.pop(connection, 0) + size
        self._total += size
        if self._total > self._most_bytes:
            # One answer may be larger than the whole allowance, so it is never its own victim.
            for each in list(self._held):
                wait = each.waits_for()
                if wait and not (each is connection and wait is _Wait.READ):
                    self.drop(each, 503, "unfinished uploads and unread answers fill the memory")
                if self._total <= self._most_bytes:
                    break

    def release(self, connection: "BoundedConnection") -> None:
        """Count no more bytes against a connection."""
        self._total -= self._held.pop(connection, 0)
        connection.is_holding = False

    def drop(self, connection: "BoundedConnection", status: int, cause: str) -> None:
        """Close a connection at once. The first, the tenth and so on of each cause are logged."""
        connection.refuse(status, cause)
        self.remove(connection)
        if self.dropped.is_worth_logging(cause):
            log.warning("closed a connection (%d so far): %s", self.dropped[cause], cause)

    def _time_out(self) -> None:
        """Sweeps are counted in place of seconds, so that a busy server blames no client."""
        for each in list(self._open.values()):
            wait = each.waits_for()
            is_same, each.last_seen = each.last_seen == (wait, each.heads), (wait, each.heads)
            each.sweeps_waited = each.sweeps_waited + 1 if is_same else 1
            if wait and each.sweeps_waited > wait.value[1]:
                self.drop(each, 408, "the client took over {1} s to {0}".format(*wait.value))
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(_SWEEP_SECONDS, self._time_out) if self._open else None


class BoundedConnection(HttpToolsProtocol):
    """One HTTP connection, which tells `Connections` how much memory it holds.

    A request that comes in one piece, and whose answer fits the socket, is never counted.
    """

    peers: Connections
    addresses: _Addresses
    is_holding = False
    last_seen: object = None
    sweeps_waited = 0
    heads = 0
    """So many requests have sent their headers. Of those, `_bodies` have sent all the rest."""
    _bodies = _answers = _head_bytes = 0
    _is_in_head = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._socket: asyncio.Transport = transport
        client, server = map(transport.get_extra_info, ("peername", "sockname"))
        self.addresses = client and client[:2], server and server[:2]
        self.peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.peers.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._is_in_head or not self.heads:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.peers.drop(self, 431, f"the headers are over {_MOST_HEAD_BYTES} bytes")
            else:
                self._hold(len(data))
        elif self.heads - self._answers > 1 + _MOST_PIPELINED:
            self.peers.drop(self, 429, f"over {_MOST_PIPELINED} requests are pipelined")
        elif self.heads > self._bodies and self.heads > self._answers:
            self._hold(len(data))

    def on_message_begin(self) -> None:
        self._is_in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._is_in_head, self.heads = False, self.heads + 1
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._bodies += 1
        super().on_message_complete()

    def answered(self) -> None:
        """Note that the app is done with the oldest request."""
        self._answers += 1
        if self.is_holding and not self._socket.get_write_buffer_size():
            self._release()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._release()
        self._hold(self._socket.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._release()

    def waits_for(self) -> _Wait | None:
        """Return what the client has yet to do, or None if it is the server's turn."""
        if self._socket.get_write_buffer_size():
            return _Wait.READ
        if self._answers == self.heads:
            return _Wait.HEAD
        return _Wait.BODY if self._answers == self._bodies else None

    def refuse(self, status: int, cause: str) -> None:
        """Close without waiting for the client, and say why if it is in mid-request."""
        socket = self._socket
        is_unanswered = self._is_in_head or self.heads > self._answers
        if is_unanswered and not (socket.is_closing() or socket.get_write_buffer_size()):
            body, phrase = encode_json(Failure(cause)), HTTPStatus(status).phrase.encode()
            socket.write(_REFUSAL % (status, phrase, len(body), body))
            # Aborting now could discard the refusal, which some event loops write a moment later.
            socket.close()
            asyncio.get_running_loop().call_later(_SWEEP_SECONDS, socket.abort)
        else:
            socket.abort()

    def _hold(self, size: int) -> None:
        self.is_holding = True
        self.peers.hold(self, size)

    def _release(self) -> None:
        self._head_bytes = 0
        self.peers.release(self)


def _allowed_connections() -> int:
    """Raise the limit on open files if need be, and keep half of it for all else."""
    if sys.platform == "win32":
        return _MOST_CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _MOST_CONNECTIONS
    if 0 <= soft < wanted:
        wanted = min(wanted, hard) if hard >= 0 else wanted
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
    return _MOST_CONNECTIONS
