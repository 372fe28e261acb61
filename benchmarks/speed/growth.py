"""Costs that have no peer: each is set against our own at another size, or another method's."""

import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from msgspec.structs import replace

from benchmarks.speed import commands
from benchmarks.speed.core import Core, as_packed
from benchmarks.speed.timing import Row, cpu_seconds
from benchmarks.speed.workloads import Shape, requests
from ulara import Aggregator
from ulara.engine.local import LocalEngine
from ulara.fusion.method import REGISTRY
from ulara.schemas.codec import encode_json
from ulara.schemas.messages import Message
from ulara.schemas.settings import DEFAULT_METHOD, Settings

_BASE, _COUNT = Shape(8, 100), 200


def _many(shape: Shape, count: int, streams: int = 1) -> list[Message]:
    """Requests under different ids, which the streams take in turns."""
    distinct = cycle(requests(shape, 20 * shape.rankers * shape.depth))
    return [
        replace(message, request_id=str(number), stream=f"s{number % streams}")
        for number, message in enumerate(islice(distinct, count))
    ]


def _core(messages: list[Message], *, learn: bool = True, **settings: object) -> Core:
    return Core(list(map(as_packed, messages)), learn=learn, **settings)


def growth_rows() -> Iterator[Row]:
    """Learning and fusing, against ten times the cost of the smaller job."""
    base = _many(_BASE, _COUNT)
    tenfold = {
        "10 × the requests": _many(_BASE, 10 * _COUNT),
        "10 × the depth": _many(_BASE._replace(depth=1000), _COUNT),
        "10 × the streams, each as busy": _many(_BASE, 10 * _COUNT, streams=10),
        "10 × the rankers": _many(_BASE._replace(rankers=80), _COUNT),
    }
    small, *large = cpu_seconds(_core(base), *map(_core, tenfold.values()), rounds=3)
    for case, seconds in zip(tenfold, large, strict=True):
        target = 10 / 11 if "streams" in case else None
        yield Row("Growth from 8 × 100", case, 1e3 * seconds, 1e4 * small, "ms", target)

    aggregator, calls = Aggregator(), [each.rankings for each in _many(Shape(3, 20), 2000)]
    times = cpu_seconds(
        lambda: [aggregator.fuse(lists).items[0] for lists in calls],
        lambda: [aggregator.fuse(lists, learn=True).items[0] for lists in calls],
        lambda: [aggregator.learn(lists) for lists in calls],
    )
    fusing, *costs = (1e6 * seconds / len(calls) for seconds in times)
    for call, cost in zip(("fuse(learn=True)", "learn"), costs, strict=True):
        yield Row(f"{call}, against fuse alone", "3 × 20, one at a time", cost, fusing, "µs", None)

    with tempfile.TemporaryDirectory() as folder:
        log, peaks = Path(folder, "log.jsonl"), []
        for count in (60_000, 600_000):
            with log.open("wb") as file:
                file.writelines(encode_json(m) + b"\n" for m in _many(Shape(3, 5), count))
            arguments = "replay", log, "--output", log.with_name("fused.jsonl")
            peaks.append(commands.run(*commands.ULARA, *arguments).megabytes)
    yield Row("Growth of replay's memory", "600,000 requests, 60,000", *peaks[::-1], "MB", None)


def method_rows() -> Iterator[Row]:
    """Fusing with each method, against the default."""
    # BLAS's threads spin for a while after `markov`, which would count against the next method.
    others = [*sorted(REGISTRY.keys() - {DEFAULT_METHOD, "markov"}), "markov"]
    messages = _many(_BASE, _COUNT)
    *cores, last = (_core(messages, learn=False, method=name) for name in (DEFAULT_METHOD, *others))
    times = cpu_seconds(*cores) + cpu_seconds(last)
    default, *costs = (1e6 * seconds / _COUNT for seconds in times)
    for name, cost in zip(others, costs, strict=True):
        yield Row("Other methods, 8 × 100", name, cost, default, "µs", None)


def _taught(messages: list[Message]) -> LocalEngine:
    engine, times = LocalEngine(Settings()), [0.0] * len(messages)
    engine.learn(engine.partition.intake.admit(messages, times), times, fit_now=False)
    return engine


def upkeep_rows() -> Iterator[Row]:
    """Checkpoints and refits, against the half second in which a checkpoint is due."""
    for case, messages in {
        "1 stream of 256 rankers": _many(Shape(256, 20), 10),
        "1,000 streams of 8, all changed": _many(Shape(8, 20), 1000, streams=1000),
    }.items():
        (seconds,) = cpu_seconds(_taught(messages).partition.changes, rounds=1)
        yield Row("Checkpoint", case, 1e3 * seconds, 500, "ms", None)
    for shape in (_BASE, Shape(40, 100)):
        labelled = [
            replace(m, judgments={item: i % 3 for i, item in enumerate(m.rankings[0].items)})
            for m in _many(shape, _COUNT)
        ]
        (seconds,) = cpu_seconds(_taught(labelled).fitting("s0"), rounds=2)
        case = f"{_COUNT} requests, 100 labels each, {shape.rankers} rankers"
        yield Row("Refit, off the stream's thread", case, 1e3 * seconds, 500, "ms", None)
