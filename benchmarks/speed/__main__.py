"""Prints every comparison as a row of a Markdown table.

scripts/with-services python -m benchmarks.speed DATA_FOLDER [PART…]
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from benchmarks.speed import commands, core, footprint, growth, integrations, items, workloads
from benchmarks.speed.options import option_rows
from benchmarks.speed.timing import Row
from ulara.replay.inputs import read_messages
from ulara.schemas.codec import unpacked
from ulara.schemas.limits import Limits
from ulara.schemas.messages import Message

_REAL = ("covid-hybrid", "dl19-hybrid", "mq2008-agg", "trec3")
_MOST_REAL_ENTRIES = 200_000


def _real(collection: Path) -> Iterator[Message]:
    entries = 0
    for entry in islice(read_messages([collection / "runs"], Limits()), 1000):
        rankings = list(map(unpacked, entry.message.rankings))
        yield replace(entry.message, rankings=rankings)
        if (entries := entries + sum(len(each.items) for each in rankings)) > _MOST_REAL_ENTRIES:
            return


def _core(options: argparse.Namespace) -> Iterator[Row]:
    shapes = ((str(shape), workloads.requests(shape)) for shape in workloads.varied(options.seed))
    real = ((name, list(_real(options.data / name))) for name in _REAL)
    for cases in (shapes, real):
        for case, messages in cases:
            yield from core.core_rows(case, messages, options.top)
            yield from core.aggregator_rows(case, messages, options.top)


def _kafka(_: argparse.Namespace) -> Iterator[Row]:
    from benchmarks.speed.kafka import kafka_rows

    return kafka_rows()


def _latency(_: argparse.Namespace) -> Iterator[Row]:
    from benchmarks.speed.kafka import latency_rows

    return latency_rows()


def _producer(_: argparse.Namespace) -> Iterator[Row]:
    from benchmarks.producer import caller_costs, scratch_deployment

    with scratch_deployment() as config:
        for shape in workloads.STANDARD:
            ours, _, peer, _ = caller_costs(config, shape)
            yield Row("Producer, the caller's thread", str(shape), ours, peer, "µs", 1 / 1.5)


def _http(_: argparse.Namespace) -> Iterator[Row]:
    from benchmarks.speed.http import http_rows

    return http_rows()


_PARTS = {
    "core": _core,
    "hits": lambda options: items.hit_rows(options.top),
    "urls": lambda options: items.url_rows(options.data / "web-engines/log.jsonl.gz", options.top),
    "learning": lambda options: items.learning_rows(options.top),
    "texts": lambda options: items.text_rows(options.top),
    "options": lambda _: option_rows(),
    "integrations": lambda options: integrations.integration_rows(options.top),
    "kafka": _kafka,
    "latency": _latency,
    "producer": _producer,
    "http": _http,
    "replay": lambda options: commands.replay_rows(options.data / "trec3"),
    "compare": lambda options: commands.compare_rows(options.data / "dl19-hybrid"),
    "start": lambda _: commands.start_rows(),
    "footprint": lambda _: footprint.footprint_rows(),
    "methods": lambda _: growth.method_rows(),
    "growth": lambda _: growth.growth_rows(),
    "upkeep": lambda _: growth.upkeep_rows(),
}


def _line(row: Row) -> str:
    costs = (f"{cost:,.{0 if cost >= 100 else 1}f} {row.unit}" for cost in (row.ours, row.peer))
    verdict = "" if row.target is None else f"{row.target:.2g}×"
    verdict += ", **missed**" if row.target and row.ratio < row.target else ""
    return f"| {' | '.join([row.interface, row.case, *costs, f'{row.ratio:.2f}×', verdict])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of collections, each with runs/")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(_PARTS)}; all by default")
    parser.add_argument("--seed", type=int, default=0, help="for the shapes drawn at random")
    parser.add_argument("--top", type=int, help="items to emit in process; all by default")
    options = parser.parse_args()
    print("| Interface | Case | Ours | Peer | Ratio | Target |\n" + "| --- " * 6 + "|")
    for part in options.parts or _PARTS:
        for row in _PARTS[part](options):
            print(_line(row), flush=True)


if __name__ == "__main__":
    main()
