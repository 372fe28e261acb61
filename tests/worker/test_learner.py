import json
import subprocess
import time
from itertools import count

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from tests.services import Redis
from tests.worker.deployment import eventually, learned_alone, parts, request, requests
from ulara.kafka.clients import check_kafka
from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import Message, Ranking
from ulara.worker.fuser import FuserRole
from ulara.worker.learner import LearnerRole

PATIENT = {"join_deadline_ms": 600_000}


def assert_learned(deployment, messages):
    for method in ("ulara-add", "ulara-exp"):
        found, expected = deployment.weights(method), learned_alone(messages).weights(method)
        assert found.keys() == expected.keys()
        for stream, learned in expected.items():
            assert found[stream]["queries"] == learned["queries"]
            assert found[stream]["weights"] == pytest.approx(learned["weights"], abs=1e-9)


def test_two_learners_on_four_partitions_learn_what_one_process_does(deploy):
    deployment = deploy(4)
    learners = [deployment.learner(), deployment.learner()]
    deployment.publish(requests(100))
    eventually(lambda: all(len(each.worker.tasks) == 2 for each in learners))
    deployment.publish(requests(100, 200) + requests(30, stream="other"))
    deployment.learn()
    assert_learned(deployment, requests(200) + requests(30, stream="other"))


def test_an_idle_learner_makes_up_for_an_offset_that_its_group_missed(deployment, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(LearnerRole, "_report_offsets", lambda *_: None)
        deployment.learner()
        deployment.publish(requests(5))
        eventually(lambda: deployment.queries() == 5)
        time.sleep(0.5)  # The offset would be reported just after the checkpoint.
    group = ConsumerGroupTopicPartitions(f"{deployment.config.prefix}.learners")

    def offsets():
        (answer,) = deployment.admin.list_consumer_group_offsets([group]).values()
        return [place.offset for place in answer.result().topic_partitions]

    eventually(lambda: offsets() == [5])


def test_open_joins_and_repeats_are_remembered_over_a_restart(deploy):
    deployment = deploy(**PATIENT)
    first, *rest = parts(request(9))
    deployment.publish([*requests(3), first])
    deployment.learn()
    assert deployment.queries() == 3
    deployment.publish([*requests(3), first, *rest])
    deployment.learn()
    assert_learned(deployment, [*requests(3), request(9)])


def test_an_idle_learner_mends_a_rollback_and_a_wipe_though_the_records_are_gone(deployment):
    deployment.learner()
    deployment.publish(requests(5))
    eventually(lambda: deployment.queries() == 5)
    key = deployment.store.key(0)
    older = deployment.redis.dump(key)
    deployment.publish(requests(5, 12))
    eventually(lambda: deployment.queries() == 12)
    deployment.delete_records()

    deployment.redis.restore(key, 0, older, replace=True)
    eventually(lambda: deployment.queries() == 12)
    deployment.wipe_keys()
    eventually(lambda: deployment.queries() == 12)
    assert_learned(deployment, requests(12))


@pytest.mark.parametrize("loss", ["wipe", "rollback"])
def test_a_new_learner_restores_redis_from_kafka_though_the_records_are_gone(deploy, loss):
    deployment = deploy(**PATIENT)
    deployment.publish(requests(5))
    deployment.learn()
    older = deployment.keys()
    # An open join of over a megabyte makes the backup span several records.
    wide = Message("wide", [Ranking(r, [f"{i:0150}" for i in range(9000)]) for r in "ab"])
    deployment.publish([*requests(5, 12), parts(wide)[0]])
    deployment.learn()
    deployment.delete_records()
    deployment.wipe_keys()
    for name, dump in older.items() if loss == "rollback" else ():
        deployment.redis.restore(name, 0, dump)

    deployment.publish([parts(wide)[1]])
    deployment.learn()
    assert_learned(deployment, [*requests(12), wide])


def test_replaced_backups_are_left_to_compaction(deployment):
    for number in range(3):
        deployment.publish([request(number)])
        deployment.learn()
    latest = {record.key(): record.value() for record in deployment.records("checkpoints")}
    assert len(latest) >= 6
    assert sum(value is not None for value in latest.values()) == 2


def test_a_learner_stays_in_its_group_while_redis_is_away(deploy, caplog):
    with Redis() as redis:
        deployment = deploy(redis=redis.url)
        learner = deployment.learner()
        deployment.publish(requests(5))
        eventually(lambda: deployment.queries() == 5)
        redis.kill()
        deployment.publish(requests(5, 12))
        eventually(lambda: caplog.text.count("going back to the last checkpoint") >= 3)
        groups = deployment.admin.describe_consumer_groups([f"{deployment.config.prefix}.learners"])
        assert [len(group.result().members) for group in groups.values()] == [1]
        redis.start()
        eventually(lambda: deployment.queries() == 12)
        learner.stop()
        assert_learned(deployment, requests(12))


def test_alerts_are_on_their_topic_once_their_requests_are_checkpointed(deployment):
    messages = requests(400)
    for message in messages[200:]:
        message.rankings[1] = Ranking("dense", failed=True)
    deployment.publish(messages)
    deployment.learner()
    eventually(lambda: deployment.queries() == 400)
    assert ("dense", "silent") in [(each.ranker, each.kind) for each in deployment.read("alerts")]


def test_the_commands_learn_show_stop_and_refuse_corrupt_state(deployment):
    deployment.publish(requests(7))
    learner = deployment.spawn("learn", stderr=subprocess.DEVNULL)
    eventually(lambda: deployment.queries() == 7, 150)
    learner.terminate()
    assert learner.wait(60) == 0
    status, output, _ = deployment.command("weights", "--json", "--method", "ulara-add")
    assert (status, json.loads(output)) == (0, deployment.weights())

    deployment.redis.hset(deployment.store.key(0), "summary:default", b"rubbish")
    before = deployment.redis.hgetall(deployment.store.key(0))
    status, _, errors = deployment.command("learn", "--until-end")
    assert status == 1
    assert errors.splitlines() == [
        f"ulara: field summary:default of Redis key {deployment.store.key(0)} is not ulara's state"
    ]
    assert deployment.redis.hgetall(deployment.store.key(0)) == before


def test_feedback_finds_a_request_stamped_at_the_epoch_after_a_restart(deployment):
    deployment.configure("requests", "message.timestamp.type", "CreateTime")
    deployment.publish(requests(1), timestamp=1)
    deployment.learn()
    deployment.publish([Message("r0", judgments={"d0": 1})])
    learner = deployment.learner()
    eventually(lambda: learner.count("feedback"), 10)


def test_a_learner_holds_its_partitions_together_to_the_limits(deploy):
    deployment = deploy(8, max_feedback_bytes=40_000, max_streams=20)
    learner, numbers = deployment.learner(), count(800)
    deployment.publish(requests(400) + [request(n, f"flood-{n}") for n in range(400, 800)])

    def fits():
        deployment.publish([request(next(numbers))])
        held = sum(task.state.labels.requests.size for task in list(learner.worker.tasks.values()))
        return learner.count("requests") > 800 and len(deployment.weights()) == 21 and held < 45_000

    eventually(fits, 15)
    learner.stop()
    deployment.learn()
    assert deployment.queries() == 400 + next(numbers) - 800


@pytest.mark.parametrize("role", ["learn", "fuse"])
def test_a_bad_method_is_refused_before_any_topic_is_made(services, prefix, role):
    config = load_config(kafka=services.kafka, redis=services.redis, prefix=prefix, method="nope")
    with pytest.raises(SettingsError, match="nope"):
        {"learn": LearnerRole, "fuse": FuserRole}[role](config)
    assert config.topic("requests") not in check_kafka(config).list_topics().topics
