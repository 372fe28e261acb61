"""After a takeover, late clicks still find a sample of the last minutes' requests."""

import time

import pytest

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

    def take_over(deployment):
        config = deployment.config
        first = Partition(config, Batch(config))
        first.learn(first.intake.admit(sent, times), times)
        second = Partition(config, Batch(config), first.changes())
        refill.refill(config, second, 0, Position(offset=len(sent)), time.monotonic() + 60)
        return ids(first), ids(second)

    with Deployment(services.kafka, services.redis, prefix) as deployment:
        deployment.configure("requests", "message.timestamp.type", "CreateTime")
        for first in range(0, len(sent), 100):
            deployment.publish(sent[first : first + 100], timestamp=int(times[first] * 1000))
        yield lambda: take_over(deployment)


def test_the_same_sample_is_read_again_or_else_the_latest_part(refilled, monkeypatch):
    before, after = refilled()
    assert after == before
    assert before[0] < 100

    monkeypatch.setattr(refill, "_SHARE_OF_TIME", 0)
    monkeypatch.setattr(refill, "_PACING_RECORDS", 10)
    monkeypatch.setattr(refill, "_FEWEST_RECORDS", 300)
    _, hurried = refilled()
    assert hurried[-100:] == before[-100:]
    assert not [number for number in hurried if 10 <= number < 900]
