"""`replay` and `demo`, where an option asks for Kafka or Redis."""

import json
import subprocess
import sys
import time
from itertools import islice

from tests.producer.broker import deployment, records, ulara
from ulara.kafka.clients import check_kafka, kafka_producer
from ulara.kafka.time_range import read_history
from ulara.replay.synthetic import hybrid_search
from ulara.schemas.codec import encode, encode_json

MESSAGES = [each.message for each in islice(hybrid_search(), 6)]


def send(config, value, partition, **options):
    """Returns the broker's time for the record, which no other record shares."""
    producer, stamps = kafka_producer(config), []
    producer.produce(
        config.topic("requests"),
        value,
        partition=partition,
        on_delivery=lambda _, record: stamps.append(record.timestamp()[1] / 1000),
        **options,
    )
    producer.flush()
    time.sleep(0.002)
    return stamps[0]


def test_a_range_comes_in_order_of_time_and_leaves_no_group_behind(services, prefix):
    config = deployment(services.kafka, prefix, partitions=4)
    times = [send(config, encode(each), at % 3) for at, each in enumerate(MESSAGES)]

    def read(since, until):
        return [each.time for each in read_history(config, since, until, lambda *_: None)]

    assert read(None, None) == times
    assert read(times[1], times[5]) == times[1:5]
    assert read(times[5] + 1, None) == read(None, times[0]) == []
    admin = check_kafka(config)  # Its answer never comes if the client is collected first.
    groups = admin.list_consumer_groups().result(30).valid
    assert not [group for group in groups if group.group_id.startswith(prefix)]


def test_replaying_the_topic_equals_replaying_its_log(services, prefix):
    config = deployment(services.kafka, prefix, partitions=2)
    send(config, encode(MESSAGES[0]), 0)
    since = send(config, encode(MESSAGES[1]), 0)
    send(config, b"oops", 1)
    send(config, None, 1)
    send(config, encode_json(MESSAGES[2]), 1, headers={"content-type": "application/json"})
    done = ulara(config, "replay", "--since", since)
    log = b"\n".join(map(encode_json, MESSAGES[1:3])).decode()
    assert done.stdout == ulara(None, "replay", "-", input=log).stdout != ""
    assert done.returncode == 1
    assert f"{prefix}.requests[1]@0: " in done.stderr
    assert "left out: 1" in done.stderr


def test_a_log_seeds_the_live_weights(services, prefix, tmp_path):
    config, file = deployment(services.kafka, prefix, partitions=2), tmp_path / "weights.json"
    log, redis = b"\n".join(map(encode_json, MESSAGES)).decode(), ("--redis", services.redis)
    done = ulara(config, "replay", "-", "--seed-live", "--weights", file, *redis, input=log)
    assert done.returncode == 0, done.stderr
    live = json.loads(ulara(config, "weights", "--json", *redis).stdout)
    assert live == json.loads(file.read_text())
    assert live["default"]["queries"] == 6


def test_the_demo_publishes_until_it_is_stopped(services, prefix):
    config = deployment(services.kafka, prefix)
    servers = ["--kafka", services.kafka, "--prefix", prefix]
    command = [sys.executable, "-m", "ulara", "demo", "--publish", *servers]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            while demo.poll() is None and len(records(config)) < 3:
                time.sleep(0.1)
        finally:
            demo.terminate()
        printed = demo.communicate()[0]
    assert demo.returncode == 0
    assert printed == f"messages published: {len(records(config))}; undelivered: 0\n"
