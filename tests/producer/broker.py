"""Looking at a broker from outside, with other clients than the ones under test."""

import os
import subprocess
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from ulara.kafka.clients import check_kafka, kafka_options
from ulara.kafka.topics import ensure_topics
from ulara.schemas.config import load_config


def deployment(kafka, prefix, partitions=1, **settings):
    """Settings whose topics exist."""
    config = load_config(kafka=kafka, prefix=prefix, **settings)
    ensure_topics(config, partitions)
    return config


def topic_names(config):
    admin = check_kafka(config)
    return {name for name in admin.list_topics(timeout=10).topics if name.startswith(config.prefix)}


def records(config, kind="requests"):
    """All that is on a topic."""
    options = {"group.id": "tests", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
    consumer = Consumer(kafka_options(config) | options | {"enable.auto.commit": False})
    name, found = config.topic(kind), []
    unfinished = set(consumer.list_topics(name, timeout=10).topics[name].partitions)
    consumer.assign([TopicPartition(name, each, OFFSET_BEGINNING) for each in unfinished])
    while unfinished:
        record = consumer.poll(30)
        if record.error():
            unfinished.discard(record.partition())
        else:
            found.append(record)
    consumer.close()
    return found


def keys(config):
    return [record.key().decode() for record in records(config)]


def python(*arguments, config=None, **options):
    """Run Python to its end, with variables that point it at a deployment."""
    variables = {"ULARA_KAFKA": config.kafka, "ULARA_PREFIX": config.prefix} if config else {}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
        timeout=120,
        **options,
    )


def ulara(config, *arguments, **options):
    return python("-m", "ulara", *arguments, config=config, **options)
