import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


def scored(texts, name):
    """A text begins with its score, and the results come in another order than the texts."""
    return [{"index": at, name: float(text.split()[0])} for at, text in enumerate(texts)][::-1]


def cohere(body):
    return 200, {"results": scored(body["documents"], "relevance_score")}


class Rerank(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.headers["Authorization"], body))
        status, answer, *waits = self.server.answer or self.server.form(body)
        self.send_response(status)
        for wait in waits:
            self.send_header("Retry-After", wait)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    """It gives its fixed `answer` if it has one, and otherwise asks the function `form`."""
    with HTTPServer(("127.0.0.1", 0), Rerank) as server:
        server.calls, server.answer, server.form = [], None, cohere
        server.url = f"http://127.0.0.1:{server.server_port}/v1/rerank"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
