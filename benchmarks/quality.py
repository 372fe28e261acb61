"""Measure the default method against RRF: clean, without scores, under faults, in small pools.

python -m benchmarks.quality DATA_FOLDER [--collections NAME…] [--seeds N]
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from ulara.engine.output import fuse_one
from ulara.replay.evaluation import TREC_DEPTH, Evaluator, means
from ulara.replay.faults import FAULTS, inject, only
from ulara.replay.inputs import read_messages, read_qrels
from ulara.replay.replayer import Replayer
from ulara.replay.timeline import as_entries
from ulara.schemas.codec import unpacked
from ulara.schemas.settings import DEFAULT_METHOD, Settings

SETTINGS = Settings(top=TREC_DEPTH)
POOL_SIZES, POOL_DRAWS = (3, 5, 10), 10


def collections_in(folder):
    return sorted(path.parent.name for path in folder.glob("*/qrels.txt"))


def load(folder):
    messages = [entry.message for entry in read_messages([folder / "runs"], SETTINGS)]
    return messages, Evaluator(read_qrels(folder / "qrels.txt"))


def rankers_of(messages):
    return sorted({ranking.ranker for message in messages for ranking in message.rankings})


def runs_of(messages, plans):
    """A run for each name that `plans(book, stream)` yields with a plan, fusing before learning."""
    replayer, runs = Replayer(SETTINGS), defaultdict(dict)
    for request in replayer.requests(as_entries(messages, "the benchmark"), singly=True):
        message = request.messages[0]
        for name, plan in plans(replayer.engine.planner, request.stream):
            runs[name][message.request_id] = fuse_one(request.requests, message, plan).items
    return runs


def measured(messages, evaluator, method=DEFAULT_METHOD):
    run = runs_of(messages, lambda planner, stream: [(method, planner.plan_for(stream, method))])[
        method
    ]
    return means(evaluator.evaluate(run))


def without_scores(messages, rankers):
    def stripped(ranking):
        return replace(ranking, scores=None) if ranking.ranker in rankers else ranking

    return [replace(each, rankings=list(map(stripped, each.rankings))) for each in messages]


def pairs_of(messages, evaluator, seeds):
    """By column, the default's figure and RRF's. A fault has one pair for each seed."""
    rankers, runs = rankers_of(messages), defaultdict(dict)
    ours, rrf = measured(messages, evaluator), measured(messages, evaluator, "rrf")
    pairs = {"MAP": [(ours["map"], rrf["map"])], "nDCG@10": [(ours["ndcg@10"], rrf["ndcg@10"])]}
    for column, stripped in (("No scores", rankers), ("Half with scores", rankers[1::2])):
        found = measured(without_scores(messages, stripped), evaluator)
        pairs[column] = [(found["map"], rrf["map"])]
    for message in messages:
        for ranking in message.rankings:
            runs[ranking.ranker][message.request_id] = unpacked(ranking).items
    quality = {ranker: means(evaluator.evaluate(run))["map"] for ranker, run in runs.items()}
    for fault in FAULTS:
        pairs[fault.capitalize()] = draws = []
        for seed in range(seeds):
            faulty = inject(messages, fault, seed=seed, quality=quality)
            healthy = measured(only(faulty.messages, faulty.healthy), evaluator, "rrf")
            draws.append((measured(faulty.messages, evaluator)["map"], healthy["map"]))
    return pairs


def small_pools(messages, evaluator):
    """The size of each of a few random pools of the rankers, and its two MAPs."""
    rankers, random = rankers_of(messages), np.random.default_rng(0)
    for size in (size for size in POOL_SIZES if size < len(rankers)):
        drawn = {frozenset(random.permutation(rankers)[:size].tolist()) for _ in range(POOL_DRAWS)}
        for names in drawn:
            pool = list(only(messages, names))
            yield size, (measured(pool, evaluator)["map"], measured(pool, evaluator, "rrf")["map"])


def gains(pairs):
    return [ours / baseline - 1 for ours, baseline in pairs]


def print_row(*cells):
    print(
        "|", " | ".join(f"{c:+.1%}" if isinstance(c, float) else c for c in cells), "|", flush=True
    )


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_quality(folders, seeds):
    columns = defaultdict(list)
    for folder in folders:
        pairs = pairs_of(*load(folder), seeds)
        if not columns:
            print_header("Collection", "RRF's MAP", *pairs)
        baseline = f"{pairs['MAP'][0][1]:.4f}"
        print_row(folder.name, baseline, *(fmean(gains(each)) for each in pairs.values()))
        for column, each in pairs.items():
            columns[column] += each
    print_row("Mean of ratios", "", *(fmean(gains(each)) for each in columns.values()))
    print_row("Ratio of means", "", *gains(np.sum(each, 0) for each in columns.values()))
    print_row("Worst single run", "", *(min(gains(each)) for each in columns.values()))


def print_small_pools(folders):
    by_size = defaultdict(list)
    for folder in folders:
        for size, pair in small_pools(*load(folder)):
            by_size[size].append(pair)
    print_header("Rankers", "Pools", "Mean", "Median", "Tenth percentile", "Worst")
    for size, pairs in by_size.items():
        found = gains(pairs)
        print_row(str(size), str(len(found)), fmean(found), *np.percentile(found, (50, 10, 0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME/runs/ and NAME/qrels.txt")
    parser.add_argument("--collections", nargs="+", help="default: all")
    parser.add_argument("--seeds", type=int, default=2, help="draws of each fault")
    options = parser.parse_args()
    names = options.collections or collections_in(options.folder)
    if not names:
        parser.error(f"{options.folder} has no folder with a qrels.txt")
    folders = [options.folder / name for name in names]
    print_quality(folders, options.seeds)
    print_small_pools(folders)


if __name__ == "__main__":
    main()
