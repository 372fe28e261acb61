import random

import pytest

from tests.worker.deployment import eventually, learned_alone, request, requests
from ulara.kafka.clients import kafka_producer
from ulara.schemas.codec import encode, encode_json
from ulara.schemas.messages import Message, Ranking


def malformed(count):
    rng, good = random.Random(0), encode(request(10**6))
    lists = [
        Ranking("a", 5),
        Ranking("a", [["x"]]),
        Ranking("a", b"\xdd\x7f\xff\xff\xff\xa1x"),
        Ranking("a", b"\x91\xa2\xff\xfe"),
    ]
    kinds = [encode(Message("bad", [ranking])) for ranking in lists]
    kinds += [b"", b"\x81\xa1x" + b"\x91" * 5000 + b"\0", encode({"request_id": 1.5}), b"{}"]
    return [rng.choice([*kinds, good[: rng.randrange(len(good))]]) for _ in range(count)]


@pytest.mark.parametrize("order", ["learn", "fuse", "fuse learn", "together"])
def test_each_bad_record_is_one_dead_letter_and_the_good_come_through(deploy, order):
    deployment, bad = deploy(2), malformed(1000)
    if order == "together":
        workers = [deployment.learner(), deployment.fuser()]
        eventually(lambda: all(len(each.worker.tasks) == 2 for each in workers))
    for number, value in enumerate(bad):
        deployment.producer.produce(deployment.topic, value, f"bad-{number}")
        if number % 10 == 0:
            deployment.producer.produce(
                deployment.topic, encode(request(number // 10)), f"{number}"
            )
    deployment.producer.flush()
    if order == "together":
        eventually(lambda: all(each.count("dead_letters") == 1000 for each in workers))
        eventually(lambda: all(each.count("requests") == 100 for each in workers))
        for worker in workers:
            worker.stop()
    else:
        for command in order.split():
            getattr(deployment, command)()

    letters = sorted((letter.key, letter.value) for letter in deployment.read("dead"))
    assert letters == sorted((f"bad-{n}".encode(), value) for n, value in enumerate(bad))
    if order != "fuse":
        expected = learned_alone(requests(100)).weights("ulara-add")["default"]
        assert deployment.queries() == 100
        assert deployment.weights()["default"]["weights"] == pytest.approx(expected["weights"])
    if order != "learn":
        assert len(deployment.read("fused")) == 100


def test_json_is_read_and_a_tombstone_is_stepped_over(deployment):
    headers = {"content-type": "application/json"}
    deployment.producer.produce(deployment.topic, encode_json(request(0)), headers=headers)
    deployment.producer.produce(deployment.topic, None, "r0")
    deployment.producer.flush()
    deployment.learn()
    assert deployment.queries() == 1
    assert deployment.store.positions([0])[0].offset == 2
    assert deployment.read("dead") == []


@pytest.mark.parametrize(
    ("codec", "mebibytes", "cause"),
    [("zstd", 64, "cannot be decompressed"), ("lz4", 17, "max_message_bytes")],
)
def test_a_compressed_payload_past_the_limit_stalls_nothing(deployment, codec, mebibytes, cause):
    deployment.configure("requests", "max.decompressed.message.bytes", 2**30)
    deployment.publish(requests(3))
    producer = kafka_producer(deployment.config, compression_type=codec, message_max_bytes=2**27)
    producer.produce(deployment.topic, bytes(mebibytes * 2**20))
    producer.flush()
    deployment.publish(requests(3, 6))
    deployment.learn()
    assert deployment.queries() == 6
    (letter,) = deployment.read("dead")
    assert letter.offset == 3
    assert cause in letter.cause
