import shutil
import signal

from confluent_kafka.admin import NewPartitions

from tests.services import Kafka
from tests.worker.deployment import eventually, request, requests
from ulara.kafka.clients import kafka_producer
from ulara.kafka.topics import ensure_topics
from ulara.schemas.codec import encode


def test_records_that_retention_took_are_counted_and_logged(deployment, caplog):
    deployment.publish(requests(3))
    deployment.learn()
    deployment.publish(requests(3, 10))
    deployment.delete_records(8)
    learner = deployment.learner()
    eventually(lambda: deployment.queries() == 5)
    assert learner.count("records_lost") == 5
    assert "5 records from offset 3 were deleted" in caplog.text


def test_a_topic_made_anew_is_read_from_its_start(deployment):
    def make_anew():
        deployment.admin.delete_topics([deployment.topic])[deployment.topic].result()
        eventually(lambda: deployment.topic not in deployment.admin.list_topics().topics)
        ensure_topics(deployment.config, 1)
        deployment.producer = kafka_producer(deployment.config)

    deployment.publish(requests(3))
    deployment.learn()
    make_anew()
    deployment.publish(requests(3, 10))
    deployment.learner()
    fuser = deployment.fuser()
    eventually(lambda: deployment.queries() == 10 and fuser.count("requests") == 7)
    # Output that is still queued could not be made again once its requests are deleted.
    eventually(lambda: len(deployment.read("fused")) >= 7)
    make_anew()
    deployment.publish(requests(10, 30))
    eventually(lambda: deployment.queries() == 30)
    eventually(lambda: len({each.request_id for each in deployment.read("fused")}) == 27)


def test_a_deleted_topic_of_its_own_is_made_again(deployment):
    learner, name = deployment.learner(), deployment.config.topic("checkpoints")
    eventually(lambda: learner.worker.tasks)
    deployment.admin.delete_topics([name])[name].result()
    deployment.publish(requests(3))
    eventually(lambda: deployment.queries() == 3)
    # Fenced out, it has to look for backups.
    deployment.store.take_over(0)
    deployment.publish(requests(3, 6))
    eventually(lambda: deployment.queries() == 6, 20)


def test_new_partitions_are_read_from_their_start(deployment):
    learner = deployment.learner()
    deployment.publish(requests(3))
    eventually(lambda: deployment.queries() == 3)
    grown = deployment.admin.create_partitions([NewPartitions(deployment.topic, 2)])
    grown[deployment.topic].result()
    producer = deployment.producer
    eventually(lambda: len(producer.list_topics().topics[deployment.topic].partitions) == 2)
    deployment.publish(requests(3, 8), partition=1)
    eventually(lambda: deployment.queries() == 8)
    deployment.publish(requests(8, 9), partition=0)
    eventually(lambda: deployment.queries() == 9)
    assert learner.worker.tasks.keys() == {0, 1}


def test_until_end_passes_transaction_markers_and_empty_partitions(deploy):
    deployment = deploy(2)
    producer = kafka_producer(deployment.config, transactional_id=deployment.topic)
    producer.init_transactions(60)
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        producer.produce(deployment.topic, encode(request(number)), partition=0)
        producer.flush()
        end(60)
    deployment.learn()
    deployment.fuse()
    assert deployment.queries() == 1
    assert [each.request_id for each in deployment.read("fused")] == ["r0"]


def test_a_worker_with_no_partition_has_not_finished(deploy):
    deployment = deploy(session_timeout_ms=6000)
    paused = deployment.spawn("learn")
    deployment.publish(requests(3))
    eventually(lambda: deployment.queries() == 3, 150)
    paused.send_signal(signal.SIGSTOP)
    deployment.publish(requests(3, 9))
    deployment.learn()
    assert deployment.queries() == 9

    paused.send_signal(signal.SIGCONT)
    deployment.publish(requests(9, 12))
    eventually(lambda: deployment.queries() == 12)


def test_a_truncated_log_is_noticed_by_its_leader_epoch(deploy, caplog, tmp_path):
    with Kafka() as broker:
        deployment = deploy(kafka=broker.address)
        deployment.publish(requests(3))
        (segment,) = broker.data.glob(f"{deployment.topic}-0/*.log")
        shutil.copy(segment, tmp_path / "shorter")
        deployment.publish(requests(3, 6))
        deployment.learn()
        broker.stop()
        shutil.copy(tmp_path / "shorter", segment)
        broker.start()
        deployment.producer = kafka_producer(deployment.config)
        deployment.publish(requests(6, 16))
        deployment.learn()
        assert deployment.queries() == 16
        assert "Kafka has lost offsets 3 to 6" in caplog.text
