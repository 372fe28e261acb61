"""Choose the default method's constants with one collection left out, and measure on that one.

python -m benchmarks.constants DATA_FOLDER
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from benchmarks.quality import collections_in, load, measured, print_header, print_row, runs_of
from ulara.fusion import robust_worth
from ulara.learning.robust import trust
from ulara.replay.evaluation import means

GRID = list(product((20.0, 30.0, 60.0), (1.0, 3.0), (2, 4, 6), (0.4, 0.65, 0.9)))
NAMES = ("Rank offset", "Most confidence", "Copy power", "Sound above")
SHIPPED = (
    robust_worth.RANK_OFFSET,
    robust_worth.MOST_CONFIDENCE,
    trust.COPY_POWER,
    trust.SOUND_ABOVE,
)


def plans(planner, stream):
    """None of these constants changes what is learned, so one pass serves them all."""
    for choice in dict.fromkeys([*GRID, SHIPPED]):
        offset, confidence, copy, sound = choice
        with (
            patch.multiple(robust_worth, RANK_OFFSET=offset, MOST_CONFIDENCE=confidence),
            patch.multiple(trust, COPY_POWER=copy, SOUND_ABOVE=sound),
        ):
            yield choice, planner.plan_for(stream)


def gains_by_choice(folder):
    messages, evaluator = load(folder)
    baseline = measured(messages, evaluator, "rrf")["map"]
    return {
        choice: means(evaluator.evaluate(run))["map"] / baseline - 1
        for choice, run in runs_of(messages, plans).items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME/runs/ and NAME/qrels.txt")
    folder = parser.parse_args().folder
    gains = {name: gains_by_choice(folder / name) for name in collections_in(folder)}
    if len(gains) < 2:
        parser.error("leaving one out needs at least two collections")

    print_header("Left out", *NAMES, "MAP against RRF", "With the shipped constants")
    held_out = []
    for name, own in gains.items():
        others = [each for other, each in gains.items() if other != name]
        totals = {choice: sum(each[choice] for each in others) for choice in GRID}
        best = max(totals, key=totals.get)
        held_out.append(own[best])
        print_row(name, *(f"{value:g}" for value in best), own[best], own[SHIPPED])
    overall = {
        choice: fmean(each[choice] for each in gains.values()) for choice in [*GRID, SHIPPED]
    }
    print_row("Mean", *[""] * len(NAMES), fmean(held_out), overall[SHIPPED])

    print_header("One constant changed", "Value", "Mean MAP against RRF", "Worst collection")
    for choice in GRID:
        changed = [at for at, value in enumerate(choice) if value != SHIPPED[at]]
        if len(changed) == 1:
            worst = min(each[choice] for each in gains.values())
            print_row(NAMES[changed[0]], f"{choice[changed[0]]:g}", overall[choice], worst)


if __name__ == "__main__":
    main()
