"""Time answers through Kafka, beside a bare echo, and during a rolling restart of the fusers.

    python -m benchmarks.replies [--seconds 20] [--past 0] [--exactly-once] [--producer]

It starts its own Kafka and Redis on loopback. Each caller is a process that publishes a request in
four parts, and is timed from the last. Requests come at random moments, whether or not the earlier
ones have been answered. The callers use librdkafka and Spring's headers. With `--producer` they use
`Producer.ask_async`, which at the full rate takes most of two cores by itself.

The workers start with their memory of past requests full, as it is after some hours, since that is
what changes hands in a restart.
"""

import argparse
import asyncio
import multiprocessing
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from urllib.request import urlopen

import numpy as np
from confluent_kafka import Consumer, TopicPartition
from msgspec import msgpack

from tests.services import Kafka, Redis, free_port
from tests.worker.deployment import Deployment, eventually
from ulara import InvalidMessageError, Producer
from ulara.kafka.clients import kafka_options, kafka_producer
from ulara.kafka.records import passed_on
from ulara.kafka.topics import ensure_topic
from ulara.schemas.codec import encode
from ulara.schemas.messages import Fused, Message, Ranking
from ulara.schemas.modes import used_by
from ulara.schemas.replies import (
    CORRELATION_ID,
    REPLY_PARTITION,
    REPLY_TOPIC,
    ReplyTopics,
    replies_topic,
)
from ulara.schemas.topics import reply_topic

RANKERS = ["bm25", "dense", "title", "popular"]
PARTITIONS, FUSERS = 8, 2
WARM_UP_SECONDS = 5
TIMEOUT_SECONDS = 10
P99_MS, RESTART_MS = 50, 500
QUIET = {"stderr": subprocess.DEVNULL}

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.worker.deployment", "ulara.producer"])


class PlainCaller:
    """A caller with a reply partition to itself, as Spring's manual advises."""

    def __init__(self, config, number):
        self._topic, self._waiting = config.topic("requests"), {}
        self._address = {REPLY_TOPIC: replies_topic(config), REPLY_PARTITION: number.to_bytes(4)}
        self._producer = kafka_producer(config, linger_ms=0, log_level=0)
        consumer = Consumer(kafka_options(config) | {"group.id": "callers", "log_level": 0})
        consumer.assign([TopicPartition(replies_topic(config), number, 0)])
        threading.Thread(target=self._listen, args=[consumer], daemon=True).start()

    def _listen(self, consumer):
        while True:
            if (record := consumer.poll(1)) and not record.error():
                name = dict(record.headers())[CORRELATION_ID].decode()
                if answer := self._waiting.pop(name, None):
                    answer.set_result(msgpack.decode(record.value(), type=Fused))

    def publish(self, name, lists, headers=None, **fields):
        message = Message(name, [Ranking(*each) for each in lists.items()], **fields)
        self._producer.produce(self._topic, encode(message), name, headers=headers)
        self._producer.poll(0)

    async def ask_async(self, name, lists, timeout, **fields):  # noqa: ASYNC109
        answer = self._waiting[name] = Future()
        answer.set_running_or_notify_cancel()
        self.publish(name, lists, self._address | {CORRELATION_ID: name}, **fields)
        return await asyncio.wait_for(asyncio.wrap_future(answer), timeout)


async def ask(caller, rng, timings):
    name, pool = f"{rng.getrandbits(64):x}", [f"d{item}" for item in rng.sample(range(10**6), 40)]
    *early, last = ({ranker: rng.sample(pool, 20)} for ranker in RANKERS)
    for part in early:
        caller.publish(name, part, expected=RANKERS, top=10)
    started, is_whole = time.monotonic(), False
    with suppress(TimeoutError, InvalidMessageError):
        fused = await caller.ask_async(name, last, expected=RANKERS, timeout=TIMEOUT_SECONDS)
        is_whole = not fused.missing
    timings.append((started, 1000 * (time.monotonic() - started), is_whole))


def call(config, number, options, connected, stop, results):
    rng, timings = random.Random(number), []
    caller = (
        Producer(**used_by("producer", config)) if options.producer else PlainCaller(config, number)
    )

    async def keep_asking():
        await ask(caller, rng, timings)
        connected.wait()
        async with asyncio.TaskGroup() as calls:
            due = time.monotonic()
            while not stop.is_set():
                due += rng.expovariate(options.rate / options.callers)
                await asyncio.sleep(due - time.monotonic())
                calls.create_task(ask(caller, rng, timings))

    asyncio.run(keep_asking())
    results.put(timings)


def echo(config):
    """Reply to each part that has an address with a fixed answer, and do nothing else."""
    consumer = Consumer({"bootstrap.servers": config.kafka, "group.id": "echo"})
    consumer.assign([TopicPartition(config.topic("requests"), n, 0) for n in range(PARTITIONS)])
    producer = kafka_producer(
        config, linger_ms=0, enable_idempotence=False, compression_type="none"
    )
    answer = encode(Fused("", "", [f"d{n:06}" for n in range(10)], [0.5] * 10, "echo", 0, []))
    topics = ReplyTopics(config)
    while True:
        if record := consumer.poll(1):
            for caller in passed_on(record)[1]:
                (topic, partition), name = topics.destination(caller), caller.correlation_id
                producer.produce(topic, answer, None, partition, headers=[(CORRELATION_ID, name)])
                producer.poll(0)


def give_a_past(deployment, total):
    """Have the workers take so many joined requests, since what they remember must change hands."""
    rankings = [Ranking(ranker, ["a"]) for ranker in RANKERS]
    for first in range(0, total, 10_000):
        names = (f"past-{number}" for number in range(first, min(total, first + 10_000)))
        deployment.publish(Message(name, rankings, "past", expected=RANKERS) for name in names)
    for worker in [deployment.spawn(role, "--until-end", **QUIET) for role in ("learn", "fuse")]:
        if worker.wait():
            sys.exit(f"a worker ended with {worker.returncode}")


def start_fuser(deployment):
    """Return a fuser's process once it is ready, as Kubernetes would see it."""
    port = free_port()
    process = deployment.spawn("fuse", settings={"metrics_port": port}, **QUIET)

    def is_ready():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/readyz", timeout=1):
            return True

    eventually(is_ready, 120)
    return process


def restart(deployment, fusers):
    for place, old in enumerate(fusers):
        fusers[place] = start_fuser(deployment)
        old.terminate()
        if old.wait(60):
            sys.exit(f"a fuser ended with {old.returncode}")
    time.sleep(1)


def measure(deployment, options, phases):
    """Run the phases under load. Returns the milliseconds and the number of bad answers in each."""
    config, stop, results = deployment.config, _forks.Event(), _forks.Queue()
    ensure_topic(config, reply_topic(config, replies_topic(config), 2 * options.callers))
    connected, spans = _forks.Barrier(options.callers + 1), {}
    for number in range(options.callers):
        arguments = config, number, options, connected, stop, results
        _forks.Process(target=call, args=arguments, daemon=True).start()
    connected.wait(60)
    time.sleep(WARM_UP_SECONDS)
    for name, phase in phases.items():
        print(f"timing: {name}", file=sys.stderr)
        started = time.monotonic()
        phase()
        spans[name] = started, time.monotonic()
    stop.set()
    timings = [each for _ in range(options.callers) for each in results.get(timeout=60)]
    figures = {}
    for name, (start, end) in spans.items():
        own = np.array([each[1:] for each in timings if start <= each[0] < end])
        figures[name] = own[:, 0], int((own[:, 1] == 0).sum())
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--callers", type=int, default=30)
    parser.add_argument("--rate", type=float, default=200, help="requests a second, in all")
    parser.add_argument("--seconds", type=float, default=20, help="the length of a steady phase")
    parser.add_argument("--past", type=float, default=1, help="how full the workers' memory starts")
    parser.add_argument("--exactly-once", action="store_true")
    parser.add_argument("--producer", action="store_true", help="call through ulara's Producer")
    options = parser.parse_args()

    def steady():
        time.sleep(options.seconds)

    with Kafka() as kafka, Redis() as redis, ExitStack() as stack:
        bare = stack.enter_context(Deployment(kafka.address, redis.url, "echo", PARTITIONS))
        (echoing := _forks.Process(target=echo, args=[bare.config], daemon=True)).start()
        figures = measure(bare, options, {"A bare echo": steady})
        echoing.kill()

        settings = {"exactly_once": options.exactly_once}
        ours = stack.enter_context(
            Deployment(kafka.address, redis.url, "ours", PARTITIONS, **settings)
        )
        give_a_past(ours, int(options.past * PARTITIONS * ours.config.remembered_requests))
        ours.spawn("learn", **QUIET)
        fusers = [start_fuser(ours) for _ in range(FUSERS)]
        phases = {"Fusers": steady, "A rolling restart": lambda: restart(ours, fusers)}
        figures |= measure(ours, options, phases)
        copies = Counter(each.request_id for each in ours.read("fused"))

    print("| Answered by | Requests | Median | p99 | Longest | Partial or none |")
    print("| --- " * 6 + "|")
    for name, (times, bad) in figures.items():
        cells = " | ".join(f"{each:.1f} ms" for each in np.percentile(times, [50, 99, 100]))
        print(f"| {name} | {len(times):,} | {cells} | {bad} |")
    print(f"Fused twice: {copies.total() - len(copies)}")
    is_quick = np.percentile(figures["Fusers"][0], 99) < P99_MS
    is_smooth = figures["A rolling restart"][0].max() <= RESTART_MS
    if not (is_quick and is_smooth) or any(bad for _, bad in figures.values()):
        sys.exit(f"FAILED: the targets are a p99 of {P99_MS} ms, and {RESTART_MS} ms in a restart")


if __name__ == "__main__":
    main()
