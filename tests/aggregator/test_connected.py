import os
import signal
import subprocess
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.aggregator.lists import LISTS, teach
from tests.services import Kafka, Redis
from tests.worker.deployment import Deployment, eventually, request
from ulara import Aggregator
from ulara.aggregator import publishing
from ulara.schemas.errors import SettingsError, UnavailableError


def test_weights_and_controls_reach_aggregators_and_fusers(deployment):
    deployment.learner(), deployment.fuser()
    config, numbers = deployment.config, count()

    def latest_from_the_fuser():
        deployment.publish([request(next(numbers))])
        return eventually(lambda: deployment.read("fused"))[-1]

    with Aggregator.from_config(config) as service, Aggregator.from_config(config) as operator:
        service.fuse(LISTS)
        for _ in range(10):
            service.fuse(LISTS, learn=True)
        teach(service, 10)
        eventually(lambda: operator.fuse(LISTS).weights_version == 20)
        assert operator.weights() == pytest.approx(teach(Aggregator()).weights())
        health = operator.health()
        assert (health["queries"], health["rankers"]["odd"]["list_length"]) == (20, 6)
        eventually(lambda: latest_from_the_fuser().weights_version >= 20)

        assert operator.roll_back("default", time.time()).frozen.weights.keys() >= LISTS.keys()
        operator.mute("odd")
        operator.set_method("rrf")
        assert "z" not in operator.fuse(LISTS).items
        eventually(lambda: service.fuse(LISTS).method == "rrf")
        assert "z" not in service.fuse(LISTS).items
        eventually(lambda: latest_from_the_fuser().method == "rrf")
    assert service.counts() == {"delivered": 20, "undelivered": 0, "pending": 0}


def test_catching_up_publishes_the_queue(deployment):
    queue = deque(map(request, range(3)))
    with Aggregator.from_config(deployment.config) as aggregator:
        assert aggregator.catch_up(queue, may_wait=False)
    assert (len(queue), aggregator.counts()["delivered"]) == (0, 3)


def test_redis_alone_reads_and_publishes_nothing_whatever_the_variables(
    services, prefix, monkeypatch
):
    monkeypatch.setenv("ULARA_KAFKA", services.kafka)
    monkeypatch.setenv("ULARA_PREFIX", prefix)
    with Aggregator(redis=services.redis) as aggregator:
        assert (aggregator.settings.prefix, aggregator.is_read_only) == (prefix, True)
        assert aggregator.fuse(LISTS) == Aggregator().fuse(LISTS)
        with pytest.raises(SettingsError, match="give `kafka` too"):
            aggregator.learn(LISTS)


def test_no_fuse_fails_while_both_servers_hang_die_and_stay_away(prefix, monkeypatch):
    monkeypatch.setattr(publishing, "_CLOSE_SECONDS", 0.1)
    stop, answers = threading.Event(), []

    def search(aggregator):
        while not stop.wait(0.001):
            answers.append(aggregator.fuse(LISTS, learn=True).items)

    def goes_on():
        wanted = len(answers) + 300
        eventually(
            lambda: len(answers) > wanted or [each.result(0) for each in load if each.done()]
        )

    with Redis() as redis, Kafka() as kafka, ThreadPoolExecutor(3) as pool:
        with Deployment(kafka.address, redis.url, prefix) as deployment:
            aggregator = teach(Aggregator.from_config(deployment.config))
            deployment.learner()
            eventually(lambda: aggregator.fuse(LISTS).weights_version == 20)
        aggregator.mute("b")
        expected, load = aggregator.fuse(LISTS), [pool.submit(search, aggregator) for _ in "123"]
        try:
            eventually(lambda: aggregator.counts()["delivered"] > 100)
            for server in (kafka, redis):
                os.kill(server.pid, signal.SIGSTOP)
            goes_on()
            kafka.kill(), redis.kill()
            goes_on()
            with Aggregator.from_config(deployment.config) as newcomer:
                assert newcomer.fuse(LISTS, learn=True).weights_version == 0
                with pytest.raises(UnavailableError):
                    newcomer.mute("a")
                eventually(lambda: aggregator.age > 1)
                redis.wipe()
                eventually(lambda: newcomer.control().muted == {"b"})
        finally:
            stop.set()
    aggregator.close()
    assert [each.exception() for each in load] == [None] * 3
    assert set(map(tuple, answers)) == {tuple(expected.items)}
    assert aggregator.fuse(LISTS) == expected
    assert sum(aggregator.counts().values()) == 20 + len(answers)


PRE_FORK = """
import os, sys, threading, time
from ulara import Aggregator

aggregator = Aggregator(kafka=os.environ["ULARA_KAFKA"], redis=os.environ["ULARA_REDIS"])
lists = {"a": ["x"], "b": ["y"]}
aggregator.learn(lists, request_id="parent")

def keep_busy():
    while True:
        aggregator.weights()

threading.Thread(target=keep_busy, daemon=True).start()
for child in range(3):
    if os.fork() == 0:
        deadline = time.monotonic() + 60
        while aggregator.fuse(lists).items != ["x"] and time.monotonic() < deadline:
            time.sleep(0.02)
        fused = aggregator.fuse(lists, request_id=child, learn=True)
        aggregator.close()
        os._exit(fused.items != ["x"])
aggregator.mute("b")
print([os.wait()[1] for _ in range(3)])
"""


def test_forked_children_follow_redis_and_publish(deployment):
    process = deployment.spawn(program=["-c", PRE_FORK], stdout=subprocess.PIPE)
    assert process.communicate(timeout=120)[0] == "[0, 0, 0]\n"
    keys = sorted(record.key() for record in deployment.records("requests"))
    assert keys == [b"0", b"1", b"2", b"parent"]
