"""Measure what clicks earn. The exit status is 1 if a bar is missed.

python -m benchmarks.clicks DATA_FOLDER [--only PART ...] [--case TEXT] [--lives N]
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from benchmarks.clicks import gains, holdout, kafka, limits, real
from benchmarks.traffic.collection import collections_in
from benchmarks.traffic.run import Run

PARTS = ("gains", "elsewhere", "real", "reversal", "bot", "holdout", "growth", "kafka")


def main():
    """Run the parts. `kafka` needs servers, so it runs only if it is named."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds hybrid-traffic, real-clicks, and the rest")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS[:-1])
    parser.add_argument("--case", nargs="+", default=[], help="texts that a case's name must have")
    parser.add_argument("--lives", type=int, default=4, help="for each case of `gains`")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", "-v", action="store_true", help="describe every life")
    given = parser.parse_args()
    names = collections_in(given.data)
    run = Run(given.data, names, None, given.seed, is_verbose=given.verbose, only=given.case)
    measures = {
        "gains": partial(gains.measure, lives=given.lives),
        "elsewhere": gains.measure_elsewhere,
        "real": real.measure,
        "reversal": limits.measure_reversal,
        "bot": limits.measure_bot,
        "holdout": holdout.measure,
        "growth": limits.measure_growth,
        "kafka": kafka.measure,
    }
    for part in given.only:
        measures[part](run)
    sys.exit(1 if run.missed else 0)


if __name__ == "__main__":
    main()
