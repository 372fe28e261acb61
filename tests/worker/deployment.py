"""A deployment under one prefix on real servers, with workers as threads or as processes."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing

import msgspec
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from ulara.engine.local import LocalEngine
from ulara.kafka.clients import check_kafka, kafka_producer
from ulara.kafka.reader import PartitionReader
from ulara.kafka.topics import ensure_topic, ensure_topics
from ulara.schemas.codec import encode
from ulara.schemas.config import load_config
from ulara.schemas.messages import Alert, DeadLetter, Fused, Message, Ranking
from ulara.schemas.replies import CORRELATION_ID
from ulara.schemas.topics import reply_topic
from ulara.stores.checkpoints import CheckpointStore
from ulara.stores.redis_client import redis_client
from ulara.stores.weights import latest_weights
from ulara.worker.fuser import FuserRole
from ulara.worker.learner import LearnerRole
from ulara.worker.loop import Worker

RANKERS = ("bm25", "dense", "odd")
_KINDS = {"fused": Fused, "dead": DeadLetter, "alerts": Alert}


def request(number, stream="default"):
    """Two rankers that nearly agree, and one that goes its own way."""
    items = [f"d{(number + place) % 9}" for place in range(6)]
    odd = items[number % 5 :][::-1]
    lists = (items, [items[1], items[0], *items[2:]], odd)
    return Message(f"r{number}", list(map(Ranking, RANKERS, lists)), stream)


def requests(*span, stream="default"):
    return [request(number, stream) for number in range(*span)]


def parts(message):
    """The message as its rankers would send it, each on its own."""
    expected = [ranking.ranker for ranking in message.rankings]
    return [
        msgspec.structs.replace(message, rankings=[ranking], expected=expected)
        for ranking in message.rankings
    ]


def address(topic, partition, correlation_id):
    """The headers that ask for a reply, as Spring writes them."""
    return {
        "kafka_replyTopic": topic,
        "kafka_replyPartition": partition.to_bytes(4, "big"),
        "kafka_correlationId": correlation_id,
    }


def learned_alone(messages):
    """An engine that has learned these messages in one process, undisturbed."""
    engine, times = LocalEngine(load_config()), [0.0] * len(messages)
    engine.learn(engine.partition.intake.admit(messages, times), times)
    return engine


def eventually(condition, seconds=45):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return value


class Running:
    """A worker on a thread."""

    def __init__(self, role, until_end):
        self.worker, self._error = Worker(role, until_end=until_end), None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        try:
            self.worker.run(self._stop.is_set)
        except Exception as error:
            self._error = error

    def count(self, outcome):
        return sum(task.intake.counts[outcome] for task in list(self.worker.tasks.values()))

    def wait(self):
        self._thread.join(90)
        assert not self._thread.is_alive(), "the worker did not finish"
        error, self._error = self._error, None
        if error:
            raise error

    def stop(self):
        self._stop.set()
        self.wait()


class Deployment(ExitStack):
    """Leaving it stops every worker that it started."""

    def __init__(self, kafka, redis, prefix, partitions=1, **settings):
        super().__init__()
        self._settings = {"kafka": kafka, "redis": redis, "prefix": prefix, **settings}
        self.config = load_config(**self._settings)
        self.topic = self.config.topic("requests")
        ensure_topics(self.config, partitions)
        self.admin = check_kafka(self.config)
        # An idempotent one would wait half a second for its id. Workers know a repeat anyway.
        self.producer = kafka_producer(
            self.config, log_level=0, enable_idempotence=False, max_in_flight=1
        )
        self.producer.list_topics(self.topic, timeout=10)
        self.redis = redis_client(self.config)
        self.store = CheckpointStore(self.redis, prefix)

    def publish(self, messages, **where):
        for message in messages:
            self.producer.produce(self.topic, encode(message), message.request_id, **where)
        assert self.producer.flush(60) == 0

    def learner(self, until_end=False, **settings):
        return self._start(LearnerRole, until_end, settings)

    def fuser(self, until_end=False, **settings):
        return self._start(FuserRole, until_end, settings)

    def learn(self, **settings):
        self.learner(until_end=True, **settings).wait()

    def fuse(self, **settings):
        self.fuser(until_end=True, **settings).wait()

    def _start(self, role, until_end, settings):
        running = Running(role(load_config(**self._settings | settings)), until_end)
        self.callback(running.stop)
        return running

    def spawn(self, *arguments, program=("-m", "ulara"), settings=None, **streams):
        """The `ulara` command as a process."""
        settings = self._settings | (settings or {})
        variables = {f"ULARA_{name.upper()}": str(value) for name, value in settings.items()}
        command = [sys.executable, *program, *map(str, arguments)]
        process = subprocess.Popen(command, env=os.environ | variables, text=True, **streams)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def command(self, *arguments):
        """A finished command's status, output and errors."""
        process = self.spawn(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=120)
        return process.returncode, output, errors

    def weights(self, method="ulara-add"):
        return latest_weights(self.config).report(method)

    def queries(self, stream="default"):
        return self.weights().get(stream, {"queries": 0})["queries"]

    def read(self, kind):
        """The committed messages of an output topic."""
        decode = msgspec.msgpack.Decoder(_KINDS[kind]).decode
        return [decode(record.value()) for record in self.records(kind)]

    def records(self, kind, partitions=None, config=None):
        name = (config := config or self.config).topic(kind)
        for partition in (
            partitions or self.admin.list_topics(name, timeout=30).topics[name].partitions
        ):
            with closing(PartitionReader(config, kind, partition)) as reader:
                yield from reader.records()

    def reply_topic(self, ending="replies", partitions=2):
        """Create a topic as a caller would, and return its name."""
        name = f"{self.config.prefix}.{ending}"
        ensure_topic(self.config, reply_topic(self.config, name, partitions))
        return name

    def first_replies(self, topic):
        """The partition, headers and value of each caller's first reply, by correlation id."""
        config, first = self.config.model_copy(update={"fused_topic": topic}), {}
        for record in self.records("fused", config=config):
            headers = dict(record.headers())
            first.setdefault(headers[CORRELATION_ID], (record.partition(), headers, record.value()))
        return first

    def configure(self, kind, setting, value):
        """Change a topic's setting, as an operator might."""
        entry = ConfigEntry(setting, str(value), incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", self.config.topic(kind), incremental_configs=[entry])
        self.admin.incremental_alter_configs([topic])[topic].result()
        describe = self.admin.describe_configs
        eventually(lambda: describe([topic])[topic].result()[setting].value == str(value))

    def delete_records(self, offset=-1):
        """Do what retention does, to the first partition of requests."""
        for done in self.admin.delete_records([TopicPartition(self.topic, 0, offset)]).values():
            done.result()

    def wipe_keys(self):
        if keys := self.keys():
            self.redis.delete(*keys)

    def keys(self):
        """A dump of each of the deployment's keys."""
        names = self.redis.keys(f"{{{self.config.prefix}}}:*")
        return {name: self.redis.dump(name) for name in names}
