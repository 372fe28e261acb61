"""Measure the default method and the monitor on realistic traffic, each figure beside its bar.

python -m benchmarks.traffic DATA_FOLDER [PART…]

The exit status is 1 if a bar is missed.
"""

import argparse
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks.traffic.collection import CACHE, collections_in
from benchmarks.traffic.drivers.embedded import Embedded
from benchmarks.traffic.drivers.partitions import Partitions
from benchmarks.traffic.parts import (
    bursts,
    deep_pools,
    healthy,
    hybrid,
    incidents,
    kafka_delay,
    probes,
    repeats,
    small_pools,
    swap,
    web_engines,
)
from benchmarks.traffic.run import Run

_PARTITIONS = 4
PARTS = {
    "faults": hybrid.measure_faults,
    "partial-faults": hybrid.measure_partial_faults,
    "harmless": hybrid.measure_harmless,
    "further-faults": partial(hybrid.measure_faults, part="further-faults"),
    "further-harmless": partial(hybrid.measure_harmless, part="further-harmless"),
    "probes": probes.measure,
    "kafka-delay": kafka_delay.measure,
    "small-pools": small_pools.measure,
    "repeats": repeats.measure,
    "bursts": bursts.measure,
    "incidents": incidents.measure,
    "swap": swap.measure,
    "healthy": healthy.measure,
    "web-engines": web_engines.measure,
    "deep-pools": deep_pools.measure,
    "deep-faults": deep_pools.measure_faults,
    "short-lists": deep_pools.measure_short_lists,
}


def numbers(text):
    """The numbers in a text such as `3,10-19`."""
    spans = [list(map(int, span.split("-"))) for span in text.split(",")]
    return [number for span in spans for number in range(span[0], span[-1] + 1)]


def drivers(options):
    """A context that gives a function from settings to a new driver."""
    partitions = options.partitions or _PARTITIONS
    if options.kafka:
        from benchmarks.traffic.drivers.kafka import kafka_drivers

        return kafka_drivers(partitions, options.keyed)
    if options.partitions or options.keyed:
        return nullcontext(partial(Partitions, partitions=partitions, is_keyed=options.keyed))
    return nullcontext(Embedded)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path, help="holds the collections, hybrid-traffic/ and web-engines/")
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    add("--collections", nargs="+", metavar="NAME", help="default: all")
    add("--seed", type=int, default=0, help="draws other pools, traffic and faults")
    add("--cases", type=numbers, help="run only these, such as 3,10-19, and show their alerts")
    add("--only", action="append", default=[], metavar="TEXT", help="run the cases so named")
    add("--cache", type=Path, default=CACHE, help="a folder that keeps lists between runs")
    add("--verbose", "-v", action="store_true", help="describe every case")
    add("--healthy", type=int, default=Run.healthy_requests, help="requests in that part")
    add("--partitions", type=int, help="spread each stream over so many, in this process")
    add("--kafka", action="store_true", help="use real learners; run under scripts/with-services")
    add("--keyed", action="store_true", help="send each stream to just one of the partitions")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if not (names := options.collections or collections_in(options.folder)):
        parser.error(f"{options.folder} has no folder with a qrels.txt")
    with drivers(options) as new_driver:
        choices = options.seed, options.cases, options.verbose, options.healthy
        run = Run(options.folder, names, new_driver, *choices, options.only, options.cache)
        for part in options.parts or PARTS:
            print(f"\n{part}", flush=True)
            start = time.process_time()
            PARTS[part](run)
            print(f"({time.process_time() - start:.0f} s of CPU)")
    sys.exit(1 if run.missed else 0)


if __name__ == "__main__":
    main()
