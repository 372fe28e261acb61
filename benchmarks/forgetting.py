"""How soon a ranker that turns random loses its weight, and how soon it has it back once mended.

python -m benchmarks.forgetting DATA_FOLDER [COLLECTION…]
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.partitions import Stream, broken, heads
from benchmarks.quality import load, print_header, print_row

PARTITIONS = (1, 4, 32)
TO_LOSE, TO_REGAIN, STEP = 200, 500, 10


def follow(stream, requests, messages, ranker):
    """The ranker's weight, every few requests."""
    weights = []
    for _ in range(requests // STEP):
        stream.run(STEP, (messages, 1))
        weights.append(stream.weights()[ranker])
    return np.array(weights)


def requests_until(holds):
    """From when it holds to the end, for every ranker."""
    holds = holds.all(0)
    return str(STEP * (np.flatnonzero(~holds).max(initial=-1) + 2)) if holds[-1] else "never"


def rows(messages, warm_up):
    healthy = heads(messages)
    for partitions in PARTITIONS:
        warmed, lost, back = Stream(partitions, seed=0), [], []
        warmed.run(warm_up, (healthy, 1))
        for seed, (ranker, usual) in enumerate(warmed.weights().items()):
            stream, faulty = warmed.fork(seed), broken(messages, healthy, "random", ranker, seed)
            lost.append(follow(stream, TO_LOSE, faulty, ranker) / usual)
            back.append(follow(stream, TO_REGAIN, healthy, ranker) / usual)
        lost, back = np.array(lost), np.array(back)
        yield (
            *(str(partitions), f"{lost[:, -1].max():.1%}", requests_until(lost < 0.1)),
            *(f"{back[:, -1].min():.0%}", requests_until(back > 0.5)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds NAME/runs/ and NAME/qrels.txt")
    parser.add_argument("collections", nargs="*", default=["covid-hybrid", "dl19-hybrid"])
    parser.add_argument("--warm-up", type=int, default=100_000, help="requests before a break")
    options = parser.parse_args()
    print_header(
        *("Collection", "Partitions", f"Left after {TO_LOSE}", "Requests to under 10%"),
        *(f"Back after {TO_REGAIN}", "Requests to over 50%"),
    )
    for name in options.collections:
        for row in rows(load(options.folder / name)[0], options.warm_up):
            print_row(name, *row)


if __name__ == "__main__":
    main()
