import math
import struct

import pytest
from redis import RedisError

from tests.services import Redis
from tests.worker.relay import Relay
from ulara.schemas.config import load_config
from ulara.schemas.errors import StateError
from ulara.state.format import serialise
from ulara.state.position import Checkpoint, Position
from ulara.stores.checkpoints import POSITION, CheckpointStore, FencedError
from ulara.stores.redis_client import redis_client

ONE, TWO = serialise(1), serialise(2)


def store_at(url, prefix="ulara"):
    return CheckpointStore(redis_client(load_config(redis=url)), prefix)


@pytest.fixture
def store(services, prefix):
    return store_at(services.redis, prefix)


def at(offset):
    return Position("topic", offset, leader_epoch=3)


def test_changes_add_up_and_keep_every_bit(store):
    writer = store.take_over(0)
    assert writer.stored is None
    writer.write(at(1), {"a": ONE, "b": ONE})
    writer.write(at(2), {"a": None, "pi": serialise(math.pi)})
    assert store.take_over(0).stored == Checkpoint(at(2), {"b": ONE, "pi": serialise(math.pi)})


def test_a_former_owner_cannot_write(store):
    former = store.take_over(0)
    former.write(at(1), {"a": ONE})
    store.take_over(0)
    with pytest.raises(FencedError):
        former.write(at(2), {"a": TWO})
    assert store.read(0) == Checkpoint(at(1), {"a": ONE})


def test_a_lost_or_older_key_is_noticed_and_not_built_upon(store):
    writer = store.take_over(0)
    writer.write(at(1), {"a": ONE})
    older = store.redis.dump(store.key(0))
    writer.write(at(2), {"b": ONE})
    store.redis.restore(store.key(0), 0, older, replace=True)
    with pytest.raises(FencedError):
        writer.verify()
    store.redis.delete(store.key(0))
    with pytest.raises(FencedError):
        writer.write(at(3), {"c": ONE})
    assert not store.redis.exists(store.key(0))


def test_an_evicted_list_of_partitions_comes_back(store):
    writer = store.take_over(5)
    writer.write(at(1), {})
    store.redis.delete(store.versions_key)
    writer.verify()
    assert list(store.versions()) == [5]


def test_a_write_whose_reply_was_lost_may_be_sent_again():
    with Redis() as redis, Relay(redis.port) as relay:
        store = store_at(relay.url)
        writer = store.take_over(0)
        writer.write(at(1), {"a": ONE})
        relay.to_lose = 1
        with pytest.raises(RedisError):
            writer.write(at(2), {"a": TWO})
        assert store.read(0).position == at(2)
        writer.write(at(2), {"a": TWO})
        writer.write(at(3), {"b": ONE})
        assert store.read(0) == Checkpoint(at(3), {"a": TWO, "b": ONE})


def test_a_full_redis_takes_none_of_a_write():
    with Redis() as redis:
        store = store_at(redis.url)
        writer = store.take_over(0)
        writer.write(at(1), {"a": ONE})
        store.redis.config_set("maxmemory", 1)
        with pytest.raises(RedisError):
            writer.write(at(2), {"a": None, "b": TWO})
        assert store.read(0) == Checkpoint(at(1), {"a": ONE})


def test_scripts_are_loaded_again():
    with Redis() as redis:
        store = store_at(redis.url)
        writer = store.take_over(0)
        writer.write(at(1), {"a": ONE})
        store.redis.script_flush()
        writer.write(at(2), {"a": TWO})
        assert store.read(0) == Checkpoint(at(2), {"a": TWO})


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("a", ONE[:-1] + b"\2", "field a of Redis key .* is corrupt"),
        ("a", ONE[:5] + struct.pack("<H", 99) + ONE[7:], "state format 99"),
        (POSITION, b"7", "is not ulara's state"),
    ],
)
def test_corrupt_or_newer_state_is_refused_untouched(store, field, value, cause):
    store.take_over(0).write(at(1), {"a": ONE})
    store.redis.hset(store.key(0), field, value)
    before = store.redis.hgetall(store.key(0))
    with pytest.raises(StateError, match=cause):
        store.take_over(0)
    assert store.redis.hgetall(store.key(0)) == before
