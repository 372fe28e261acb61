"""Limits on what slow or idle clients can hold: time, memory and file descriptors.

Uvicorn has no time-out before a request is complete. This is the only module that reads its
protocol's undocumented attributes, and `pyproject.toml` bounds its version for them.
"""

import asyncio
import logging
import sys
from contextlib import suppress
from enum import Enum
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ulara.schemas.codec import encode_json
from ulara.schemas.counts import Counts
from ulara.web.exchange import Failure

_SWEEP_SECONDS = 1.0
_MOST_CONNECTIONS = 4096
_MOST_HEAD_BYTES = 2**20
_MOST_PIPELINED = 128
_REFUSAL = (
    b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
    b"connection: close\r\n\r\n%b"
)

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
        self._open: dict[Connection, None] = {}
        self._held: dict[Connection, int] = {}
        """Bytes by connection, with the one that made progress least recently first."""
        self._total = 0
        self._sweep: asyncio.TimerHandle | None = None
        self.dropped = Counts()

    def protocol(self) -> type[asyncio.Protocol]:
        """Return the class for Uvicorn to make each connection from."""
        return type("Connection", (Connection,), {"peers": self})

    def add(self, connection: "Connection") -> None:
        """Take a new connection. At the limit, a tenth of the others make room for it."""
        if len(self._open) >= self._most_open:
            waiting = [each for each in self._open if each.waits_for()]
            waiting.sort(key=lambda each: (each.sweeps_waited, each.cycle is None), reverse=True)
            for each in waiting[: self._most_open // 10 + 1] or [connection]:
                self.drop(each, 503, "too many connections are open")
        self._open[connection] = None
        self._sweep = self._sweep or connection.loop.call_later(_SWEEP_SECONDS, self._time_out)

    def remove(self, connection: "Connection") -> None:
        """Forget a connection that has ended."""
        self._open.pop(connection, None)
        self.release(connection)

    def hold(self, connection: "Connection", size: int) -> None:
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

    def release(self, connection: "Connection") -> None:
        """Count no more bytes against a connection."""
        self._total -= self._held.pop(connection, 0)
        connection.is_holding = False

    def drop(self, connection: "Connection", status: int, cause: str) -> None:
        """Close a connection at once. The first, the tenth and so on of each cause are logged."""
        connection.refuse(status, cause)
        self.remove(connection)
        if self.dropped.is_worth_logging(cause):
            log.warning("closed a connection (%d so far): %s", self.dropped[cause], cause)

    def _time_out(self) -> None:
        """Sweeps are counted in place of seconds, so that a busy server blames no client."""
        for each in list(self._open):
            wait = each.waits_for()
            is_same = each.last_seen == (wait, each.cycle)
            each.last_seen, each.sweeps_waited = (
                (wait, each.cycle),
                is_same * each.sweeps_waited + 1,
            )
            if wait and each.sweeps_waited > wait.value[1]:
                self.drop(each, 408, "the client took over {1} s to {0}".format(*wait.value))
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(_SWEEP_SECONDS, self._time_out) if self._open else None


class _HeadHolder:
    """One answer's transport, which sends the head with the body and so spares a system call."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.writelines((self._head, data))
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(HttpToolsProtocol):
    """A request that comes in one piece, and whose answer fits the socket, is never counted."""

    peers: Connections
    is_holding = False
    last_seen: object = None
    sweeps_waited = 0
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.peers.remove(self)
        self.last_seen = None
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        cycle = self.cycle
        if cycle is None or cycle.scope is not self.scope:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.peers.drop(self, 431, f"the headers are over {_MOST_HEAD_BYTES} bytes")
            else:
                self._hold(len(data))
        elif len(self.pipeline) > _MOST_PIPELINED:
            self.peers.drop(self, 429, f"over {_MOST_PIPELINED} requests are pipelined")
        elif cycle.more_body and not cycle.response_complete:
            self._hold(len(data))

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        # Other answers may have no body, or begin with a line that the client waits for.
        if self.scope["method"] == "POST" and not self.expect_100_continue:
            self.cycle.transport = _HeadHolder(self.transport)  # type: ignore[assignment]

    def on_response_complete(self) -> None:
        if self.is_holding and not self.flow.write_paused:
            self._release()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._release()
        self._hold(self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self._release()

    def waits_for(self) -> _Wait | None:
        """Return what the client has yet to do, or None if it is the server's turn."""
        if self.transport.get_write_buffer_size():
            return _Wait.READ
        if self.cycle is None or self.cycle.response_complete:
            return _Wait.HEAD
        return _Wait.BODY if self.cycle.more_body and not self.pipeline else None

    def refuse(self, status: int, cause: str) -> None:
        """Close without waiting for the client, and say why if it is in mid-request."""
        is_unanswered = self.cycle is None or self.cycle.scope is not self.scope
        is_unanswered = is_unanswered or not self.cycle.response_started
        can_write = not (self.transport.is_closing() or self.transport.get_write_buffer_size())
        if self.scope and is_unanswered and can_write:
            body, phrase = encode_json(Failure(cause)), HTTPStatus(status).phrase.encode()
            self.transport.write(_REFUSAL % (status, phrase, len(body), body))
            # Aborting now could discard the refusal, which some event loops write a moment later.
            self.transport.close()
            self.loop.call_later(_SWEEP_SECONDS, self.transport.abort)
        else:
            self.transport.abort()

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
