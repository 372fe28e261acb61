"""Real learners on the Kafka and the Redis that `ULARA_KAFKA` and `ULARA_REDIS` name."""

import os
import secrets
import statistics
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from msgspec import msgpack
from msgspec.structs import replace

from benchmarks.traffic.drivers.driver import Driver
from tests.worker.deployment import Deployment, eventually, requests
from ulara.kafka.clients import kafka_options
from ulara.schemas.messages import Alert
from ulara.stores.weights import WeightsReader

_LEARNERS, _WARM_UP = 2, 100
_ALERT_SECONDS = 0.1


@contextmanager
def running_cluster(partitions, is_keyed=False):
    """Give a deployment with its learners, under a prefix of its own."""
    servers = os.environ["ULARA_KAFKA"], os.environ["ULARA_REDIS"]
    with Deployment(*servers, f"bench-{secrets.token_hex(4)}", partitions) as deployment:
        for _ in range(_LEARNERS):
            deployment.spawn("learn", stderr=subprocess.DEVNULL)
        yield _Cluster(deployment, is_keyed)


@contextmanager
def kafka_drivers(partitions, is_keyed):
    """Give a function that makes drivers. They share the workers, and each has its own stream."""
    with running_cluster(partitions, is_keyed) as cluster:
        yield cluster.new_driver
        if waits := cluster.waits:
            seconds = f"median {statistics.median(waits):.2f} s, most {max(waits):.2f} s"
            print(f"\nFrom publishing a block until a reader has learned it: {seconds}")


class _Cluster:
    def __init__(self, deployment, is_keyed):
        self._deployment, self._where = deployment, {"partition": 0} if is_keyed else {}
        self.config = deployment.config
        self._numbers, self._drivers, self.waits = count(), {}, []
        self.reader, topic = WeightsReader(deployment.config), deployment.config.topic("alerts")
        options = kafka_options(deployment.config) | {"group.id": topic, "fetch.wait.max.ms": 20}
        self._alerts = deployment.enter_context(closing(Consumer(options)))
        numbers = deployment.admin.list_topics(topic, timeout=30).topics[topic].partitions
        self._alerts.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in numbers])

    def new_driver(self, settings):
        stream = f"case-{next(self._numbers)}"
        self._drivers[stream] = Kafka(settings, self, stream)
        return self._drivers[stream]

    def learn(self, stream, messages, total):
        """Publish the messages, wait until the stream has learned so many, and collect alerts."""
        start = time.monotonic()
        self._deployment.publish([replace(each, stream=stream) for each in messages], **self._where)
        eventually(lambda: self._learned(stream) >= total, seconds=300)
        if len(messages) <= Kafka.block < total:
            self.waits.append(time.monotonic() - start)
        for alert in self.new_alerts(_ALERT_SECONDS):
            self._drivers[alert.stream].alerts.append(alert)
        self.reader.refresh()

    def new_alerts(self, seconds):
        """The alerts that have come since the last call, or come within so many seconds."""
        records = self._alerts.consume(1000, seconds)
        return [msgpack.decode(record.value(), type=Alert) for record in records]

    def wait_for_learners(self):
        """Return once the learners have started, and all the partitions are being read."""
        self._deployment.publish(requests(_WARM_UP, stream="warm-up"))
        eventually(lambda: self._learned("warm-up") >= _WARM_UP, seconds=300)

    def _learned(self, stream):
        self.reader.refresh()
        return self.reader.planner.statistics(stream).queries


class Kafka(Driver):
    """A stream that is fused in this process with the learners' weights, as a service would."""

    block = 50

    def __init__(self, settings, cluster, stream):
        super().__init__(settings)
        self._cluster, self._stream = cluster, stream

    def plan(self):
        return self._cluster.reader.plan(self._stream)

    def _learn(self, messages):
        self._cluster.learn(self._stream, messages, self.sent)
