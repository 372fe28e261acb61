"""Apache Kafka and Redis as processes on loopback."""

from __future__ import annotations

import base64
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from . import toolchain
from .process import HOST, Server, free_port

# A small heap and no optimising compiler, since several brokers may start at once.
JAVA_OPTIONS = (
    "-Xms128m",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}",
)


def broker_settings(port, internal_port, controller_port, protocol="PLAINTEXT"):
    """One KRaft node that is broker and controller. Every size limit keeps its default."""
    broker = f"CLIENT://{HOST}:{port},INTERNAL://{HOST}:{internal_port}"
    return {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"{broker},CONTROLLER://{HOST}:{controller_port}",
        "advertised.listeners": broker,
        "listener.security.protocol.map": (
            f"CLIENT:{protocol},INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "inter.broker.listener.name": "INTERNAL",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{HOST}:{controller_port}",
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "share.coordinator.state.topic.num.partitions": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
        # The default would take a quarter of the heap.
        "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    }


def kafka_command(*arguments):
    """The command that runs one of Kafka's classes, such as its console consumer."""
    return [toolchain.java(), *JAVA_OPTIONS, "-cp", toolchain.kafka_jars() / "*", *arguments]


class Kafka(Server):
    """A broker whose `settings` are read at every start.

    `protocol` secures the listener named CLIENT, which is at `address`. `format_arguments` go
    to Kafka's storage tool, for example `--add-scram`.
    """

    def __init__(self, settings=None, *, protocol="PLAINTEXT", format_arguments=()):
        super().__init__("kafka", None)
        self.address = f"{HOST}:{self.port}"
        self.settings = {
            **broker_settings(self.port, free_port(), free_port(), protocol),
            "log.dirs": self.data,
            **(settings or {}),
        }
        self._format_arguments = format_arguments
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")

    def _prepare(self):
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        # The compression libraries unpack themselves there, and a killed broker leaves them.
        java = kafka_command(f"-Djava.io.tmpdir={self.folder}")
        if not (self.data / "meta.properties").exists():
            self._format(java, properties)
        return [*java, "kafka.Kafka", properties], "Kafka Server started"

    def _format(self, java, properties):
        options = [f"--cluster-id={self.cluster_id}", f"--config={properties}"]
        options += self._format_arguments
        finished = subprocess.run(
            [*java, "kafka.tools.StorageTool", "format", *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if finished.returncode:
            output = finished.stdout + finished.stderr
            raise toolchain.SetupError(f"kafka's storage could not be formatted:\n{output}")


class KafkaCluster(ExitStack):
    """Nodes that are each broker and controller, by their ids from 1, with stock time-outs."""

    def __init__(self, count=3, settings=None):
        super().__init__()
        self.brokers = {number: Kafka() for number in range(1, count + 1)}
        self.address = ",".join(broker.address for broker in self.brokers.values())
        voters = [
            f"{number}@{broker.settings['controller.quorum.voters'].partition('@')[2]}"
            for number, broker in self.brokers.items()
        ]
        shared = {
            "controller.quorum.voters": ",".join(voters),
            "offsets.topic.replication.factor": count,
            "transaction.state.log.replication.factor": count,
            "transaction.state.log.min.isr": min(2, count),
        }
        for number, broker in self.brokers.items():
            broker.settings.update({**shared, "node.id": number, **(settings or {})})
            broker.cluster_id = self.brokers[1].cluster_id

    def __enter__(self):
        with ExitStack() as stack:
            for broker in self.brokers.values():
                stack.callback(broker.__exit__)
            # No node is ready until a majority runs.
            with ThreadPoolExecutor() as pool:
                list(pool.map(Kafka.start, self.brokers.values()))
            self.push(stack.pop_all())
        return self


class Redis(Server):
    """A server whose data outlives a crash, and whose `arguments` are read at every start.

    `config` is added to its configuration file, which Sentinel needs. Pass a `port` from
    `free_port` when an argument has to name it, as `--tls-port` does.
    """

    def __init__(self, *arguments, config="", port=None):
        super().__init__("redis", port)
        self.url = f"redis://{HOST}:{self.port}/0"
        self.arguments = list(arguments)
        self._config = self.folder / "redis.conf"
        self._config.write_text(
            f'bind {HOST}\nport {self.port}\ndir "{self.data}"\nsave ""\nappendonly yes\n{config}\n'
        )

    def _prepare(self):
        command = [toolchain.redis_server(), self._config, *map(str, self.arguments)]
        is_sentinel = "--sentinel" in self.arguments
        return command, "Sentinel ID is" if is_sentinel else "Ready to accept connections"
