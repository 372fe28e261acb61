"""How soon faults and recoveries are reported, and how often an alert is wrong.

python -m benchmarks.alerts DATA_FOLDER [COLLECTION…]

Streams are a collection's topics, drawn with replacement. Each request goes through a partition's
learner and the incident record, with default settings.
"""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.partitions import BLOCK, SECONDS_APART, SETTINGS, Source, Stream, broken, heads
from ulara.monitor.findings import DEGRADED, NEAR_COPY, RECOVERED
from ulara.replay.inputs import read_messages
from ulara.schemas.messages import Alert, Message

WARM_UP, PATIENCE, AFTERMATH = 1000, 2000, BLOCK
CASES = {
    "random": ("random", 1.0),
    "off-topic": ("off-topic", 1.0),
    "random on 30%": ("random", 0.3),
}


def until(stream: Stream, ranker: str, kind: str, *sources: Source) -> float:
    """Requests until that alert; infinite if it does not come. The stream runs on a while."""
    start = stream.sent
    while stream.sent < start + PATIENCE:
        for alert in filter(is_fault_or_recovery, stream.run(BLOCK, *sources)):
            if (alert.ranker, alert.kind) == (ranker, kind):
                number = round(alert.time / SECONDS_APART)
                stream.run(number + AFTERMATH - stream.sent, *sources)
                return number - start
    return float("inf")


def is_fault_or_recovery(alert: Alert) -> bool:
    """Real collections hold real near-copies, so those are counted apart."""
    return NEAR_COPY not in (alert.kind, alert.statistics.get("from"))


class Trial(NamedTuple):
    reported: float
    recovered: float | None
    blamed: int
    repeated: int


def trial(
    stream: Stream, ranker: str, healthy: list[Message], faulty: list[Message], share: float
) -> Trial:
    reported = until(stream, ranker, DEGRADED, (faulty, share), (healthy, 1 - share))
    recovered = until(stream, ranker, RECOVERED, (healthy, 1)) if reported <= PATIENCE else None
    faults = [a.ranker for a in stream.alerts if a.kind not in (NEAR_COPY, RECOVERED)]
    own = faults.count(ranker)
    return Trial(reported, recovered, len(faults) - own, max(own - 1, 0))


def spread(counts: Sequence[float]) -> str:
    """The median and the worst."""
    if not counts:
        return "–"
    pair = statistics.median(counts), max(counts)
    return " / ".join(f"{count:.0f}" if count <= PATIENCE else "never" for count in pair)


def fault_rows(
    messages: list[Message], healthy: list[Message], warm_up: int = WARM_UP
) -> Iterator[list[object]]:
    warmed = {partitions: Stream(partitions, seed=1) for partitions in (1, 4)}
    for partitions, stream in warmed.items():
        stream.run(warm_up * partitions, (healthy, 1))
    reported = {a.ranker for s in warmed.values() for a in s.alerts if is_fault_or_recovery(a)}
    names = sorted({ranking.ranker for m in messages for ranking in m.rankings} - reported)
    trials: dict[tuple[int, str], list[Trial]] = {(p, case): [] for p in warmed for case in CASES}
    for seed, ranker in enumerate(names):
        faulty = {
            fault: broken(messages, healthy, fault, ranker, seed)
            for fault in ("random", "off-topic")
        }
        for (partitions, case), results in trials.items():
            fault, share = CASES[case]
            results.append(
                trial(warmed[partitions].fork(seed), ranker, healthy, faulty[fault], share)
            )
    for (partitions, case), results in trials.items():
        yield [
            partitions,
            case,
            spread([each.reported for each in results]),
            f"{sum(each.recovered is None for each in results)} of {len(results)}",
            spread([each.recovered for each in results if each.recovered is not None]),
            sum(each.blamed for each in results),
            sum(each.repeated for each in results),
        ]


def healthy_rows(healthy: list[Message], requests: int) -> Iterator[list[object]]:
    for partitions in (1, 4):
        stream = Stream(partitions, seed=2 + partitions)
        stream.run(requests, (healthy, 1))
        faults = [a for a in stream.alerts if a.kind not in (NEAR_COPY, RECOVERED)]
        named = ", ".join(sorted({f"{alert.ranker} ({alert.kind})" for alert in faults}))
        copies = sum(alert.kind == NEAR_COPY for alert in stream.alerts)
        yield [partitions, requests, len(faults), named, copies]


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="collections, each with a folder of runs")
    parser.add_argument(
        "collections", nargs="*", default=["dl19-hybrid", "covid-hybrid", "robust03", "mq2008-agg"]
    )
    parser.add_argument("--healthy", type=int, default=100_000, help="requests with no fault")
    parser.add_argument(
        "--warm-up", type=int, default=WARM_UP, help="requests before a fault, for each partition"
    )
    options = parser.parse_args()
    show(
        "Collection", "Partitions", "Fault", "Reported", "Missed", "Recovered", "Blamed", "Repeats"
    )
    quiet = []
    for name in options.collections:
        messages = [
            entry.message for entry in read_messages([options.folder / name / "runs"], SETTINGS)
        ]
        healthy = heads(messages)
        for row in fault_rows(messages, healthy, options.warm_up):
            show(name, *row)
        quiet += [[name, *row] for row in healthy_rows(healthy, options.healthy)]
    print()
    show("Collection", "Partitions", "Healthy requests", "Alerts", "On", "Near-copies")
    for row in quiet:
        show(*row)


if __name__ == "__main__":
    main()
