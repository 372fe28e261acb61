"""HTTP fuse against the plain loop as a FastAPI route, and the dashboard at 60 rankers.

Each side is a process under the same Uvicorn settings, asked over loopback on one connection. Its
cost is the CPU time of the whole process, so that work on other threads counts too.
"""

import multiprocessing
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import count
from multiprocessing.connection import Connection
from unittest.mock import patch

import msgpack
import msgspec
from fastapi import FastAPI, Request, Response
from msgspec.structs import replace

from benchmarks.speed import peers
from benchmarks.speed.timing import Row
from benchmarks.speed.workloads import Shape, requests
from ulara import Aggregator
from ulara.monitor.history import POINTS, STEPS
from ulara.schemas.codec import encode, encode_json, packed
from ulara.telemetry.access import Access
from ulara.web.app import create_app
from ulara.web.server import server_for
from ulara.web.service import Service

_JSON, _MSGPACK = "application/json", "application/msgpack"
_TARGETS = {Shape(3, 20): 1, Shape(8, 100): 1.5}
_FORMS = {
    "JSON": (_JSON, encode_json),
    "MessagePack": (_MSGPACK, encode),
    "packed": (_MSGPACK, lambda m: encode(replace(m, rankings=list(map(packed, m.rankings))))),
}
_PATHS = {
    "HTTP fuse, learning": "/v1/fuse",
    "HTTP fuse, not learning": "/v1/fuse?learn=false",
    "The same through the router": "/v1/fuse?learn=0",
}
_ROUNDS, _REQUESTS = 5, 250
_CROWD = Shape(60, 20)
_REFRESH_MS = 2000


def _plain_app() -> FastAPI:
    app = FastAPI()

    @app.post("/v1/fuse")
    async def fuse(request: Request) -> Response:
        body = await request.body()
        if request.headers["content-type"] == _MSGPACK:
            return Response(peers.plain_loop(body, None), media_type=_MSGPACK)
        fused = peers.fused(msgspec.json.decode(body), None)
        return Response(msgspec.json.encode(fused), media_type=_JSON)

    return app


def _our_app(*, is_crowded: bool = False) -> object:
    aggregator = Aggregator()
    if is_crowded:
        # Three days of traffic, so that every tier of the history is full.
        ages = sorted({step * point for step in STEPS for point in range(POINTS)}, reverse=True)
        messages, now = requests(_CROWD, 8 * _CROWD.rankers * _CROWD.depth), time.time()
        for age in ages:
            with patch("time.time", return_value=now - age):
                for message in messages:
                    aggregator.learn(message.rankings)
    return create_app(Service(aggregator, Access("127.0.0.1", None)))


def _serve(make_app: Callable[[], object], pipe: Connection) -> None:
    server, listener = server_for(make_app()), socket.create_server(("127.0.0.1", 0))

    def report_cpu() -> None:
        try:
            while pipe.recv():
                pipe.send(time.process_time())
        except EOFError:
            server.should_exit = True

    pipe.send(listener.getsockname()[1])
    threading.Thread(target=report_cpu, daemon=True).start()
    server.run([listener])


class _Client:
    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._http = pipe, HTTPConnection("127.0.0.1", pipe.recv())

    def ask(self, path: str, body: bytes | None = None, media: str = _JSON) -> bytes:
        self._http.request("POST" if body else "GET", path, body, {"Content-Type": media})
        response = self._http.getresponse()
        if response.status != 200:
            raise AssertionError(f"{path}: {response.status} {response.read()!r}")
        return response.read()

    def cost(self, path: str, bodies: list, media: str = _JSON) -> tuple[float, list[bytes]]:
        """The server's CPU seconds for each request, and its answers."""
        self._http.close()  # It may have been idle for longer than the server keeps it.
        start = self._cpu()
        answers = [self.ask(path, body, media) for body in bodies]
        time.sleep(0.2)  # Work that was put off is charged too.
        return (self._cpu() - start) / len(bodies), answers

    def _cpu(self) -> float:
        self._pipe.send(True)
        return self._pipe.recv()


@contextmanager
def _served(make_app: Callable[[], object]) -> Iterator[_Client]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=[make_app, theirs], daemon=True)
    process.start()
    theirs.close()
    with closing(ours):
        yield _Client(ours)
    process.join()


def _lengths(answers: list[bytes], media: str) -> list[int]:
    decode = msgspec.json.decode if media == _JSON else msgpack.unpackb
    return [len(set(decode(answer)["items"])) for answer in answers]


def _fuse_rows(ours: _Client, peer: _Client, shape: Shape) -> Iterator[Row]:
    messages, numbers = requests(shape, _REQUESTS * shape.rankers * shape.depth), count()
    for form, (media, encoder) in _FORMS.items():
        plain = list(map(encode_json if media == _JSON else encode, messages))
        costs: dict[str, list[float]] = {name: [] for name in ("peer", *_PATHS)}
        for _ in range(_ROUNDS):
            seconds, expected = peer.cost("/v1/fuse", plain, media)
            costs["peer"].append(seconds)
            for name, path in _PATHS.items():
                # New ids each time, since a repeat is not learned from.
                fresh = [replace(m, request_id=f"{shape.depth}-{next(numbers)}") for m in messages]
                seconds, answers = ours.cost(path, list(map(encoder, fresh)), media)
                if _lengths(answers, media) != _lengths(expected, media):
                    raise AssertionError(f"{name} on {shape}: the output is incomplete")
                costs[name].append(seconds)
        for name in _PATHS:
            least = [1e6 * min(costs[each]) for each in (name, "peer")]
            yield Row(
                name,
                f"{shape}, {form}",
                *least,
                "µs",
                None if "router" in name else _TARGETS[shape],
            )


def http_rows() -> Iterator[Row]:
    """The dashboard has no peer, so it is set against the time between two refreshes."""
    with _served(_our_app) as ours, _served(_plain_app) as peer:
        for shape in _TARGETS:
            yield from _fuse_rows(ours, peer, shape)
        learned = msgspec.json.decode(ours.ask("/v1/weights"))["default"]["queries"]
        if learned != len(_TARGETS) * len(_FORMS) * _ROUNDS * _REQUESTS:
            raise AssertionError(f"HTTP fuse learned from only {learned} requests")
    with _served(partial(_our_app, is_crowded=True)) as ours:
        seconds, (page,) = min(ours.cost("/?span=3+days", [None]) for _ in range(_ROUNDS))
        if b"ranker-59" not in page:
            raise AssertionError("the dashboard is incomplete")
        yield Row("Dashboard page", "60 rankers, 3 days", 1e3 * seconds, _REFRESH_MS, "ms", None)
