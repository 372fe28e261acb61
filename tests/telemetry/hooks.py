"""A webhook on loopback, which keeps what it is sent."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def listening():
    """It answers with its `answers` in turn, each a status and headers, and then with `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.is_open.wait()
            status, headers = server.answers.pop(0) if server.answers else (server.status, {})
            server.tries.append((time.monotonic(), self.headers["Authorization"]))
            if status < 300:
                server.posts.append(body)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.status, server.tries, server.posts = [], 202, [], []
        server.url, server.is_open = f"http://127.0.0.1:{server.server_port}/", threading.Event()
        server.is_open.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.is_open.set()
            server.shutdown()
