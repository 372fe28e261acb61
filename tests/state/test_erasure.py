"""After `forget` and after the retention time, no store's bytes hold the text."""

import logging
import threading
from contextlib import contextmanager

import pytest

from tests.aggregator.lists import LISTS
from tests.monitor.test_scopes import Service
from tests.preferences.shop import ITEMS, page, visit
from tests.preferences.shop import LISTS as SHOP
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
from tests.web.conftest import serve
from tests.worker.deployment import eventually
from ulara import Aggregator
from ulara.aggregator import durable
from ulara.engine.local import LocalEngine
from ulara.schemas.errors import SettingsError
from ulara.telemetry.alerts import AlertLog
from ulara.telemetry.logs import JsonLines

__all__ = ["serve"]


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


@pytest.fixture(autouse=True)
def _save_often(monkeypatch):
    monkeypatch.setattr(durable, "_SAVE_SECONDS", 0.05)


@pytest.mark.parametrize(
    ("what", "left"),
    [
        # The user is so common as to be a segment, whose name belongs to no one query.
        ({"query": f" {QUERY.upper()}"}, {OTHER, USER}),
        ({"context": {"user": USER}}, {OTHER}),
        ({"visitor": VISITOR}, {OTHER, USER}),
    ],
    ids=["query", "context", "visitor"],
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
        assert again.feedback("r1", judgments={"1-0": 1, "1-1": 0}).outcome == "repeated"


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


def test_turning_store_queries_off_rewrites_an_idle_file(tmp_path):
    with Aggregator(state=tmp_path / "state") as aggregator:
        aggregator.learn(LISTS, query=QUERY)
    with Aggregator(state=tmp_path / "state", store_queries=False):
        eventually(lambda: not traces((tmp_path / "state").read_bytes()))


@pytest.mark.parametrize("is_held", [True, False], ids=["call", "command"])
def test_a_forgotten_segment_leaves_no_trace_and_its_incident_is_resolved(
    tmp_path, command_line, is_held
):
    with listening() as hook:
        pager = {"webhook": hook.url, "webhook_format": "pagerduty", "webhook_key": "key"}
        service = Service(state=tmp_path / "state", **pager)
        for turn in range(90):
            service.run(5, context={"user": "others"})
            service.fuse(is_broken=turn >= 50, context={"user": USER})
        [opened] = eventually(lambda: [each for each in hook.posts if USER in str(each)][-1:])
        hook.status = 503
        if is_held:
            service.aggregator.forget(context={"user": USER})
        service.aggregator.close()
        assert is_held or not command_line(f"forget --state state --context user={USER}").status
        assert not in_folder(tmp_path)
        hook.status, resolved = 202, {"dedup_key": opened["dedup_key"], "event_action": "resolve"}
        with Aggregator(state=tmp_path / "state", **pager):
            eventually(lambda: {"routing_key": "key", **resolved} in hook.posts)


def test_a_forgotten_query_loses_its_order_in_any_spelling_and_late_clicks_bring_none_back():
    visit(aggregator := Aggregator(), "f", 30, query="Green Tea")
    waiting = [aggregator.fuse(SHOP, query="Green Tea", learn=True) for _ in range(30)]
    assert page(aggregator, "Green Tea")[0] == "f"
    aggregator.forget(query="green tea")
    for fused in waiting:
        aggregator.feedback(fused.request_id, shown=ITEMS, clicks=["f"])
    assert page(aggregator, "Green Tea") == ITEMS


def test_visits_go_with_their_visitor_or_with_time_and_what_they_taught_stays(monkeypatch):
    def visits():
        engine = LocalEngine(aggregator.settings, aggregator.export())
        return engine.partition.labels.visits.log.remove(bool)

    aggregator = Aggregator(retention_days=1)
    for name in range(30):
        visit(aggregator, "f", visitor=name)
    aggregator.forget(visitor=7)
    assert visits() == 29
    later(monkeypatch, 1)
    assert (visits(), page(aggregator)[0]) == (0, "f")


def test_an_idle_join_closes_and_its_texts_leave_the_file(tmp_path):
    with Aggregator(state=tmp_path / "state", join_deadline_ms=100) as aggregator:
        aggregator.submit(traffic.decoded(aggregator.settings)[-1])
        aggregator.freeze()
        eventually(lambda: TEXT not in traces((tmp_path / "state").read_bytes()))
        assert aggregator.counts()["joins_timed_out"] == 1


@pytest.mark.parametrize("on_alert", [None, AlertLog()], ids=["library", "server"])
def test_no_text_reaches_the_log(tmp_path, caplog, on_alert):
    caplog.set_level(logging.DEBUG)
    with filled(tmp_path, on_alert=on_alert):
        logged = "".join(map(JsonLines().format, caplog.records))
    assert "silent: " in logged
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
    server.aggregator.learn(LISTS, query=TEXT, visitor=VISITOR)
    for what in ({"query": QUERY}, {"visitor": VISITOR}):
        assert server.post("/v1/forget", json=what).json()["copies"] > 0
    assert traces(server.aggregator.export()) == {OTHER}
    monkeypatch.setenv("ULARA_TOKEN", "sesame")
    assert command_line(f"forget --server {server.url} --query {OTHER}").status == 0
    assert not traces(server.aggregator.export() + caplog.text.encode())
