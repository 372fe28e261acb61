"""Double the partitions under load, and count the requests that are split by it.

    python -m benchmarks.partitions

It starts its own Kafka and Redis on loopback. Each of three rankers has a `Producer` of its own,
made at another moment, and publishes its part of 100 requests a second.
"""

import sys
import time
from collections import Counter
from contextlib import ExitStack

from confluent_kafka.admin import NewPartitions

from tests.services import Kafka, Redis
from tests.worker.deployment import RANKERS, Deployment, eventually, parts, request
from ulara import Producer

RATE, SECONDS_BEFORE, SECONDS_AFTER = 100, 5, 12
# Each ranker's part comes this many requests after the last one's, which is 20 ms.
STAGGER = 2


def publish(deployment, producers):
    total, started = RATE * (SECONDS_BEFORE + SECONDS_AFTER), time.monotonic()
    for tick in range(total + STAGGER * len(producers)):
        time.sleep(max(0, started + tick / RATE - time.monotonic()))
        if tick == RATE * SECONDS_BEFORE:
            adding = deployment.admin.create_partitions([NewPartitions(deployment.topic, 8)])
        for place, producer in enumerate(producers):
            if 0 <= (number := tick - STAGGER * place) < total:
                producer.send(parts(request(number))[place])
    adding[deployment.topic].result()
    return total


def main():
    with Kafka() as kafka, Redis() as redis, ExitStack() as stack:
        deployment = stack.enter_context(Deployment(kafka.address, redis.url, "ulara", 4))
        learner, fuser = deployment.learner(), deployment.fuser()
        eventually(lambda: learner.worker.tasks and fuser.worker.tasks)
        producers = []
        for ranker in RANKERS:
            producers.append(stack.enter_context(Producer(kafka.address)))
            producers[-1].publish(f"first from {ranker}", {ranker: ["a"]}, stream="connecting")
            time.sleep(1.3)
        total = publish(deployment, producers)
        time.sleep(2)
        fused = [each for each in deployment.read("fused") if each.stream == "default"]
        silences = [each for each in deployment.read("alerts") if each.kind == "silent"]
        in_new = len(list(deployment.records("requests", range(4, 8))))
        failures = learner.count("joins_timed_out")
    copies = Counter(each.request_id for each in fused)
    print(f"{total} requests, with {in_new} parts on the new partitions")
    print(f"answered twice, with some of their lists: {len(fused) - len(copies)}")
    print(f"unanswered: {total - len(copies)}")
    print(f"counted against a ranker: {failures}; `silent` alerts: {len(silences)}")
    if len(copies) < total or failures or silences or not in_new:
        sys.exit("FAILED")


if __name__ == "__main__":
    main()
