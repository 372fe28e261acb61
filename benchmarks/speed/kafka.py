"""The workers on a real broker, against Quix Streams and against a bare echo. It needs Linux.

Every rival is a process that has started and warmed up before anything is counted.
"""

import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import OffsetSpec

from benchmarks.processes import cpu_seconds_of
from benchmarks.soak import PARTITIONS, committed, is_shared
from benchmarks.speed import workloads
from benchmarks.speed.kafka_peers import produce
from benchmarks.speed.timing import Row
from tests.services.pair import started_services
from tests.worker.deployment import Deployment, eventually
from ulara.kafka.clients import kafka_options, kafka_producer
from ulara.kafka.records import content_headers
from ulara.schemas.codec import packed
from ulara.schemas.messages import Message
from ulara.schemas.servers import Topic
from ulara.schemas.topics import MSGPACK_CONTENT_TYPE

_ROOT = Path(__file__).parents[2]
_PYTHONS = {"quix": _ROOT / ".venv-quix/bin/python", "echo": sys.executable}
_BACKLOG_ENTRIES, _COST_OF_TEXTS = 3_000_000, 10
# `Producer` compresses. The example that publishes JSON does not, but others may.
_FORMS = [("msgpack", "lz4"), ("json", "none"), ("json", "lz4")]
_ROUNDS = 4
_LIVE_ROUNDS, _LIVE_SECONDS = 5, 3
_PATIENCE = 120
_MOST_AT_ONCE = 500


def _id_of(item: str | dict) -> str:
    return item["id"] if isinstance(item, dict) else item


class Rival(Deployment):
    """Processes with topics of their own, and the requests that they are sent."""

    def __init__(
        self,
        shape: workloads.Shape,
        *programs: str,
        form: str = "msgpack",
        compression: str = "lz4",
    ) -> None:
        """Both the requests and the fused messages are in `form`. Only requests are compressed."""
        services = started_services() or sys.exit("run this under scripts/with-services")
        prefix = f"speed-{uuid.uuid4().hex[:8]}"
        # The processes are stopped while a backlog is published, and must keep their partitions.
        super().__init__(
            *services, prefix, PARTITIONS, session_timeout_ms=45_000, output_format=form
        )
        self.callback(self._delete_topics)
        self.producer = kafka_producer(self.config, compression_type=compression)
        self.processes = list(map(self._launch, programs))
        self._programs, self._sent = programs, 0
        entries = _BACKLOG_ENTRIES // (_COST_OF_TEXTS if shape.texts else 1)
        self.backlog = entries // (shape.rankers * shape.depth)
        messages = workloads.requests(shape, entries // 15)
        self._queries = [message.query for message in messages]
        self._sizes = [len({_id_of(x) for r in m.rankings for x in r.items}) for m in messages]
        self._codec, self._headers = getattr(msgspec, form), []
        lists = [each.rankings for each in messages]
        # `Producer` packs lists and adds a header. The plain loop is spared both.
        if form == "msgpack" and "quix" not in programs:
            lists = [list(map(packed, rankings)) for rankings in lists]
            self._headers = content_headers(MSGPACK_CONTENT_TYPE)
        self._lists = [msgspec.Raw(self._codec.encode(rankings)) for rankings in lists]

    def _launch(self, program: str) -> subprocess.Popen:
        if program not in _PYTHONS:
            return self.spawn(program, stderr=subprocess.DEVNULL)
        if not Path(_PYTHONS[program]).exists():
            sys.exit("Quix Streams needs an environment of its own: run `make bench-env`")
        places = self.config.kafka, self.topic, self.config.topic("fused")
        places += (self.config.output_format,) if program == "quix" else ()
        command = [_PYTHONS[program], "-m", "benchmarks.speed.kafka_peers", program, *places]
        process = self.enter_context(subprocess.Popen(command, cwd=_ROOT))
        self.callback(process.kill)
        return process

    def _delete_topics(self) -> None:
        for done in self.admin.delete_topics(
            list(map(self.config.topic, get_args(Topic)))
        ).values():
            done.result()

    def _send(self, producer) -> None:
        name, at = str(self._sent), self._sent % len(self._lists)
        query = self._queries[at] and f"{self._queries[at]} {name}"
        value = self._codec.encode(Message(name, self._lists[at], query=query))
        produce(producer, self.topic, value, name, headers=self._headers)
        self._sent += 1

    def _ends(self) -> list[TopicPartition]:
        name = self.config.topic("fused")
        asked = {TopicPartition(name, each): OffsetSpec.latest() for each in range(PARTITIONS)}
        answers = self.admin.list_offsets(asked).items()
        return [TopicPartition(name, at.partition, end.result().offset) for at, end in answers]

    def _is_done(self) -> bool:
        learned = self.store.positions(range(PARTITIONS)).values()
        if "learn" in self._programs and sum(max(0, at.offset) for at in learned) < self._sent:
            return False
        return sum(end.offset for end in self._ends()) >= self._sent

    def _cpu_seconds(self) -> float:
        return sum(cpu_seconds_of(process.pid) for process in self.processes)

    def _signal(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def work_off(self, *, until_committed: bool = True) -> tuple[float, float]:
        """CPU and wall µs for each request of a backlog. The CPU includes our last commits."""
        count = self.backlog
        self._signal(signal.SIGSTOP)
        for _ in range(count):
            self._send(self.producer)
        self.producer.flush()
        cpu, started = self._cpu_seconds(), time.monotonic()
        self._signal(signal.SIGCONT)
        eventually(self._is_done, _PATIENCE)
        wall = time.monotonic() - started
        if until_committed and "fuse" in self._programs:
            eventually(lambda: sum(committed(self, "fuse").values()) == self._sent, _PATIENCE)
        return 1e6 * (self._cpu_seconds() - cpu) / count, 1e6 * wall / count

    def warm_up(self) -> None:
        self.work_off(until_committed=False)

    def delays(self, rate: float) -> list[float]:
        """Milliseconds from publishing to reading the output, at p50 and p99, at a steady rate."""
        producer = kafka_producer(self.config)
        options = {"group.id": "reader", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        # The first second is left out, as the clients connect in it.
        first, count, early = self._sent, int(rate * (_LIVE_SECONDS + 1)), int(rate)
        sent, read = [], {}
        with closing(Consumer(kafka_options(self.config) | options)) as consumer:
            consumer.assign(self._ends())
            producer.list_topics(self.topic)
            started = time.monotonic()
            while len(read) < count:
                now = time.monotonic()
                if now > started + _PATIENCE:
                    raise AssertionError(f"{self._programs}: the output is incomplete")
                # A sender that has fallen behind must still read, or each burst would be longer.
                due = min(count, (now - started) * rate, len(sent) + _MOST_AT_ONCE)
                while len(sent) < due:
                    sent.append(now)
                    self._send(producer)
                producer.poll(0)
                if (record := consumer.poll(0.001)) is not None:
                    records, now = (
                        [record, *consumer.consume(2 * _MOST_AT_ONCE, 0)],
                        time.monotonic(),
                    )
                    read |= {int(each.key()) - first: now for each in records}
        seconds = [read[number] - sent[number] for number in range(early, count)]
        return (1000 * np.percentile(seconds, [50, 99])).tolist()

    def check_output(self) -> None:
        """Each request came out once with all its items, and was learned if there is a learner."""
        eventually(self._is_done, _PATIENCE)
        output = (self._codec.decode(record.value()) for record in self.records("fused"))
        found = sorted(
            (int(each["request_id"]), len(set(map(_id_of, each.get("hits") or each["items"]))))
            for each in output
        )
        expected = [(n, self._sizes[n % len(self._sizes)]) for n in range(self._sent)]
        if found != expected or ("learn" in self._programs and self.queries() != self._sent):
            raise AssertionError(f"{self._programs}: the output is incomplete")


def _least(*rivals: Rival) -> np.ndarray:
    """Each rival's least CPU and wall time, over backlogs that they work off in turns."""
    for rival in rivals:
        rival.warm_up()
    rounds = [[rival.work_off() for rival in rivals] for _ in range(_ROUNDS)]
    return np.min(rounds, axis=0)


def _side_by_side(shape: workloads.Shape, form: str, compression: str) -> Row:
    rival = partial(Rival, shape, form=form, compression=compression)
    with rival("learn", "fuse") as ours, rival("quix") as quix:
        (cpu, _), (peer_cpu, _) = _least(ours, quix)
        quix.check_output()
        ours.check_output()
    case, target = f"{shape}, {form}, compression {compression}", 2 if form == "msgpack" else 1
    return Row("Learner and fuser, against Quix Streams", case, cpu, peer_cpu, "µs", target)


def _latencies(ours: Rival, shape: workloads.Shape, rate: float) -> Iterator[Row]:
    with Rival(shape, "echo") as echo:
        echo.warm_up()
        # One pause of the broker decides a single round's p99, for either side.
        rounds = [(ours.delays(rate), echo.delays(rate)) for _ in range(_LIVE_ROUNDS)]
    for rank, own, bare in zip((50, 99), *np.median(rounds, axis=0), strict=True):
        case = f"{shape}, {rate:,.0f} a second"
        target = 1 / 1.5 if rank == 50 else 1 / 2
        yield Row(f"Publish to fused, p{rank}, against an echo", case, own, bare, "ms", target)


def _second_worker(shape: workloads.Shape) -> Row:
    with Rival(shape, "fuse", "fuse") as two, Rival(shape, "fuse") as one:
        eventually(lambda: is_shared(two, "fuse"), _PATIENCE)
        one.backlog = two.backlog = 2 * one.backlog
        (_, both), (_, alone) = _least(two, one)
        two.check_output()
    return Row("Two fusers against one, wall time", str(shape), both, alone, "µs", None)


def kafka_rows() -> Iterator[Row]:
    for shape in workloads.STANDARD:
        for form, compression in _FORMS:
            yield _side_by_side(shape, form, compression)
    for shape in workloads.STANDARD[:2]:
        yield _side_by_side(shape._replace(texts=True), "msgpack", "lz4")


def latency_rows() -> Iterator[Row]:
    for shape in workloads.STANDARD:
        with Rival(shape, "learn", "fuse") as ours:
            [(_, wall)] = _least(ours)
            yield from _latencies(ours, shape, rate=1e6 / wall / 2)
            ours.check_output()
    yield _second_worker(workloads.STANDARD[0])
