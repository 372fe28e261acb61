"""After `forget` and after the retention time, neither Redis nor the checkpoints hold the text."""

import logging
import time

import msgpack
import pytest

from tests.preferences.shop import ITEMS
from tests.state import private_traffic as traffic
from tests.state.private_traffic import (
    FOR_EVER,
    OTHER,
    QUERY,
    TEXT,
    USER,
    VISITOR,
    later,
    seen,
    traces,
)
from tests.telemetry.hooks import listening
from tests.worker.conftest import deploy
from tests.worker.deployment import address, eventually
from ulara import Aggregator
from ulara.kafka import join_changelog, orphans
from ulara.kafka.changelog import Changelog
from ulara.kafka.cluster import Cluster
from ulara.kafka.writer import RecordWriter
from ulara.schemas.settings import DAY
from ulara.worker import forgetting, learner
from ulara.worker.judge import JudgeWorker

__all__ = ["deploy"]


def in_servers(deployment):
    """Search Redis, and the records of the checkpoints topic that compaction would keep."""
    redis, stored = deployment.redis, []
    for name in list(deployment.keys()):
        match redis.type(name):
            case b"hash":
                stored += [each for pair in redis.hgetall(name).items() for each in pair]
            case b"list":
                stored += redis.lrange(name, 0, -1)
            case b"zset":
                stored += redis.zrange(name, 0, -1)
            case b"string":
                stored.append(redis.get(name))
            case other:
                raise AssertionError(f"{name} is a {other}, which is not searched")
    stored += {each.key(): each.value() for each in deployment.records("checkpoints")}.values()
    return traces(b"".join(filter(None, stored)))


def publish(deployment, messages):
    for message in messages:
        deployment.producer.produce(deployment.topic, msgpack.packb(message), message["request_id"])
    assert deployment.producer.flush(60) == 0


def connected(deployment):
    return deployment.enter_context(Aggregator.from_config(deployment.config))


def test_forget_leaves_no_trace_in_a_deployment_though_its_topic_is_read_again(deploy):
    deployment = deploy(2, **FOR_EVER)
    publish(deployment, traffic.messages())
    with listening() as hook:
        hook.status = 503
        deployment.learn(webhook=hook.url)
    assert in_servers(deployment) == {QUERY, USER, TEXT, OTHER}
    before = seen(aggregator := connected(deployment))
    # Nobody has read this request yet.
    publish(deployment, [traffic.request(2000, is_silent=True)])
    erased = aggregator.forget(context={"user": USER})
    assert in_servers(deployment) == {OTHER}
    assert seen(connected(deployment)) == before
    expiry = {each.place: each.expires for each in erased.remaining}
    assert expiry[f"the topic {deployment.topic}"] == pytest.approx(time.time() + 8 * DAY, abs=600)

    labels = [{"request_id": f"r{n}", "judgments": {f"{n}-0": 1, f"{n}-1": 0}} for n in (99, 2000)]
    publish(deployment, labels)
    deployment.learn()
    assert connected(deployment).health()["labels"]["judgments"] == before[1]["judgments"] + 2
    assert in_servers(deployment) == {OTHER}


def test_compaction_removes_what_was_forgotten_once_a_later_backup_comes(deploy):
    def in_any_record():
        return traces(b"".join(each.value() or b"" for each in deployment.records("checkpoints")))

    deployment = deploy()
    deployment.configure("checkpoints", "max.compaction.lag.ms", 1000)
    publish(deployment, [traffic.request(1), {"request_id": "r1", "judgments": {"1-0": 1}}])
    deployment.learn()
    assert in_any_record() == {QUERY, USER}
    connected(deployment).forget(query=QUERY)
    time.sleep(1)
    publish(deployment, [traffic.request(2, is_secret=False)])
    deployment.learn()
    eventually(lambda: time.sleep(1) or not in_any_record() - {OTHER}, 90)


def test_an_idle_deployment_has_no_trace_after_the_retention_time(deploy, monkeypatch):
    monkeypatch.setattr(join_changelog, "_SNAPSHOT_SECONDS", 0.2)
    monkeypatch.setattr(learner, "_BACKUP_SECONDS", (0, 0))
    deployment = deploy(2)
    publish(deployment, traffic.messages())
    deployment.learn()
    before = seen(connected(deployment))
    fuser, running = deployment.fuser(), deployment.learner()
    eventually(lambda: fuser.count("joins_timed_out") and len(running.worker.tasks) == 2)
    assert in_servers(deployment) >= {QUERY, USER, OTHER}
    later(monkeypatch, 30)
    eventually(lambda: not in_servers(deployment))
    assert seen(connected(deployment))[:2] == before[:2]


def test_without_store_queries_no_text_is_ever_in_redis_or_the_checkpoints(deploy):
    deployment = deploy(store_queries=False, **FOR_EVER)
    publish(deployment, traffic.messages())
    deployment.learn()
    deployment.fuse()
    every_record = b"".join(each.value() or b"" for each in deployment.records("checkpoints"))
    assert in_servers(deployment) == traces(every_record) == set()


def test_a_query_reaches_no_log_and_only_the_topics_that_forget_names(deploy, caplog):
    caplog.set_level(logging.DEBUG, "ulara")
    deployment = deploy()
    replies, unusable = deployment.reply_topic(), traffic.request(2) | {"top": -1}
    for number, message in enumerate([traffic.request(1), unusable]):
        headers = address(replies, 0, bytes([number]))
        deployment.producer.produce(deployment.topic, msgpack.packb(message), headers=headers)
    publish(deployment, [])
    deployment.learn()
    deployment.fuse()
    named = str(connected(deployment).forget(query=QUERY).remaining)
    answers = [value for _, _, value in deployment.first_replies(replies).values()]
    answers += [each.value() for each in deployment.records("fused")]
    assert (len(answers), traces(b"".join(answers))) == (3, {TEXT})
    assert QUERY.encode() in deployment.read("dead")[0].value
    assert deployment.config.topic("dead") in named
    assert not in_servers(deployment) | traces(caplog.text.encode())


def test_pieces_that_a_dead_worker_left_are_deleted_and_those_in_use_are_not(deploy, monkeypatch):
    deployment = deploy(**FOR_EVER)
    publish(deployment, traffic.messages()[-1:])
    deployment.learn()
    deployment.fuse()
    changelog = Changelog(RecordWriter(Cluster(deployment.config)))
    changelog.write({"left behind": OTHER.encode()})
    assert (orphans.delete_orphans(changelog), OTHER in in_servers(deployment)) == (0, True)
    later(monkeypatch, 1)
    assert orphans.delete_orphans(changelog) == 1
    assert in_servers(deployment) == {QUERY, USER, TEXT}


def test_new_topics_keep_records_for_no_longer_than_the_retention_time(deploy, caplog):
    deployment = deploy(retention_days=2)
    topics = Cluster(deployment.config).topics
    assert {each.retention for kind, each in topics.items() if kind != "checkpoints"} == {2 * DAY}
    Cluster(deployment.config.model_copy(update={"retention_days": 1}))
    assert "set segment.ms=10800000,retention.ms=75600000" in caplog.text


@pytest.mark.parametrize("what", [{"context": {"user": USER}}, {"visitor": VISITOR}], ids=min)
def test_what_is_forgotten_while_unread_reaches_no_store_and_no_alert(deploy, what):
    deployment = deploy(2)
    clicks = {"query": QUERY, "context": {"user": USER}, "shown": ITEMS, "clicks": ["f"]}
    visits = [{"request_id": f"v{n}", "visitor": VISITOR, **clicks} for n in range(30)]
    publish(deployment, traffic.messages()[:-1] + visits)
    connected(deployment).forget(**what)
    deployment.learn()
    alerts = b"".join(each.value() for each in deployment.records("alerts"))
    assert (b"silent" in alerts, traces(alerts) - {OTHER}) == (True, set())
    assert in_servers(deployment) == {OTHER}


def test_a_judge_that_starts_late_does_not_bring_back_what_was_forgotten(deploy, monkeypatch):
    monkeypatch.setattr(forgetting, "_IN_FLIGHT_SECONDS", 0)
    deployment = deploy()
    publish(deployment, [traffic.request(1)])
    connected(deployment).forget(query=QUERY)
    judge = {"judge": lambda query, texts: range(len(texts))}
    JudgeWorker(deployment.config.model_copy(update=judge), until_end=True).run(bool)
    deployment.learn()
    assert connected(deployment).health()["labels"]["scores"] == 1
    assert not in_servers(deployment)


def test_an_earlier_releases_checkpoints_topic_is_promised_no_expiry(deploy, caplog):
    def expiry():
        remaining = connected(deployment).forget(query=QUERY).remaining
        return next(each.expires for each in remaining if "checkpoints" in each.place)

    deployment = deploy()
    assert expiry() == pytest.approx(time.time() + 3 * 3600, abs=600)
    assert "kafka-configs" not in caplog.text
    deployment.configure("checkpoints", "max.compaction.lag.ms", 2**63 - 1)
    assert expiry() is None
    assert "set max.compaction.lag.ms=3600000" in caplog.text
