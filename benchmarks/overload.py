"""`ulara serve` under heavy requests and stalled clients, and what it writes to disk. Linux only.

Each load has a server of its own on loopback, with the usual limit of 1,024 open files. The state
goes in the working directory, because writes to a folder in memory are not counted.
"""

import json
import resource
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

import httpx
from msgspec.structs import replace

from benchmarks.processes import bytes_written_by, megabytes_of
from benchmarks.speed.workloads import Shape, requests
from tests.web.processes import running
from tests.web.traffic import REQUEST
from ulara import Aggregator
from ulara.schemas.codec import encode

_MOST_MB, _MOST_KB_WRITTEN = 512, 250
_NO_TARGET = "100 × 10,000 distinct ids"
"""This is shown for scale. It is valid, and takes more than the target allows."""
_JSON = {"Content-Type": "application/json"}
_OPENING = b"POST /v1/fuse HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
_Load = Callable[[Any, ExitStack], str]


def _body(rankers: int, depth: int, **fields: Any) -> bytes:
    lists = [
        {"ranker": f"r{ranker}", "items": [f"{ranker}-{place}" for place in range(depth)]}
        for ranker in range(rankers)
    ]
    return json.dumps({"rankings": lists, **fields}, separators=(",", ":")).encode()


def _posting(rankers: int, depth: int, **fields: Any) -> _Load:
    def load(server: Any, _: ExitStack) -> str:
        body = _body(rankers, depth, **fields)
        posts = (server.post("/v1/fuse", content=body, headers=_JSON) for _ in range(3))
        return ", ".join(sorted({str(each.status_code) for each in posts}))

    return load


def _stalling(count: int, sent: Callable[[], bytes]) -> _Load:
    def load(server: Any, stack: ExitStack) -> str:
        data = sent()
        for _ in range(count):
            connection = socket.create_connection(("127.0.0.1", server.base_url.port), 60)
            with suppress(ConnectionError):
                stack.enter_context(connection).sendall(data)
        time.sleep(2)
        return "–"

    return load


def _posted(body: bytes, declared: int) -> bytes:
    return _OPENING + b"Content-Length: %d\r\n\r\n" % declared + body


def _unread() -> bytes:
    body = _body(8, 4000, explain=True)
    return _posted(body, len(body))


_LOADS: dict[str, _Load] = {
    "None": lambda *_: "–",
    "100 × 1,000 ids, `explain`": _posting(100, 1000, explain=True),
    "256 × 500 ids, `explain`": _posting(256, 500, explain=True),
    "256 × 500 ids, `explain`, `top` 3,000": _posting(256, 500, explain=True, top=3000),
    _NO_TARGET: _posting(100, 10_000),
    "60 uploads that stop just short of 16 MiB": _stalling(
        60, lambda: _posted(b" " * (2**24 - 1), 2**24)
    ),
    "60 unread answers to 8 × 4,000 ids, `explain`": _stalling(60, _unread),
    "2,000 idle connections": _stalling(2000, bytes),
}


@contextmanager
def _server(folder: str) -> Iterator[Any]:
    def usual_limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    with running("serve", folder=folder, preexec_fn=usual_limit) as server:
        yield server


def _slowest_probe(server: Any, is_done: Callable[[], bool]) -> float:
    """Ask for health and for a fusion, each on a new connection, and raise if either fails."""
    slowest = 0.0
    options: Any = {"base_url": server.base_url, "trust_env": False, "verify": False}
    with httpx.Client(headers={"Connection": "close"}, timeout=60, **options) as probe:
        while not (slowest and is_done()):
            started = time.monotonic()
            probe.get("/healthz").raise_for_status()
            slowest = max(slowest, time.monotonic() - started)
            probe.post("/v1/fuse", json=REQUEST).raise_for_status()
            time.sleep(0.05)
    return slowest


def memory() -> bool:
    """Print the server's peak memory under each load."""
    print("| Load | Status | Peak memory | Slowest `/healthz` |\n| --- | --- | --- | --- |")
    is_met = True
    for name, load in _LOADS.items():
        with ExitStack() as stack:
            server = stack.enter_context(_server(stack.enter_context(_folder())))
            loading = stack.enter_context(ThreadPoolExecutor(1)).submit(load, server, stack)
            slowest = _slowest_probe(server, loading.done)
            peak = megabytes_of(server.pid, "VmHWM")
            print(f"| {name} | {loading.result()} | {peak:.0f} MB | {slowest:.2f} s |", flush=True)
            is_met &= peak < _MOST_MB or name == _NO_TARGET
    return is_met


def disk(seconds: int = 30) -> bool:
    """Print what the server writes at one request a second, once its buffers are full."""
    print("| Requests | State file | Written |\n| --- | --- | --- |")
    is_met = True
    for shape in (Shape(3, 10), Shape(8, 100)):
        fresh = (
            replace(message, request_id=str(number), query=f"query {number % 3000}")
            for number, message in enumerate(cycle(requests(shape, 500_000)))
        )
        with _folder() as folder:
            state = Path(folder, "ulara.state")
            with Aggregator(state=state) as aggregator:
                for _ in range(100):
                    aggregator.submit_many([next(fresh) for _ in range(120)])
            with _server(folder) as server:
                written = []
                # The first save after a start writes the whole file, and is left out.
                for _ in range(5 + seconds):
                    written.append(bytes_written_by(server.pid))
                    headers = {"Content-Type": "application/msgpack"}
                    server.post(
                        "/v1/fuse", content=encode(next(fresh)), headers=headers
                    ).raise_for_status()
                    time.sleep(1)
                rate = (bytes_written_by(server.pid) - written[5]) / seconds / 1e3
            size = state.stat().st_size / 1e6
        print(f"| {shape.rankers} × {shape.depth} | {size:.0f} MB | {rate:.0f} kB/s |", flush=True)
        is_met &= 0 < rate < _MOST_KB_WRITTEN
    return is_met


def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".overload-", dir=Path.cwd())


if __name__ == "__main__":
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, hard), hard))
    parts = {"memory": memory, "disk": disk}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
