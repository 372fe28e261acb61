"""Measure learning from labels. The exit status is 1 if a bar is missed.

python -m benchmarks.feedback DATA_FOLDER [--only PART ...] [--splits N] [--judge URL]
"""

import argparse
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import get_args

from benchmarks.feedback import crafted, experiments, judged, small_pools
from benchmarks.feedback.collection import Collection
from benchmarks.traffic.collection import collections_in
from benchmarks.traffic.drivers.embedded import Embedded
from benchmarks.traffic.run import Run
from ulara.schemas.feedback import Base, Remedy

DEEP_PARTS = ("judgments", "clicks", "learners", "review", "pairs", "ranx")
PARTS = ("scores", "crafted", "judge", *DEEP_PARTS)
MOST_RANKERS_TO_PAIR = 6


def table(header, rows):
    """Print one."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print()


def measure(splits, parts, maps, lifts, pairs):
    """Add one collection's results. The slowest parts, and the pairs, take only the first split."""
    collection = splits[0]
    name, found = collection.name, {"rrf": collection.rrf_map}
    for part in ("judgments", "clicks"):
        if part in parts:
            each = list(map(getattr(experiments, part), splits))
            found |= {row: fmean(own[row] for own in each) for row in each[0]}
            if part == "judgments":
                found["judgments, worst split"] = min(own["judgments"] for own in each)
                found["judgments, first split"] = each[0]["judgments"]
    if "learners" in parts:
        found |= experiments.learners(collection)
    if "ranx" in parts:
        from benchmarks.feedback.peers import ranx_maps

        peers = ranx_maps(collection)
        found |= {f"ranx {method}": value for method, value in peers.items()}
        found["ranx, best in hindsight"] = max(peers.values())
    for row, value in found.items():
        maps[row][name] = value
    if "review" in parts:
        lifts[name] = fmean(map(experiments.review, splits))
    rankers = {r.ranker for each in collection.requests.values() for r in each.rankings}
    if "pairs" in parts and len(rankers) <= MOST_RANKERS_TO_PAIR:
        pairs += [(name, *pair) for pair in experiments.two_rankers(collection)]


def report(maps, lifts, pairs):
    """Gains are in percent of RRF's MAP."""
    rrf = maps.pop("rrf")
    gains = {row: {n: 100 * (v / rrf[n] - 1) for n, v in own.items()} for row, own in maps.items()}

    def cells(row):
        each = [f"{gains[row][name]:+.1f}" if name in gains[row] else "" for name in rrf]
        if len(gains[row]) < len(rrf):
            return [*each, "", ""]
        of_mean = 100 * (sum(maps[row].values()) / sum(rrf.values()) - 1)
        return [*each, f"{fmean(gains[row].values()):+.1f}", f"{of_mean:+.1f}"]

    table(
        ["% over RRF", *rrf, "mean gain", "gain of mean"],
        [["RRF's MAP", *(f"{value:.4f}" for value in rrf.values()), "", ""]]
        + [[row, *cells(row)] for row in gains if isinstance(row, str)],
    )
    if any(isinstance(row, tuple) for row in gains):
        table(
            ["Base", "Remedy", *(f"{noise:.0%} flipped" for noise in experiments.NOISES)],
            [
                [*learner, *(_spread(gains[*learner, noise]) for noise in experiments.NOISES)]
                for learner in product(get_args(Base), get_args(Remedy))
            ],
        )
    if lifts:
        values = [*lifts.values(), fmean(lifts.values())]
        table(["", *lifts, "mean"], [["Times chance", *(f"{value:.1f}" for value in values)]])
    if pairs:
        table(
            ["Collection", "Better", "Worse", "Their MAP", "Better one's share, by half"],
            [
                [*names, f"{high:.3f}, {low:.3f}", ", ".join(f"{share:.2f}" for share in shares)]
                for *names, high, low, shares in pairs
            ],
        )


def _spread(gains):
    return f"{fmean(gains.values()):+.1f} (worst {min(gains.values()):+.1f})"


def main():
    """Run the parts on every collection of the folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds NAME/runs/ and NAME/qrels.txt")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--splits", type=int, default=5, help="draws of halves, flips and clicks")
    parser.add_argument("--judge", metavar="URL", help="of rerank_server.py, for that part")
    parser.add_argument("--collections", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--verbose", "-v", action="store_true", help="describe every small pool")
    arguments = parser.parse_args()
    if not (names := arguments.collections or collections_in(arguments.data)):
        parser.error(f"{arguments.data} holds no NAME/qrels.txt")
    parts, run = arguments.only, Run(arguments.data, names, Embedded, is_verbose=arguments.verbose)
    if "scores" in parts:
        small_pools.measure(run)
    if "crafted" in parts:
        crafted.measure(run)
    if "judge" in parts and arguments.judge:
        judged.measure(run, arguments.judge)
    elif "judge" in parts:
        print("The judge is not measured: start rerank_server.py, and give --judge.")
    if not set(parts).isdisjoint(DEEP_PARTS):
        results = defaultdict(dict), {}, []
        for name in names:
            measure(Collection.splits(arguments.data / name, arguments.splits), parts, *results)
        report(*results)
    sys.exit(1 if run.missed else 0)


if __name__ == "__main__":
    main()
