"""How soon faults and recoveries are reported, and how often an alert is wrong.

python -m benchmarks.alerts DATA_FOLDER [COLLECTION…]

Streams are a collection's topics, drawn with replacement. The lists are read once; each request
then goes through a partition's learner and the incident record, with default settings.
"""

import argparse
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ulara.engine.incidents import settle
from ulara.engine.intake import Group
from ulara.engine.learner import Learner
from ulara.engine.tally import Tally
from ulara.fusion.batch import Batch, Requests
from ulara.monitor.findings import DEGRADED, NEAR_COPY, RECOVERED
from ulara.replay.faults import break_rankers
from ulara.replay.inputs import read_messages
from ulara.schemas.messages import Alert, Message
from ulara.schemas.settings import Settings

SETTINGS = Settings()
WARM_UP, PATIENCE, AFTERMATH = 1000, 2000, 100
MOST_RANKERS = 17
SECONDS_APART = 0.001
CASES = {
    "random": ("random", 1.0),
    "off-topic": ("off-topic", 1.0),
    "random on 30%": ("random", 0.3),
}


def read(messages: Sequence[Message]) -> list[Group]:
    batch = Batch(SETTINGS)
    if faults := batch.load([message.rankings for message in messages]):
        raise ValueError(faults)
    return [
        Group(message.stream, Requests(batch, at, at + 1), [message], [0])
        for at, message in enumerate(messages)
    ]


class Stream:
    """Partitions that share one incident record."""

    def __init__(self, partitions: int, seed: int) -> None:
        self.learners = [Learner(SETTINGS, Tally()) for _ in range(partitions)]
        self.record: bytes | None = None
        self.sent, self.rng = 0, random.Random(seed)
        self.alerts: list[Alert] = []

    def fork(self, seed: int) -> "Stream":
        forked = Stream(len(self.learners), seed)
        forked.record, forked.sent = self.record, self.sent
        for theirs, ours in zip(forked.learners, self.saved, strict=True):
            theirs.restore(ours)
        return forked

    def save(self) -> None:
        self.saved = [learner.changes() for learner in self.learners]

    def send(self, *sources: tuple[Sequence[Group], float]) -> list[Alert]:
        """One request, from one of the sources by their weights."""
        groups = self.rng.choices(*zip(*sources, strict=True))[0]
        partition, alerts = self.rng.randrange(len(self.learners)), []
        self.sent += 1
        time = self.sent * SECONDS_APART
        for finding in self.learners[partition].learn(self.rng.choice(groups), [time]):
            self.record, emitted = settle(self.record, partition, finding)
            alerts += emitted
        self.alerts += alerts
        return alerts

    def run(self, requests: int, *sources: tuple[Sequence[Group], float]) -> None:
        for _ in range(requests):
            self.send(*sources)

    def until(self, ranker: str, kind: str, *sources: tuple[Sequence[Group], float]) -> float:
        """Requests until that alert; infinite if it does not come. The stream runs on a while."""
        for count in range(1, PATIENCE + 1):
            alerts = filter(is_fault_or_recovery, self.send(*sources))
            if any((alert.ranker, alert.kind) == (ranker, kind) for alert in alerts):
                self.run(AFTERMATH, *sources)
                return count
        return float("inf")


def is_fault_or_recovery(alert: Alert) -> bool:
    """Real collections hold real near-copies, so those are counted apart."""
    return NEAR_COPY not in (alert.kind, alert.evidence.get("from"))


class Trial(NamedTuple):
    reported: float
    recovered: float | None
    blamed: int
    repeated: int


def trial(
    stream: Stream, ranker: str, healthy: list[Group], faulty: list[Group], share: float
) -> Trial:
    reported = stream.until(ranker, DEGRADED, (faulty, share), (healthy, 1 - share))
    recovered = stream.until(ranker, RECOVERED, (healthy, 1)) if reported <= PATIENCE else None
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
    messages: list[Message], healthy: list[Group], warm_up: int = WARM_UP
) -> Iterator[list[object]]:
    warmed = {partitions: Stream(partitions, seed=1) for partitions in (1, 4)}
    for partitions, stream in warmed.items():
        stream.run(warm_up * partitions, (healthy, 1))
        stream.save()
    reported = {a.ranker for s in warmed.values() for a in s.alerts if is_fault_or_recovery(a)}
    names = sorted({ranking.ranker for m in messages for ranking in m.rankings} - reported)
    trials: dict[tuple[int, str], list[Trial]] = {(p, case): [] for p in warmed for case in CASES}
    for seed, ranker in enumerate(random.Random(0).sample(names, min(len(names), MOST_RANKERS))):
        faulty = {
            fault: read(list(break_rankers(messages, fault, ranker, seed=seed)))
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


def healthy_rows(healthy: list[Group], requests: int) -> Iterator[list[object]]:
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
        healthy = read(messages)
        for row in fault_rows(messages, healthy, options.warm_up):
            show(name, *row)
        quiet += [[name, *row] for row in healthy_rows(healthy, options.healthy)]
    print()
    show("Collection", "Partitions", "Healthy requests", "Alerts", "On", "Near-copies")
    for row in quiet:
        show(*row)


if __name__ == "__main__":
    main()
