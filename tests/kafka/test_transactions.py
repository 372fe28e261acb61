import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from kafka import KafkaAdminClient
from kafka.protocol.producer import TxnOffsetCommitRequest

from tests.worker.deployment import eventually, requests
from ulara.kafka import transactions
from ulara.kafka.clients import kafka_options, kafka_producer
from ulara.kafka.cluster import Cluster
from ulara.kafka.errors import server_errors
from ulara.kafka.writer import RecordWriter
from ulara.schemas.errors import UnavailableError


def fused_ids(deployment):
    return sorted(message.request_id for message in deployment.read("fused"))


def verify_transactions(deployment, is_on):
    change = AlterConfigOpType.DELETE if is_on else AlterConfigOpType.SET
    name = "transaction.partition.verification.enable"
    entry = ConfigEntry(name, None if is_on else "false", incremental_operation=change)
    brokers = ConfigResource("broker", "1", incremental_configs=[entry])
    deployment.admin.incremental_alter_configs([brokers])[brokers].result()


def test_a_former_owners_open_transaction_is_not_waited_for(deploy):
    deployment = deploy(2, exactly_once=True)
    config, group = deployment.config, f"{deployment.config.prefix}.fusers"
    former = kafka_producer(config, transactional_id=f"{group}.1", transaction_timeout_ms=600_000)
    former.init_transactions(60)
    former.begin_transaction()
    former.produce(config.topic("fused"), b"never committed", partition=0)
    with closing(Consumer(kafka_options(config) | {"group.id": group})) as consumer:
        places = [TopicPartition(deployment.topic, 1, 99)]
        former.send_offsets_to_transaction(places, consumer.consumer_group_metadata(), 60)
    former.flush()
    deployment.publish(requests(4))
    deployment.fuse()
    assert fused_ids(deployment) == ["r0", "r1", "r2", "r3"]


def test_offsets_of_a_transaction_that_the_broker_lost_are_cleared_and_never_committed(deploy):
    deployment = deploy(exactly_once=True)
    group = f"{deployment.config.prefix}.fusers"
    deployment.publish(requests(1))
    deployment.fuse()
    deployment.publish(requests(1, 3))

    verify_transactions(deployment, False)
    deployment.callback(verify_transactions, deployment, True)
    with closing(KafkaAdminClient(bootstrap_servers=deployment.config.kafka)) as admin:
        former = admin.describe_transactions([f"{group}.0"])[f"{group}.0"]
        topics = [(deployment.topic, [(0, 3, "")])]
        stray = TxnOffsetCommitRequest[0](
            f"{group}.0", group, former.producer_id, former.producer_epoch, topics
        )

        async def is_taken():
            answer = await admin._manager.send(stray, node_id=1)
            return answer.topics[0].partitions[0].error_code == 0

        eventually(lambda: admin._manager.run(is_taken))
    asked = ConsumerGroupTopicPartitions(group, [TopicPartition(deployment.topic, 0)])
    blocked = deployment.admin.list_consumer_group_offsets([asked], require_stable=True)[group]
    assert "UNSTABLE_OFFSET_COMMIT" in repr(blocked.result().topic_partitions[0].error)

    deployment.fuse()
    assert fused_ids(deployment) == ["r0", "r1", "r2"]


def test_an_id_goes_with_its_partition_and_neither_fuser_is_fenced(deploy, caplog):
    deployment = deploy(4, exactly_once=True)
    fusers = []
    for count in (1, 2, 3, 4):
        fusers.append(deployment.fuser())
        eventually(lambda: all(each.worker.tasks for each in fusers))
        deployment.publish(requests(10 * count - 10, 10 * count))
    eventually(lambda: len(fused_ids(deployment)) >= 40)
    assert fused_ids(deployment) == sorted(each.request_id for each in requests(40))
    assert "fenced" not in caplog.text


def test_a_fenced_producer_with_records_in_hand_is_a_passing_failure(deployment):
    cluster, topic = Cluster(deployment.config), deployment.config.topic("fused")
    former, later = (RecordWriter(cluster, transactional_id=topic) for _ in range(2))
    for writer in (former, later):
        writer.connect("fused")
        writer.producer.init_transactions(60)
    former.producer.begin_transaction()
    for _ in range(3):
        former.send("fused", b"fenced", "key")
    # Its failure and the records' are then all reported by one call.
    time.sleep(0.5)
    with pytest.raises(UnavailableError, match="fenced"), server_errors():
        former.confirm()
    former.discard()


def test_a_call_that_ignores_its_time_out_is_left_behind(monkeypatch):
    monkeypatch.setattr(transactions, "KAFKA_TIMEOUT", 0.05)
    released = threading.Event()
    stuck = SimpleNamespace(send_offsets_to_transaction=lambda *_: released.wait())
    with pytest.raises(UnavailableError, match="in time"):
        transactions.send_offsets(stuck, [], None)
    released.set()
