"""Three brokers. They are slow to start, so the tests share them, and the last one kills one."""

from typing import get_args

import pytest
from confluent_kafka.admin import ConfigResource
from confluent_kafka.cimpl import NewTopic

from tests.services import KafkaCluster
from tests.worker.deployment import eventually, request, requests
from ulara import Producer
from ulara.kafka.clients import check_kafka
from ulara.kafka.topics import ensure_topics
from ulara.schemas.config import load_config
from ulara.schemas.servers import Topic

pytestmark = [pytest.mark.server, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def cluster():
    quick = {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 500}
    with KafkaCluster(3, quick) as started:
        yield started


def test_new_topics_have_three_replicas_of_which_two_must_be_in_sync(cluster, prefix):
    with Producer(cluster.address, prefix=prefix) as producer:
        producer.publish("r", {"a": ["x"]})
    config = load_config(kafka=cluster.address, prefix=prefix)
    topics, admin = ensure_topics(config), check_kafka(config)
    assert [kind for kind, topic in topics.items() if not topic.created] == ["requests"]
    for topic in topics.values():
        resource = ConfigResource("topic", topic.name)
        answer = eventually(
            lambda r=resource: None if (a := admin.describe_configs([r])[r]).exception() else a
        )
        assert (topic.replicas, answer.result()["min.insync.replicas"].value) == (3, "2")
        assert topic.warnings == []


def test_topics_with_one_replica_get_a_warning_and_a_dead_broker_stops_only_its_partitions(
    cluster, deploy, prefix, caplog
):
    config = load_config(kafka=cluster.address, prefix=prefix)
    # Broker 3 has one partition of every topic, and all of the alerts and dead letters.
    places = {"requests": [1, 2, 3], "fused": [3, 1, 2], "checkpoints": [1, 3]}
    made = [
        NewTopic(
            config.topic(kind),
            len(brokers := places.get(kind, [3])),
            replica_assignment=[[each] for each in brokers],
            config={"cleanup.policy": "compact"} if kind == "checkpoints" else {},
        )
        for kind in get_args(Topic)
    ]
    admin = check_kafka(config)
    for done in admin.create_topics(made).values():
        done.result()
    deployment = deploy(3, kafka=cluster.address)
    assert caplog.text.count("has a replication factor of 1, and should have 3") == 5

    def fused_ids(partitions):
        return {record.key().decode() for record in deployment.records("fused", partitions)}

    learner, fuser = deployment.learner(), deployment.fuser(exactly_once=True)
    for partition in range(3):
        deployment.publish([request(partition)], partition=partition)
    eventually(lambda: deployment.queries() == 3 and len(deployment.read("fused")) == 3, 90)

    cluster.brokers[3].kill()
    deployment.producer.produce(deployment.topic, b"rubbish", partition=1)
    deployment.publish([request(3)], partition=1)
    deployment.publish(requests(10, 30), partition=0)
    eventually(lambda: fused_ids([1, 2]) >= {each.request_id for each in requests(10, 30)}, 90)
    eventually(lambda: deployment.queries() >= 23, 90)

    cluster.brokers[3].start()
    deployment.publish([request(4)], partition=2)
    eventually(lambda: deployment.queries() == 25 and len(fused_ids(None)) == 25, 90)
    learner.stop()
    fuser.stop()
    assert (len(deployment.read("fused")), len(deployment.read("dead"))) == (25, 1)
