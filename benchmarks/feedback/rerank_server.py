"""A cross-encoder behind Cohere's rerank API, on this machine, for the benchmark's judge.

Run it in an environment of its own, with sentence-transformers and without ulara:

python benchmarks/feedback/rerank_server.py CACHE_FILE [--port N]

It uses one thread. Each pair's score and CPU time are cached, so a second run costs nothing and
reports the same CPU. A GET answers with the pairs and the CPU seconds of all requests so far.
"""

import argparse
import hashlib
import json
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
IDLE_SECONDS = 600


@cache
def model():
    """The model is loaded only if some pair is not in the cache."""
    import torch
    from sentence_transformers import CrossEncoder

    torch.set_num_threads(1)
    return CrossEncoder(MODEL, device="cpu")


class Scorer:
    """Scores pairs, and adds up what they cost."""

    def __init__(self, path):
        self._path = path
        self._known = json.loads(path.read_text()) if path.exists() else {}
        self.totals = {"pairs": 0, "cpu_seconds": 0.0}

    def scores(self, query, texts):
        """One score for each text."""
        keys = [hashlib.sha256(json.dumps([query, text]).encode()).hexdigest() for text in texts]
        if new := {k: text for k, text in zip(keys, texts, strict=True) if k not in self._known}:
            predict, started = model().predict, time.process_time()
            found = predict([(query, text) for text in new.values()], batch_size=4)
            each = (time.process_time() - started) / len(new)
            self._known |= {k: (float(x), each) for k, x in zip(new, found, strict=True)}
            self._path.write_text(json.dumps(self._known))
        self.totals["pairs"] += len(keys)
        self.totals["cpu_seconds"] += sum(self._known[key][1] for key in keys)
        return [self._known[key][0] for key in keys]


class Handler(BaseHTTPRequestHandler):
    """Serves the scorer of its server."""

    def do_POST(self):
        """Rerank, best first."""
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        scores = self.server.scorer.scores(body["query"], body["documents"])
        ranked = sorted(enumerate(scores), key=lambda each: -each[1])
        self._answer({"results": [{"index": i, "relevance_score": score} for i, score in ranked]})

    def do_GET(self):
        """Give the totals."""
        self._answer(self.server.scorer.totals)

    def _answer(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        """Stay quiet."""


class Server(HTTPServer):
    """Ends by itself once it has been idle for long."""

    timeout = IDLE_SECONDS

    def handle_timeout(self):
        """Stop."""
        raise SystemExit


def main():
    """Serve on the loopback address."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--port", type=int, default=8765)
    arguments = parser.parse_args()
    with Server(("127.0.0.1", arguments.port), Handler) as server:
        server.scorer = Scorer(arguments.cache)
        while True:
            server.handle_request()


if __name__ == "__main__":
    main()
