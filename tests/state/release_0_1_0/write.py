"""Writes this folder's fixtures with release 0.1.0. They are never written by a later release.

From the repository's root, with that release checked out in OLD:

    PYTHONPATH=OLD/src scripts/with-services .venv/bin/python -m tests.state.release_0_1_0.write
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import msgpack
from confluent_kafka import Consumer, Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient
from redis import Redis

from tests.state.release_0_1_0 import scenario
from ulara import Aggregator

FOLDER = Path(__file__).parent
KAFKA, REDIS = os.environ["ULARA_KAFKA"], os.environ["ULARA_REDIS"]
PREFIX = f"fixture-{uuid.uuid4().hex[:8]}"
HISTORY_STEP_SECONDS = 5


def write_state_file():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "state")
        with Aggregator(state=path, **scenario.SETTINGS) as aggregator:
            scenario.submit(aggregator, scenario.before_controls())
            time.sleep(HISTORY_STEP_SECONDS)
            scenario.set_controls(aggregator)
            scenario.submit(aggregator, scenario.after_controls())
        (FOLDER / "state.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        with Aggregator(state=path, **scenario.SETTINGS) as aggregator:
            stored = scenario.observe(aggregator) | {"counts": aggregator.counts()}
            scenario.submit(aggregator, scenario.after_upgrade())
            later = scenario.observe(aggregator) | {"counts": aggregator.counts()}
    return {"stored": stored, "later": later}


def write_deployment():
    ulara("init", "--partitions", scenario.PARTITIONS)
    publish_and_learn(scenario.before_controls())
    with connected() as aggregator:
        scenario.set_controls(aggregator)
    publish_and_learn(scenario.after_controls())
    ulara("fuse", "--until-end")
    with connected() as aggregator:
        stored = scenario.observe(aggregator)
    servers = {
        "topic_id": topic_id(),
        "redis": redis_keys(),
        "checkpoints": [records("checkpoints", partition) for partition in (0, 1)],
        "fuser_offsets": fuser_offsets(),
    }
    (FOLDER / "servers.msgpack.gz").write_bytes(gzip.compress(msgpack.packb(servers), mtime=0))

    before = fused_items()
    publish_and_learn(scenario.after_upgrade())
    ulara("fuse", "--until-end", "--method", "rrf")
    with connected() as aggregator:
        later = scenario.observe(aggregator)
    fused = {name: items for name, items in fused_items().items() if name not in before}
    return {"stored": stored, "later": later, "fused": fused}


def ulara(*arguments):
    settings = {"prefix": PREFIX, **scenario.SETTINGS}
    variables = {f"ULARA_{name.upper()}": str(value) for name, value in settings.items()}
    command = [sys.executable, "-m", "ulara", *map(str, arguments)]
    subprocess.run(command, env=os.environ | variables, check=True)


def connected():
    return Aggregator(kafka=KAFKA, redis=REDIS, prefix=PREFIX)


def publish_and_learn(messages):
    producer = Producer({"bootstrap.servers": KAFKA, "partitioner": "murmur2_random"})
    for message in messages:
        producer.produce(f"{PREFIX}.requests", msgpack.packb(message), message["request_id"])
    assert producer.flush(60) == 0
    ulara("learn", "--until-end")


def topic_id():
    admin, name = AdminClient({"bootstrap.servers": KAFKA}), f"{PREFIX}.requests"
    return str(admin.describe_topics(TopicCollection([name]))[name].result().topic_id)


def redis_keys():
    """Each key's type and value, by its name after the prefix."""
    redis, start = Redis.from_url(REDIS), f"{{{PREFIX}}}:"
    readers = {
        "string": redis.get,
        "hash": redis.hgetall,
        "list": lambda name: redis.lrange(name, 0, -1),
    }
    kinds = {name.decode(): redis.type(name).decode() for name in redis.keys(f"{start}*")}
    return {name.removeprefix(start): [kind, readers[kind](name)] for name, kind in kinds.items()}


def consumer(group):
    return Consumer({"bootstrap.servers": KAFKA, "group.id": group, "enable.auto.commit": False})


def records(kind, partition):
    """The keys and values at every offset from 0."""
    reader, place = consumer(f"{PREFIX}.readers"), TopicPartition(f"{PREFIX}.{kind}", partition, 0)
    _, end = reader.get_watermark_offsets(place)
    reader.assign([place])
    found = reader.consume(end, 60)
    assert [record.offset() for record in found] == list(range(end))
    reader.close()
    return [[record.key(), record.value()] for record in found]


def fuser_offsets():
    places = [TopicPartition(f"{PREFIX}.requests", each) for each in range(scenario.PARTITIONS)]
    return [[each.offset, each.metadata] for each in consumer(f"{PREFIX}.fusers").committed(places)]


def fused_items():
    values = (value for each in range(scenario.PARTITIONS) for _, value in records("fused", each))
    messages = map(msgpack.unpackb, values)
    return {f"{each['stream']} {each['request_id']}": each["items"] for each in messages}


if __name__ == "__main__":
    reported = {"file": write_state_file(), "servers": write_deployment()}
    (FOLDER / "reported.json").write_text(json.dumps(reported, indent=1, sort_keys=True) + "\n")
