import signal
import subprocess
import time
from contextlib import nullcontext

import pytest

from tests.worker.deployment import parts, request, requests
from ulara.ingest.intake import Intake
from ulara.worker import quarantine, trial
from ulara.worker.fuser_task import FuserTask
from ulara.worker.learner import LearnerTask

DIES_ON_R5 = """
import os, signal
from ulara.cli import main
from ulara.worker.fuser_task import FuserTask

def handle(task, admitted, *rest, handle=FuserTask.handle):
    if any(each.request_id == "r5" for group in admitted.groups for each in group.messages):
        os.kill(os.getpid(), signal.SIGKILL)
    handle(task, admitted, *rest)

FuserTask.handle = handle
main()
"""


def fail_on(monkeypatch, kind, request_id):
    handle = kind.handle

    def failing(task, admitted, *rest):
        if any(m.request_id == request_id for group in admitted.groups for m in group.messages):
            raise ZeroDivisionError("a bug")
        handle(task, admitted, *rest)

    monkeypatch.setattr(kind, "handle", failing)


def fused_ids(deployment):
    return sorted(int(each.request_id[1:]) for each in deployment.read("fused"))


def test_a_record_that_kills_a_fuser_does_not_kill_the_next(deploy):
    deployment = deploy(exactly_once=True, session_timeout_ms=6000)
    deployment.publish(requests(9))
    for status in (-signal.SIGKILL, 0):
        options = {"program": ("-c", DIES_ON_R5), "stderr": subprocess.DEVNULL}
        assert deployment.spawn("fuse", "--until-end", **options).wait(150) == status
    assert fused_ids(deployment) == [0, 1, 2, 3, 4, 6, 7, 8]
    [letter] = deployment.read("dead")
    assert (letter.key, letter.offset) == (b"r5", 5)
    assert "it would crash the worker: Killed" in letter.cause


def test_an_error_in_learning_costs_one_request_and_no_restart(deployment, monkeypatch):
    fail_on(monkeypatch, LearnerTask, "r5")
    deployment.publish(requests(9))
    deployment.learn()
    assert deployment.queries() == 8
    [letter] = deployment.read("dead")
    assert (letter.key, letter.offset) == (b"r5", 5)
    assert "ZeroDivisionError: a bug" in letter.cause


def test_a_record_that_cannot_be_parsed_is_not_read_again_for_feedback(deployment, monkeypatch):
    admit = Intake.admit

    def failing(intake, messages, times):
        if any(each.request_id == "r5" for each in messages):
            raise MemoryError
        return admit(intake, messages, times)

    monkeypatch.setattr(Intake, "admit", failing)
    for span in ((0, 9), (9, 12)):
        deployment.publish(requests(*span))
        deployment.learn()
    assert deployment.queries() == 11
    assert [letter.key for letter in deployment.read("dead")] == [b"r5"]


@pytest.mark.parametrize("closed_by", ["idleness", "the next record"])
def test_a_join_that_fails_as_it_times_out_blames_no_other_record(deploy, monkeypatch, closed_by):
    fail_on(monkeypatch, FuserTask, "r0")
    deployment = deploy(exactly_once=True, join_deadline_ms=1)
    deployment.publish(parts(request(0))[:1])
    if closed_by == "idleness":
        deployment.fuse()
    time.sleep(0.01)
    deployment.publish(requests(1, 3))
    deployment.fuse()
    assert fused_ids(deployment) == [1, 2]
    assert [letter.key for letter in deployment.read("dead")] == [b"r0"]


def test_after_a_clean_stop_nothing_is_tried_first(deployment, monkeypatch):
    trials = []
    monkeypatch.setattr(quarantine, "failure_of", lambda *each: trials.append(each))
    for span in ((0, 2), (2, 4)):
        deployment.publish(requests(*span))
        deployment.learn()
        deployment.fuse()
    assert (fused_ids(deployment), trials) == ([0, 1, 2, 3], [])


def test_a_trial_ends_in_time():
    assert trial.failure_of(signal.pause, 1, nullcontext()) == "it takes more than 1 s"


@pytest.mark.skipif("sys.platform != 'linux'", reason="only Linux has control groups")
def test_a_trial_stays_within_the_containers_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text(f"{2**30}\n")
    (tmp_path / "memory.stat").write_text(f"anon {2**30 - 2**27}\nfile {2**26}\n")
    assert trial.failure_of(lambda: bytes(2**26), 60, nullcontext()) is None
    assert "MemoryError" in trial.failure_of(lambda: bytes(2**28), 60, nullcontext())
