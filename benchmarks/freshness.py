"""How long a change of weights takes to reach a connected `Aggregator` and a fuser.

scripts/with-services .venv/bin/python -m benchmarks.freshness

The learner and the fuser are processes of their own, and requests flow all the while. A fuser shows
its weights only in its output, so its figure includes a request's way through Kafka.
"""

import os
import random
import secrets
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from msgspec import msgpack

from tests.worker.deployment import Deployment
from ulara import Aggregator, Fused
from ulara.kafka.clients import kafka_options

TRIALS = 30
REQUESTS_A_SECOND = 100
LISTS = {"a": list("pqrstu"), "b": list("qpsrut"), "c": list("rpqtsu")}
PATIENCE = 60
MOST_SECONDS = 1


class Traffic:
    """Searches at a steady rate, and reads what the fuser makes of them."""

    def __init__(self, service, consumer):
        self.service, self._consumer = service, consumer

    def seconds_until(self, has_changed, started):
        """From `started` until the change shows in process, and in the fused topic."""
        delays = [None, None]
        while None in delays:
            if time.monotonic() > started + PATIENCE:
                raise TimeoutError("the change did not arrive")
            for place, answers in enumerate(self.step()):
                if delays[place] is None and any(map(has_changed, answers)):
                    delays[place] = time.monotonic() - started
        return delays

    def step(self):
        records = self._consumer.consume(1000, 1 / REQUESTS_A_SECOND)
        fused = [msgpack.decode(each.value(), type=Fused) for each in records if not each.error()]
        return [self.service.fuse(LISTS, learn=True, explain=True)], fused


def learned(traffic, _operator, _trial):
    """From the call that publishes a request, until weights that count it are in use."""
    published, started = sum(traffic.service.counts().values()), time.monotonic()
    traffic.service.learn(LISTS)
    # With one partition, the count of requests says exactly which of them are learned.
    version = published + traffic.service.control().revision
    return traffic.seconds_until(lambda fused: fused.weights_version > version, started)


def controlled(traffic, operator, trial):
    """From the call of `mute` or `release` in another `Aggregator`, until rankings follow it."""
    started, is_release = time.monotonic(), bool(trial % 2)
    (operator.release if is_release else operator.mute)("c")
    return traffic.seconds_until(
        lambda fused: ("c" in fused.explanations[0]) == is_release, started
    )


def main():
    servers = os.environ["ULARA_KAFKA"], os.environ["ULARA_REDIS"]
    with Deployment(*servers, f"bench-{secrets.token_hex(4)}") as deployment:
        config, rng = deployment.config, random.Random(0)
        for worker in ("learn", "fuse"):
            deployment.spawn(worker, stderr=subprocess.DEVNULL)
        options = {"group.id": "freshness", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        consumer = deployment.enter_context(closing(Consumer(kafka_options(config) | options)))
        consumer.assign([TopicPartition(config.topic("fused"), 0, OFFSET_BEGINNING)])
        service, operator = (deployment.enter_context(Aggregator.from_config(config)) for _ in "12")
        traffic, worst = Traffic(service, consumer), 0.0
        learned(traffic, operator, 0)
        print("| Change | Reaches | Median | Worst |\n| --- | --- | --- | --- |")
        for name, trial in (("A request is learned", learned), ("A mute or release", controlled)):
            delays = []
            for number in range(TRIALS):
                for _ in range(rng.randrange(30)):
                    traffic.step()
                delays.append(trial(traffic, operator, number))
            for place, own in zip(("`Aggregator`", "fuser"), np.transpose(delays), strict=True):
                print(f"| {name} | {place} | {np.median(own):.2f} s | {own.max():.2f} s |")
                worst = max(worst, own.max())
    sys.exit(0 if worst < MOST_SECONDS else "FAILED")


if __name__ == "__main__":
    main()
