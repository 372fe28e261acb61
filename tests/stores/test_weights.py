import subprocess
import sys

import pytest

from tests.worker.deployment import eventually, learned_alone, requests
from ulara.schemas.errors import StateError, UnavailableError
from ulara.state.position import Position
from ulara.stores.checkpoints import CheckpointStore
from ulara.stores.redis_client import redis_client
from ulara.stores.weights import WeightsReader


@pytest.fixture
def store(config):
    return CheckpointStore(redis_client(config), config.prefix)


def write(store, partition, messages):
    changes = learned_alone(messages).partition.changes()
    store.take_over(partition).write(Position("topic", len(messages)), changes)


def test_partitions_are_discovered_and_added_up(config, store):
    reader = WeightsReader(config)
    assert reader.plan("default").version == 0
    with reader.following():
        write(store, 0, requests(4))
        write(store, 7, requests(4, 10))
        eventually(lambda: reader.plan("default").version == 10)
    expected = learned_alone(requests(10)).weights("ulara-add")["default"]["weights"]
    assert reader.report("ulara-add")["default"]["weights"] == pytest.approx(expected, abs=1e-12)


def test_only_changed_streams_are_read_again(config, store):
    reader = WeightsReader(config)
    write(store, 0, requests(3, stream="still") + requests(3, stream="busy"))
    reader.refresh()
    still = reader.plan("still")
    write(store, 0, requests(3, stream="still") + requests(5, stream="busy"))
    reader.refresh()
    assert reader.plan("still") is still
    assert reader.plan("busy").version == 5


@pytest.mark.parametrize("fault", ["wipe", "rollback", "corruption"])
def test_the_last_good_weights_stay_and_age(config, store, fault):
    reader = WeightsReader(config)
    write(store, 0, requests(5))
    reader.refresh()
    if fault == "wipe":
        store.redis.delete(store.key(0), store.versions_key)
    elif fault == "rollback":
        write(store, 0, requests(2))
    else:
        store.take_over(0).write(Position("topic", 6), {"summary:default": b"rubbish"})
    eventually(lambda: reader.age > 0.3)
    with pytest.raises(StateError if fault == "corruption" else UnavailableError):
        reader.refresh()
    assert reader.plan("default").version == 5
    assert (stale := reader.age) > 0.3

    store.redis.delete(store.key(0))
    write(store, 0, requests(8))
    reader.refresh()
    assert reader.plan("default").version == 8
    assert reader.age < stale


def test_it_needs_no_kafka_client():
    code = "import sys, ulara.stores.weights; sys.exit('confluent_kafka' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
