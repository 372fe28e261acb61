"""After a takeover, late clicks still find a sample of the last minutes' requests."""

import time

import pytest
from confluent_kafka import KafkaError, KafkaException

from tests.worker.deployment import Deployment, requests
from ulara.engine.partition import Partition
from ulara.feedback import request_buffer
from ulara.fusion.batch import Batch
from ulara.state.position import Position
from ulara.worker import refill


@pytest.fixture
def refilled(services, prefix, monkeypatch):
    """Gives the ids that the first owner held, and those that a second one reads again."""
    monkeypatch.setattr(request_buffer, "MOST_REQUESTS", 200)
    sent, start = requests(1200), (time.time() // 60 - 5) * 60
    times = [start + number / 5 for number in range(len(sent))]

    def ids(partition):
        return [int(row[2][1:]) for row in partition.labels.requests.rows()]

    def take_over(seconds):
        config = deployment.config
        first = Partition(config, Batch(config))
        first.learn(first.intake.admit(sent, times), times)
        second = Partition(config, Batch(config), first.changes())
        refill.refill(config, second, 0, Position(offset=len(sent)), seconds)
        return ids(first), ids(second)

    with Deployment(services.kafka, services.redis, prefix) as deployment:
        deployment.configure("requests", "message.timestamp.type", "CreateTime")
        for first in range(0, len(sent), 100):
            deployment.publish(sent[first : first + 100], timestamp=int(times[first] * 1000))
        yield take_over


def test_the_same_sample_is_read_again_or_else_the_latest_part(refilled, caplog):
    before, after = refilled(60)
    assert after == before
    assert before[0] < 100

    assert "may miss" not in caplog.text
    _, hurried = refilled(0)
    assert "there was no time to read 687 records" in caplog.text
    assert hurried[-100:] == before[-100:]
    assert not [number for number in hurried if 0 < number < 688]


def test_a_passing_error_of_kafka_is_raised_so_that_the_takeover_is_tried_again(
    refilled, monkeypatch
):
    def fail(*_):
        raise KafkaException(KafkaError(KafkaError.NOT_LEADER_FOR_PARTITION))

    monkeypatch.setattr(refill.PartitionReader, "offset_at", fail)
    with pytest.raises(KafkaException):
        refilled(60)
