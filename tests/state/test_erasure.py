"""After `forget` and after the retention time, no store's bytes hold the text."""

import logging
import threading
import time
from contextlib import contextmanager

import msgpack
import pytest

from tests.aggregator.lists import LISTS
from tests.state import private_traffic as traffic
from tests.state.private_traffic import FOR_EVER, OTHER, QUERY, TEXT, USER, seen, traces
from tests.telemetry.hooks import listening
from tests.web.conftest import serve
from tests.worker.conftest import deploy
from tests.worker.deployment import eventually
from ulara import Aggregator
from ulara.aggregator import durable
from ulara.kafka import join_changelog, orphans
from ulara.kafka.changelog import Changelog
from ulara.kafka.cluster import Cluster
from ulara.kafka.writer import RecordWriter
from ulara.schemas.errors import SettingsError
from ulara.schemas.settings import DAY
from ulara.telemetry.alerts import AlertLog
from ulara.telemetry.logs import JsonLines
from ulara.worker import learner

__all__ = ["deploy", "serve"]


def in_folder(folder):
    return traces(b"".join(each.read_bytes() for each in folder.iterdir()))


@contextmanager
def filled(folder, **settings):
    """An aggregator whose webhook is down, so that an alert is waiting too."""
    with listening() as hook:
        hook.status, settings = 503, {"webhook": hook.url, **FOR_EVER, **settings}
        with Aggregator(state=folder / "state", **settings) as aggregator:
            messages = traffic.decoded(aggregator.settings)
            for first in range(0, len(messages), 100):
                aggregator.submit_many(messages[first : first + 100])
                aggregator.freeze("saves at once")
            aggregator.feedback("r0", judgments={"0-2": 1})
            eventually(lambda: hook.tries)
            yield aggregator


def later(monkeypatch, days):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + days * DAY)


@pytest.fixture(autouse=True)
def _save_often(monkeypatch):
    monkeypatch.setattr(durable, "_SAVE_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("what", "left"),
    [
        # The user is so common as to be a segment, whose name belongs to no one query.
        ({"query": f" {QUERY.upper()}"}, {OTHER, USER}),
        ({"context": {"user": USER}}, {OTHER}),
    ],
    ids=["query", "context"],
)
def test_forget_leaves_no_trace_in_a_state_file(tmp_path, what, left):
    with filled(tmp_path) as aggregator:
        before = seen(aggregator)
        assert in_folder(tmp_path) == {QUERY, USER, TEXT, OTHER}
        assert aggregator.forget(stream="another", **what).copies == 0
        erased = aggregator.forget(**what)
        assert in_folder(tmp_path) == traces(aggregator.export()) == left
        assert erased.copies > 300
        assert "backups" in erased.remaining[0].place
        assert seen(aggregator) == before
    assert in_folder(tmp_path) == left
    with Aggregator(state=tmp_path / "state", **FOR_EVER) as again:
        assert seen(again) == before
        assert again.feedback("r3", judgments={"3-0": 1, "3-1": 0}).outcome == "repeated"


def test_an_idle_state_file_has_no_trace_after_the_retention_time(tmp_path, monkeypatch):
    with filled(tmp_path) as aggregator:
        before = seen(aggregator)
        later(monkeypatch, 29)
        assert traces(aggregator.export()) == {QUERY, USER, TEXT, OTHER}
        later(monkeypatch, 1)
        eventually(lambda: traces((tmp_path / "state").read_bytes()) == set())
        assert seen(aggregator) == before
    assert in_folder(tmp_path) == set()


def test_a_restart_neither_shortens_nor_lengthens_the_retention(tmp_path, monkeypatch):
    for query in (QUERY, OTHER, None):
        with Aggregator(state=tmp_path / "state", retention_days=10) as aggregator:
            aggregator.learn(LISTS, query=query)
        later(monkeypatch, 6)
    assert in_folder(tmp_path) == {OTHER}


def test_without_store_queries_no_text_is_ever_in_the_file(tmp_path):
    with filled(tmp_path, store_queries=False):
        assert traces((tmp_path / "state").read_bytes()) == set()
    assert in_folder(tmp_path) == set()


def test_an_idle_join_closes_and_its_texts_leave_the_file(tmp_path):
    with Aggregator(state=tmp_path / "state", join_deadline_ms=100) as aggregator:
        aggregator.submit(traffic.decoded(aggregator.settings)[-1])
        aggregator.freeze()
        eventually(lambda: TEXT not in traces((tmp_path / "state").read_bytes()))
        assert aggregator.counts()["joins_timed_out"] == 1


def test_no_text_reaches_the_log(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with filled(tmp_path, on_alert=AlertLog()):
        logged = "".join(map(JsonLines().format, caplog.records))
    assert '"kind": "silent"' in logged
    assert not traces(logged.encode())


def test_a_judge_does_not_bring_back_what_was_forgotten():
    is_asked, may_answer = threading.Event(), threading.Event()

    def judge(query, texts):
        is_asked.set()
        may_answer.wait(60)
        return range(len(texts))

    lists = {"a": [{"id": "x", "text": "one"}, {"id": "y", "text": "two"}]}
    with Aggregator(judge=judge) as aggregator:
        aggregator.learn(lists, query=QUERY)
        assert is_asked.wait(60)
        aggregator.forget(query=QUERY)
        may_answer.set()
        eventually(lambda: not aggregator.judge_status()["waiting"])
        assert not traces(aggregator.export())


@pytest.mark.parametrize(
    "what", [{}, {"query": " "}, {"context": {}}, {"query": QUERY, "context": {"user": None}}]
)
def test_a_forget_that_says_too_little_is_refused(what):
    with pytest.raises(SettingsError):
        Aggregator().forget(**what)


def test_the_command_forgets_in_a_file_that_nobody_holds(tmp_path, command_line, monkeypatch):
    with filled(tmp_path) as aggregator:
        before = seen(aggregator)
        monkeypatch.setattr("ulara.stores.state_file._PATIENCE", 0)
        assert "give --server" in command_line(f"forget --state state --query {QUERY}").err
    done = command_line(f"forget --state state --context user={USER}")
    assert (done.status, in_folder(tmp_path)) == (0, {OTHER})
    assert "- backups and exports" in done.out
    with Aggregator(state=tmp_path / "state", **FOR_EVER) as again:
        assert seen(again) == before


def test_an_operator_forgets_over_http_and_the_log_does_not_say_what(
    serve, command_line, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    server = serve(token="sesame")
    for query in (QUERY, OTHER):
        server.aggregator.learn(LISTS, query=query)
    assert server.post("/v1/forget", json={"query": QUERY}).json()["copies"] > 0
    assert traces(server.aggregator.export()) == {OTHER}
    monkeypatch.setenv("ULARA_TOKEN", "sesame")
    assert command_line(f"forget --server {server.url} --query {OTHER}").status == 0
    assert not traces(server.aggregator.export() + caplog.text.encode())


def in_servers(deployment):
    """Search Redis, and the records of the checkpoints topic that compaction would keep."""
    redis, stored = deployment.redis, []
    for name in list(deployment.keys()):
        match redis.type(name):
            case b"hash":
                stored += [each for pair in redis.hgetall(name).items() for each in pair]
            case b"list":
                stored += redis.lrange(name, 0, -1)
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
