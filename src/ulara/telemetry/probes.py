"""`/metrics`, `/healthz` and `/readyz` on a thread, for processes that have no web server."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from ulara.schemas.serving import ServingSettings
from ulara.telemetry.access import Access
from ulara.telemetry.metrics import CONTENT_TYPE, Metrics

log = logging.getLogger(__name__)


@contextmanager
def probes(
    settings: ServingSettings, metrics: Metrics, why_unready: Callable[[], str | None]
) -> Iterator[None]:
    """Serve the three paths for as long as the block lasts, if `metrics_port` is set.

    `why_unready` gives None when the process is ready. Anyone may read its text.
    """
    if settings.metrics_port is None:
        yield
        return
    access = Access(settings.metrics_host, settings.token)

    class Handler(_Handler):
        def answer(self, path: str) -> tuple[int, bytes]:
            if path == "/healthz":
                return 200, b"ok\n"
            if path == "/readyz":
                reason = why_unready()
                return (503, f"{reason}\n".encode()) if reason else (200, b"ready\n")
            headers = {name.lower().encode(): text.encode() for name, text in self.headers.items()}
            if refusal := access.refusal(headers, self.request_version.removeprefix("HTTP/")):
                return refusal[0], f"{refusal[1]}\n".encode()
            return (200, metrics.text()) if path == "/metrics" else (404, b"not found\n")

    with ThreadingTCPServer(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.daemon_threads = access.listen(settings.metrics_port), True
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info("metrics are on %s port %d", settings.metrics_host, settings.metrics_port)
        try:
            yield
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler, ABC):
    timeout = 10

    @abstractmethod
    def answer(self, path: str) -> tuple[int, bytes]:
        """Return the status and the body for a path."""

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        status, body = self.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Log nothing, since probes come every few seconds."""
