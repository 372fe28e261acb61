import gc
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
from confluent_kafka.cimpl import NewTopic

from tests.producer.broker import deployment, keys, python, records
from tests.services import Kafka, free_port
from ulara import InvalidMessageError, Producer
from ulara.kafka.clients import check_kafka, kafka_producer
from ulara.kafka.topics import ensure_topics
from ulara.producer import sender
from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError
from ulara.schemas.modes import used_by

LISTS = {"bm25": ["a", "b"], "dense": [("b", 0.5)], "slow": None}


@pytest.fixture
def config(services, prefix):
    return deployment(services.kafka, prefix, 4)


@pytest.fixture
def nowhere():
    return f"127.0.0.1:{free_port()}"


def test_requests_and_feedback_arrive_as_they_were_when_published(config, monkeypatch):
    monkeypatch.setenv("ULARA_KAFKA", config.kafka)
    monkeypatch.setenv("ULARA_PREFIX", config.prefix)
    items = ["a", "b"]
    with Producer() as producer:
        assert producer.publish("r", {"bm25": items}, stream="web", expected=["bm25", "dense"])
        items.reverse()
        producer.feedback("r", judgments={"a": 2})
        producer.feedback("r", shown=["a", "b"], clicks=["b"], lists={"slow": None})
    assert producer.counts == (3, 0, 0)
    assert [msgpack.unpackb(record.value()) for record in records(config)] == [
        {
            "request_id": "r",
            "rankings": [{"ranker": "bm25", "items": msgpack.packb(["a", "b"])}],
            "stream": "web",
            "expected": ["bm25", "dense"],
        },
        {"request_id": "r", "rankings": [], "judgments": {"a": 2}},
        {
            "request_id": "r",
            "rankings": [{"ranker": "slow", "failed": True}],
            "shown": ["a", "b"],
            "clicks": ["b"],
        },
    ]


def test_both_clients_put_a_key_on_the_same_partition(config):
    other = kafka_producer(config)
    with Producer(**used_by("producer", config)) as producer:
        for number in range(40):
            producer.publish(f"é{number}", LISTS)
            other.produce(config.topic("requests"), b"", f"é{number}")
    other.flush()
    found = records(config)
    assert len(found) == 80
    assert len({(record.key(), record.partition()) for record in found}) == 40
    assert {record.partition() for record in found} == {0, 1, 2, 3}


def test_threads_lose_nothing_through_a_small_buffer(config):
    with Producer(max_block=None, buffer_bytes=50_000, **used_by("producer", config)) as producer:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(lambda number: producer.publish(number, LISTS), range(1000)))
        assert producer.flush() == (1000, 0, 0)
    assert sorted(map(int, keys(config))) == list(range(1000))


def test_a_message_at_the_limit_passes_a_default_broker(config):
    noise = random.Random(0)
    lists = {name: [noise.randbytes(1000).hex() for _ in range(4187)] for name in "ab"}
    with Producer(**used_by("producer", config)) as producer:
        producer.publish("big", lists)
    (record,) = records(config)
    assert 0.999 * 2**24 < len(record.value()) <= 2**24


def test_the_caller_goes_on_while_the_client_is_stuck_and_the_buffer_fills(nowhere, monkeypatch):
    release, lost = threading.Event(), []
    monkeypatch.setattr(sender, "Client", lambda *_: release.wait(600) and None)
    producer = Producer(nowhere, buffer_bytes=10_000, on_undelivered=lost.append)
    taken = [producer.publish(number, LISTS) for number in range(100)]
    assert taken == [True] * 6 + [False] * 94
    assert producer.flush(0.01) == (0, 94, 6)
    assert {each.cause for each in lost} == {"the buffer is full"}
    assert producer.close(0) == (0, 100, 0)
    assert sorted(int(each.request_id) for each in lost) == list(range(100))
    release.set()


def test_with_no_broker_each_loss_is_reported_and_the_log_is_not_flooded(nowhere, caplog):
    lost = []
    with Producer(nowhere, delivery_timeout=0.3, on_undelivered=lost.append) as producer:
        for number in range(5):
            producer.publish(number, LISTS, stream="web")
    assert producer.counts == (0, 5, 0)
    assert (lost[0].request_id, lost[0].stream, lost[0].refused) == ("0", "web", False)
    assert f"cannot reach Kafka at {nowhere}" in lost[0].cause
    assert [record.name for record in caplog.records].count("ulara.producer") == 1


def test_a_closed_producer_reports_and_a_failing_callback_does_not_reach_the_caller(nowhere):
    producer = Producer(nowhere, on_undelivered=lambda _: 1 / 0)
    producer.close()
    assert not producer.publish("r", LISTS)
    assert producer.counts == (0, 1, 0)


@pytest.mark.parametrize("call", ["flush", "close"])
def test_the_callback_may_flush_or_close(nowhere, call):
    lost = []

    def callback(each):
        getattr(producer, call)()
        lost.append(each.request_id)

    producer = Producer(nowhere, delivery_timeout=0.3, on_undelivered=callback)
    for number in range(3):
        producer.publish(number, LISTS)
    assert producer.flush(20) == (0, 3, 0)
    assert sorted(lost) == ["0", "1", "2"]


def test_the_callback_neither_waits_for_room_nor_calls_itself(nowhere):
    taken = []
    producer = Producer(
        nowhere,
        max_block=None,
        buffer_bytes=1,
        delivery_timeout=0.3,
        on_undelivered=lambda each: taken.append(producer.publish(each.request_id, LISTS)),
    )
    producer.publish("r", LISTS)
    assert producer.flush(20) == (0, 2, 0)
    assert taken == [False]


def test_mistakes_raise_at_once(nowhere):
    with pytest.raises(SettingsError, match="ULARA_KAFKA"):
        Producer()
    with pytest.raises(SettingsError, match="max_block"):
        Producer(nowhere, max_block=-1)
    producer = Producer(nowhere)
    with pytest.raises(InvalidMessageError, match="ranker 'a'"):
        producer.publish("r", {"a": "text"})
    with pytest.raises(InvalidMessageError, match="feedback needs"):
        producer.feedback("r", lists=LISTS)
    assert producer.counts == (0, 0, 0)


def test_producers_that_come_first_create_the_topic_that_workers_need(services, prefix):
    config = load_config(kafka=services.kafka, prefix=prefix)
    settings = used_by("producer", config)
    with Producer(**settings) as one, Producer(**settings) as other:
        one.publish("a", LISTS)
        other.publish("b", LISTS)
    assert sorted(keys(config)) == ["a", "b"]
    topic = ensure_topics(config, 4)["requests"]
    assert (topic.created, topic.differences, topic.warnings) == (False, [], [])


def test_a_message_that_the_broker_refuses_takes_no_other_with_it(services, prefix):
    config, lost = load_config(kafka=services.kafka, prefix=prefix), []
    admin, name = check_kafka(config), config.topic("requests")
    admin.create_topics([NewTopic(name, 1, config={"max.message.bytes": "9000"})])[name].result()
    with Producer(on_undelivered=lost.append, **used_by("producer", config)) as producer:
        producer.publish("first", LISTS)
        producer.flush()
        producer.publish("big", LISTS, query=random.Random(0).randbytes(20_000).hex())
        producer.publish("next", LISTS)
        producer.flush()
        producer.publish("last", LISTS)
    assert [(each.request_id, each.refused) for each in lost] == [("big", True)]
    assert keys(config) == ["first", "next", "last"]


def test_a_broker_that_is_killed_and_comes_back_gets_everything_once(prefix):
    with Kafka({"broker.session.timeout.ms": 2000, "broker.heartbeat.interval.ms": 500}) as broker:
        config = deployment(broker.address, prefix)
        with Producer(delivery_timeout=120, **used_by("producer", config)) as producer:
            for number in range(3000):
                producer.publish(number, LISTS)
                if number == 0:
                    producer.flush()
                if number == 2000:
                    broker.kill()
            broker.start()
        assert producer.counts == (3000, 0, 0)
        assert list(map(int, keys(config))) == list(range(3000))


def test_a_frozen_broker_times_messages_out_and_is_used_again_afterwards(prefix):
    with Kafka() as broker:
        config, lost = deployment(broker.address, prefix), []
        with Producer(
            delivery_timeout=4, on_undelivered=lost.append, **used_by("producer", config)
        ) as producer:
            producer.publish("before", LISTS)
            producer.flush()
            os.kill(broker.pid, signal.SIGSTOP)
            producer.publish("during", LISTS)
            assert producer.flush() == (1, 1, 0)
            os.kill(broker.pid, signal.SIGCONT)
            producer.publish("after", LISTS)
        assert [(each.request_id, each.refused) for each in lost] == [("during", False)]
        assert "after" in keys(config)


def test_a_forgotten_producer_delivers_and_then_ends_its_threads(config):
    before = set(threading.enumerate())
    Producer(**used_by("producer", config)).publish("r", LISTS)
    gc.collect()
    while running := set(threading.enumerate()) - before:
        running.pop().join()
    assert keys(config) == ["r"]


FORKING = """
import multiprocessing, os, sys
from ulara import Producer

producer = Producer()
producer.publish("connected", {"a": []})
producer.flush()
producer.publish("before", {"a": []})
if (pid := os.fork()) == 0:
    producer.publish("forked", {"a": []})
    sys.exit()
assert os.waitpid(pid, 0)[1] == 0
child = multiprocessing.get_context("fork").Process(
    target=producer.publish, args=("child", {"a": []})
)
child.start()
child.join()
producer.publish("after", {"a": []})
assert not {"numpy", "numba", "confluent_kafka"} & set(sys.modules)
"""


def test_forked_processes_each_flush_their_own_at_exit_and_load_nothing_heavy(config):
    done = python("-W", "ignore::DeprecationWarning", "-c", FORKING, config=config)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(keys(config)) == ["after", "before", "child", "connected", "forked"]


def test_exit_does_not_wait_out_the_delivery_timeout(nowhere):
    code = (
        f"import ulara; ulara.Producer({nowhere!r}, delivery_timeout=999).publish(1, {{'a': []}})"
    )
    done = python("-c", code)
    assert done.returncode == 0
    assert done.stderr.startswith("'1' was not delivered (1 so far): still pending at shutdown")
