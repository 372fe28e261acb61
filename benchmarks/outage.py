"""How long fusing stands still when one of three brokers is killed, with default settings.

    python -m benchmarks.outage [--exactly-once] [--rounds N]

It starts its own brokers, with their stock time-outs, and kills each in turn. A request is sent to
every partition ten times a second. The pause is the longest that any of them takes to be fused.
"""

import argparse
import sys
import time
from contextlib import closing
from itertools import count

from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition

from tests.services import KafkaCluster, Redis
from tests.worker.deployment import Deployment, eventually, request
from ulara.kafka.clients import kafka_options
from ulara.schemas.codec import encode

PARTITIONS = 4
MOST_SECONDS = 15
TRAFFIC_SECONDS = 20
READER = {"group.id": "outage", "log_level": 0, "enable.auto.commit": False}


class Traffic:
    """Publishes requests, and notes how long each takes to come out fused."""

    def __init__(self, deployment: Deployment, consumer: Consumer) -> None:
        self._deployment, self._consumer, self._numbers = deployment, consumer, count()
        self._sent: dict[bytes, float] = {}
        self.repeats, self.longest_write = 0, 0.0

    def _written(self, error: object, record: Message) -> None:
        self.longest_write = max(self.longest_write, record.latency() or 0)

    def longest_delay(self, seconds: float) -> float:
        """Publish for so long, and wait until all of it is fused."""
        producer, topic = self._deployment.producer, self._deployment.topic
        due, end, longest = 0.0, time.monotonic() + seconds, 0.0
        while (now := time.monotonic()) < end or self._sent:
            if now > end + 120:
                sys.exit(f"FAILED: {len(self._sent)} requests were not fused")
            if due < now < end:
                due = now + 0.1
                for partition in range(PARTITIONS):
                    message = request(next(self._numbers))
                    producer.produce(
                        topic, encode(message), message.request_id, partition, self._written
                    )
                    self._sent[message.request_id.encode()] = now
            producer.poll(0)
            for record in self._consumer.consume(500, 0.05):
                if sent := self._sent.pop(record.key(), None):
                    longest = max(longest, time.monotonic() - sent)
                elif not record.error():
                    self.repeats += 1
        return longest


def is_in_sync(deployment: Deployment) -> bool:
    topics = deployment.admin.list_topics(timeout=30).topics.values()
    return all(len(each.isrs) == 3 for topic in topics for each in topic.partitions.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--exactly-once", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    options, pauses = parser.parse_args(), []
    with (
        KafkaCluster(3, {"group.initial.rebalance.delay.ms": 3000}) as kafka,
        Redis() as redis,
        Deployment(
            kafka.address, redis.url, "outage", PARTITIONS, exactly_once=options.exactly_once
        ) as deployment,
        closing(Consumer(kafka_options(deployment.config) | READER)) as consumer,
    ):
        fused = deployment.config.topic("fused")
        consumer.assign([TopicPartition(fused, p, OFFSET_BEGINNING) for p in range(PARTITIONS)])
        deployment.spawn("learn")
        deployment.spawn("fuse")
        traffic = Traffic(deployment, consumer)
        traffic.longest_delay(1)
        for number in range(options.rounds):
            eventually(lambda: is_in_sync(deployment), 120)
            traffic.longest_delay(3)
            broker = kafka.brokers[victim := number % 3 + 1]
            broker.kill()
            traffic.longest_write = 0.0
            pauses.append(traffic.longest_delay(TRAFFIC_SECONDS))
            own = f"Kafka took no request for {traffic.longest_write:.1f} s"
            print(f"broker {victim}: fusing paused for {pauses[-1]:.1f} s; {own}", flush=True)
            if number + 1 < options.rounds:
                broker.start()
        print(f"repeated fused messages: {traffic.repeats}")
    sys.exit(0 if max(pauses) < MOST_SECONDS else "FAILED")


if __name__ == "__main__":
    main()
