import random
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka.admin import ConfigResource
from confluent_kafka.cimpl import NewTopic

from tests.producer.broker import deployment, records
from ulara import Producer
from ulara.kafka.clients import check_kafka, kafka_producer
from ulara.kafka.topics import ensure_topics
from ulara.schemas import topics
from ulara.schemas.config import load_config


def test_racing_workers_create_each_topic_once(services, prefix):
    config = load_config(kafka=services.kafka, prefix=prefix)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(ensure_topics, [config] * 4))
    for kind, partitions in {"requests": 4, "fused": 4, "alerts": 1, "checkpoints": 2}.items():
        assert sum(result[kind].created for result in results) == 1
        assert {result[kind].partitions for result in results} == {partitions}
        assert not any(result[kind].differences for result in results)
    admin, resource = check_kafka(config), ConfigResource("topic", f"{prefix}.checkpoints")
    assert (
        admin.describe_configs([resource])[resource].result()["cleanup.policy"].value == "compact"
    )


def test_the_largest_messages_pass_though_they_do_not_compress(services, prefix):
    config = deployment(services.kafka, prefix)
    producer = kafka_producer(config)
    for kind, size in (("requests", 2**24), ("fused", 2**25)):
        producer.produce(config.topic(kind), random.Random(0).randbytes(size), timestamp=1)
        producer.flush()
        (record,) = records(config, kind)
        assert len(record.value()) == size
        assert record.timestamp()[1] > 1


def test_an_existing_topic_is_left_alone_and_its_differences_are_named(services, prefix, caplog):
    config = load_config(kafka=services.kafka, prefix=prefix)
    admin, name = check_kafka(config), config.topic("requests")
    admin.create_topics([NewTopic(name, 2)])[name].result()
    state = ensure_topics(config, 3)["requests"]
    assert (state.partitions, state.max_bytes, state.created) == (2, 1048588, False)
    assert state.differences == ["has 2 partitions, and 3 were asked for"]
    for part in ("LogAppendTime is safer", "max.decompressed", "2 partitions, and 3"):
        assert part in caplog.text


def test_whoever_comes_first_makes_the_topics_with_the_partitions_that_are_set(services, prefix):
    with Producer(services.kafka, prefix=prefix, partitions=2) as producer:
        producer.publish("r", {"a": ["x"]})
    made = ensure_topics(load_config(kafka=services.kafka, prefix=prefix, partitions=3))
    assert (made["requests"].partitions, made["fused"].partitions) == (2, 2)
    assert not made["requests"].differences


def test_the_broker_refuses_a_request_that_would_expand_past_the_limit(services, prefix):
    config, errors = deployment(services.kafka, prefix), []
    producer = kafka_producer(config, compression_type="gzip")
    bomb = bytes(20 * 2**20)
    producer.produce(config.topic("requests"), bomb, on_delivery=lambda e, _: errors.append(e))
    producer.flush()
    assert [error.name() for error in errors] == ["INVALID_RECORD"]


def test_a_broker_that_does_not_know_that_limit_still_gets_its_topics(
    services, prefix, monkeypatch
):
    monkeypatch.setattr(topics, "EXPANDED_LIMIT", unknown := "a.setting.of.a.later.release")
    monkeypatch.setattr(topics, "_OPTIONAL", (unknown,))
    with Producer(services.kafka, prefix=f"{prefix}.other") as producer:
        producer.publish("r", {"a": []})
    assert producer.counts.delivered == 1
    config = load_config(kafka=services.kafka, prefix=prefix)
    assert ensure_topics(config)["requests"].created
    assert not ensure_topics(config)["requests"].differences
