import random

import pytest

from tests.worker.deployment import eventually, parts, request, requests
from ulara import Aggregator, Producer
from ulara.kafka.cluster import Cluster
from ulara.kafka.control_backups import ControlBackups, read_control_copies
from ulara.kafka.dead_letters import read_letters, resend
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.modes import used_by


@pytest.mark.parametrize("exactly_once", [False, True])
def test_limits_that_are_lowered_under_a_fuser_cost_only_what_does_not_fit(deploy, exactly_once):
    deployment = deploy(exactly_once=exactly_once)
    fuser = deployment.fuser()
    for kind in ("fused", "dead"):
        deployment.configure(kind, "max.message.bytes", 300_000)
    rng = random.Random(0)
    large = Message("large", [Ranking("a", [rng.randbytes(100).hex() for _ in range(2500)])])
    deployment.publish([request(0), large, request(1)])
    [letter] = eventually(lambda: deployment.read("dead"))
    eventually(lambda: fuser.count("requests") == 3)
    fuser.stop()
    assert (letter.key, letter.cut) == (b"large", True)
    fused = [each.request_id for each in deployment.read("fused")]
    assert (fused if exactly_once else sorted(set(fused))) == ["r0", "r1"]


def test_state_and_controls_fit_a_checkpoints_topic_with_a_low_limit(deploy):
    deployment = deploy(compression="none")
    deployment.configure("checkpoints", "max.message.bytes", 10_000)
    config = deployment.config
    with Aggregator(redis=config.redis_url, prefix=config.prefix) as aggregator:
        for number in range(60):
            aggregator.mute(f"{number:0200}", stream=f"stream-{number}")
    ControlBackups(Cluster(config), deployment.redis).sync()
    [copy] = read_control_copies(config)
    assert copy.pointer
    assert len(copy.overrides) == 60

    deployment.publish(requests(1000))
    deployment.learn()
    deployment.delete_records()
    deployment.wipe_keys()
    deployment.learn()
    assert deployment.queries() == 1000


def test_an_answer_of_a_gigabyte_is_refused_before_it_is_built(deployment):
    lists = [Ranking(f"r{r}", [f"{r}-{i}" for i in range(500)]) for r in range(256)]
    wide = [Message("all", lists, explain=True), Message("top", lists, top=10, explain=True)]
    deployment.publish([*wide, request(0)])
    deployment.fuse()
    assert [each.request_id for each in deployment.read("fused")] == ["top", "r0"]
    [letter] = deployment.read("dead")
    assert letter.key == b"all"
    assert "max_answer_bytes" in letter.cause


def test_a_refused_request_is_fused_when_it_is_sent_again_under_a_higher_limit(deployment):
    lists = [Ranking(ranker, [f"{ranker}{i}" for i in range(200)]) for ranker in "ab"]
    deployment.publish([Message("whole", lists), *parts(Message("split", lists))])
    deployment.fuse(max_answer_bytes=1024)
    letters = list(read_letters(deployment.config))
    assert resend(deployment.config, letters * 2) == (4, [])
    deployment.fuse()
    fused = {each.request_id: len(each.items) for each in deployment.read("fused")}
    assert (fused, len(deployment.read("fused"))) == ({"whole": 400, "split": 400}, 2)


def test_nothing_past_kafka_max_request_bytes_is_sent_and_the_rest_goes_on(deploy):
    settings, lost = {"kafka_max_request_bytes": 300_000, "compression": "gzip"}, []
    deployment = deploy(**settings)
    ids = [f"item-{number:040}" for number in range(8000)]
    with Producer(**used_by("producer", deployment.config), on_undelivered=lost.append) as producer:
        producer.publish("large", {"a": ids})
        producer.publish("large answer", {"a": ids[:4000]}, explain=True)
        producer.publish("small", {"a": ids[:2]})
    assert [(each.request_id, each.refused) for each in lost] == [("large", True)]
    deployment.fuse()
    assert [each.request_id for each in deployment.read("fused")] == ["small"]
    assert [each.key for each in deployment.read("dead")] == [b"large answer"]
