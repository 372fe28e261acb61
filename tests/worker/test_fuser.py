import time

import pytest

from tests.services import Redis
from tests.worker.deployment import eventually, learned_alone, parts, request, requests
from ulara.engine.output import fuse_one
from ulara.kafka.changelog import latest_records
from ulara.kafka.commits import read_copies
from ulara.schemas.messages import Message, Ranking
from ulara.worker.fuser import FuserRole


def ids(deployment):
    return sorted(message.request_id for message in deployment.read("fused"))


def test_weights_are_equal_before_learning_and_learned_from_a_new_fusers_first_record(deployment):
    deployment.publish(requests(1))
    deployment.fuse(method="ulara-add")
    deployment.publish(requests(1, 20))
    deployment.learn()
    deployment.fuse(method="ulara-add")
    before, *after = deployment.read("fused")
    assert before.weights_version == 0
    engine = learned_alone(requests(20))
    plan = engine.planner.plan_for("default", "ulara-add")
    for fused, message in zip(after, requests(1, 20), strict=True):
        expected = fuse_one(engine.batch.one(message.rankings), message, plan)
        assert (fused.items, fused.weights_version) == (expected.items, 20)
        assert fused.scores == pytest.approx(expected.scores)


@pytest.mark.parametrize("exactly_once", [False, True])
def test_open_and_closed_joins_outlive_the_fuser_and_redis(deploy, exactly_once):
    deployment = deploy(join_deadline_ms=600_000, exactly_once=exactly_once)
    first, *rest = parts(request(2))
    deployment.publish([request(0), *parts(request(1)), first])
    deployment.fuse()
    assert ids(deployment) == ["r0", "r1"]
    deployment.delete_records()
    deployment.publish([request(0), *parts(request(1)), *rest])
    deployment.fuse()
    fused = [(each.request_id, each.missing) for each in deployment.read("fused")]
    assert fused == [("r0", []), ("r1", []), ("r2", [])]


def test_a_hand_over_costs_one_snapshot_which_outlives_the_new_owners_first_commit(
    deploy, monkeypatch
):
    deployment = deploy(join_deadline_ms=600_000)
    (fuser := deployment.fuser()).worker.role.commit_seconds = 0.01
    changelog = fuser.worker.role.changelog

    def pointer():
        return (commit := read_copies(changelog).get(0)) and commit.pointer

    for number in range(2):
        deployment.publish(parts(request(number))[:1])
        eventually(lambda pieces=number + 1: (found := pointer()) and found.pieces >= pieces)
    fuser.stop()
    assert (left := pointer()).pieces == 1

    def die_after_it(role, tasks, group, *, is_last, commit=FuserRole.commit):
        commit(role, tasks, group, is_last=True)
        raise RuntimeError("the machine dies")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):  # noqa: PT012
        patch.setattr(FuserRole, "commit", die_after_it)
        deployment.fuse()
    assert pointer() == left
    assert latest_records(deployment.config, left.name, left.partition)


@pytest.mark.parametrize(("exactly_once", "copies"), [(False, 2), (True, 1)])
def test_a_failure_before_the_commit_repeats_output_unless_in_a_transaction(
    deploy, monkeypatch, exactly_once, copies
):
    deployment = deploy(exactly_once=exactly_once)
    deployment.publish(requests(1))
    commit = FuserRole.commit

    def fail_after_output(role, tasks, group, *, is_last):
        if any(task.position.offset == 1 for task in tasks):
            role.output.writer.confirm()
            raise RuntimeError("the machine dies")
        commit(role, tasks, group, is_last=is_last)

    with monkeypatch.context() as patch:
        patch.setattr(FuserRole, "commit", fail_after_output)
        with pytest.raises(RuntimeError):
            deployment.fuse()
    deployment.fuse()
    assert ids(deployment) == ["r0"] * copies


def test_an_idle_partition_closes_its_join_and_a_late_part_is_only_counted(deployment):
    fuser = deployment.fuser()
    *early, late = parts(request(0))
    deployment.publish(early)
    eventually(lambda: fuser.count("joins_timed_out"))
    deployment.publish([late])
    eventually(lambda: fuser.count("late_parts"))
    fuser.stop()
    assert [each.missing for each in deployment.read("fused")] == [["odd"]]


def test_a_backlog_joins_as_it_would_have_live(deploy):
    deployment = deploy(join_deadline_ms=1000)
    prompt, slow, last = (parts(request(number)) for number in range(3))
    prompt[0].time = 4e9
    deployment.publish([*prompt, *slow[:2]])
    time.sleep(1.2)
    deployment.publish([slow[2], last[0]])
    deployment.fuse()
    missing = {each.request_id: each.missing for each in deployment.read("fused")}
    assert missing == {"r0": [], "r1": ["odd"], "r2": ["dense", "odd"]}


def test_it_goes_on_with_its_last_weights_while_redis_is_away(deploy, caplog):
    with Redis() as redis:
        deployment = deploy(redis=redis.url)
        fuser = deployment.fuser()
        deployment.publish(requests(5))
        deployment.learn()
        eventually(lambda: fuser.worker.role.weights.plan("default").version == 5)
    deployment.producer.produce(deployment.topic, b"rubbish")
    deployment.publish([request(5)])
    eventually(lambda: "going on with weights that are" in caplog.text)
    eventually(lambda: fuser.count("requests") == 6)
    fuser.stop()
    assert deployment.read("fused")[-1].weights_version == 5
    assert len(deployment.read("dead")) == 1


def test_a_fused_message_that_does_not_fit_becomes_a_dead_letter(deployment):
    deployment.configure("fused", "max.message.bytes", 50000)
    long = Message("long", [Ranking("a", [f"item-{number}" for number in range(5000)])])
    deployment.publish([request(0), long, request(1)])
    deployment.fuse()
    assert ids(deployment) == ["r0", "r1"]
    (letter,) = deployment.read("dead")
    assert (letter.key, letter.offset) == (b"long", 1)
    assert "set `top`" in letter.cause


def test_104_rankers_of_1000_scored_items_pass_through_a_default_broker(deployment):
    rankings = [
        Ranking(f"run-{r}", [f"document-{r + 50 * i:09}" for i in range(1000)], range(1000, 0, -1))
        for r in range(104)
    ]
    for ranking in rankings:
        ranking.scores = [score / 7 for score in ranking.scores]
    deployment.publish([Message("wide", rankings)])
    deployment.learn()
    deployment.fuse()
    assert len(deployment.weights()["default"]["weights"]) == 104
    (fused,) = deployment.read("fused")
    assert set(fused.items) == {item for ranking in rankings for item in ranking.items}
