"""A web engine's real pages and clicks. Learn from the first ones, and reorder the later ones."""

import gzip
import json

from ulara import Aggregator


def _pages(path):
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


def measure(run):
    """The later clicks were made on the engine's own order, so this understates any gain."""
    folder, aggregator = run.folder / "real-clicks", Aggregator()
    for page in _pages(folder / "first.jsonl.gz"):
        fused = aggregator.fuse({"engine": page["shown"]}, query=page["query"], learn=True)
        aggregator.feedback(fused.request_id, shown=page["shown"], clicks=page["clicks"])
    best, every = [0, 0], [0, 0]
    for page in _pages(folder / "later.jsonl.gz"):
        if clicked := set(page["clicks"]).intersection(page["shown"]):
            ours = aggregator.fuse({"engine": page["shown"]}, query=page["query"]).items
            for side, order in enumerate((ours, page["shown"])):
                ranks = [1 / (order.index(item) + 1) for item in clicked]
                best[side] += max(ranks)
                every[side] += sum(ranks)
    name = "real clicks: reciprocal rank over the order shown"
    run.figure(f"{name}, of the highest click", best[0] / best[1] - 1, least=0.04)
    run.figure("  of every click", every[0] / every[1] - 1)
