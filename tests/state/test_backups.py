"""A backup that is taken under load and restored elsewhere gives all that users can see."""

import threading
from contextlib import contextmanager
from itertools import count

import msgpack
import pytest

from tests.aggregator.lists import LISTS
from tests.preferences.shop import ITEMS, page, visit
from tests.state.release_0_1_0.scenario import SETTINGS, request, submit
from tests.state.release_0_2_0 import scenario
from tests.state.test_release_0_2_0 import assert_the_degraded_ranker_stays_out
from tests.state.upgraded import Upgraded, unzipped
from tests.telemetry.hooks import listening
from tests.web.conftest import serve
from tests.worker.deployment import Deployment, eventually
from ulara import Aggregator
from ulara.aggregator import durable
from ulara.worker.state_commands import import_streams, reset_stream

__all__ = ["serve"]


@contextmanager
def load(send):
    """Keep a stream of its own busy."""
    stop = threading.Event()

    def run():
        for number in count():
            send(request("busy", number))
            if stop.wait(0.002):
                return

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def assert_same(restored, original):
    now = scenario.observe(restored)
    assert now["queries"].pop("busy") > 0
    for topic in ("queries", "controls", "labels", "experiments", "incidents", "alerts"):
        own = {name: each for name, each in dict_of(now[topic]).items() if "busy" not in name}
        assert own == {n: e for n, e in dict_of(original[topic]).items() if "busy" not in n}, topic
    for stream in original["weights"].keys() - {"busy"}:
        assert now["weights"][stream] == pytest.approx(original["weights"][stream], abs=1e-9)
    assert_the_degraded_ranker_stays_out(restored)


def dict_of(seen):
    return seen if isinstance(seen, dict) else {" ".join(each): 1 for each in seen}


@pytest.mark.parametrize("way", ["call", "command"])
def test_embedded(tmp_path, command_line, monkeypatch, way):
    monkeypatch.setattr(durable, "_SAVE_SECONDS", 0.01)
    (path := tmp_path / "state").write_bytes(unzipped(scenario, "state.gz"))
    with Aggregator(state=path, **SETTINGS) as aggregator:
        submit(aggregator, [request("busy", 0)])
        aggregator.freeze("busy")
        original = scenario.observe(aggregator)
        with load(lambda message: submit(aggregator, [message])):
            for _ in range(3):
                if way == "call":
                    aggregator.backup(tmp_path / "backup")
                else:
                    assert command_line("state export backup --state state").status == 0
    assert (tmp_path / "backup").stat().st_mode & 0o777 == 0o600
    with Aggregator(state=tmp_path / "backup", **SETTINGS) as restored:
        assert_same(restored, original)


def test_a_server_gives_its_backup_only_to_an_operator(serve, tmp_path, command_line, monkeypatch):
    server = serve(token=None)
    server.aggregator.learn(LISTS)
    assert "need a token" in command_line(f"state export backup --server {server.url}").err
    server = serve(token="sesame")
    server.aggregator.learn(LISTS)
    server.aggregator.mute("odd")
    monkeypatch.setenv("ULARA_TOKEN", "sesame")
    assert command_line(f"state export backup --server {server.url}").status == 0
    with Aggregator(state=tmp_path / "backup") as restored:
        assert (restored.counts()["requests"], restored.control().muted) == (1, {"odd"})


def test_on_kafka_and_from_there_to_a_file(services, prefix, tmp_path):
    def send(message):
        source.producer.produce(source.topic, msgpack.packb(message), message["request_id"])

    with Upgraded(services, prefix, scenario) as source:
        source.restore_redis()
        source.learner()
        with load(send):
            eventually(lambda: source.queries("busy"))
            with source.reader() as reader:
                original = scenario.observe(reader)
                reader.backup(backup := tmp_path / "backup")
    with Deployment(*services, f"{prefix}-b", 3, **SETTINGS) as target, listening() as hook:
        import_streams(target.config, backup.read_bytes(), "the backup")
        pager = {"webhook": hook.url, "webhook_format": "pagerduty", "webhook_key": "key"}
        target.learn(**pager)
        with Aggregator.from_config(target.config) as restored:
            assert_same(restored, original)
        reset_stream(target.config, "broken")
        target.learn(**pager)
        assert [post["event_action"] for post in hook.posts] == ["resolve"]
        assert target.read("alerts") == []
    with Aggregator(state=backup, **SETTINGS) as embedded:
        assert_same(embedded, original)


def test_orders_holdouts_and_scoped_mutes_go_to_kafka_and_back(services, prefix, tmp_path):
    def seen(aggregator):
        pages = [page(aggregator, stream=stream) for stream in ("shop", "only-clicks")]
        return pages, aggregator.experiment("shop"), aggregator.control("shop").muted_in

    with Aggregator() as source:
        source.start_experiment(holdout=0.2, stream="shop")
        source.mute("dense", segment="locale=de", stream="shop")
        for number in range(60):
            visit(source, "f", stream="shop", visitor=number)
            source.feedback(number, query="tea", shown=ITEMS, clicks=["g"], stream="only-clicks")
        original = seen(source)
    assert [items[0] for items in original[0]] == ["f", "g"]
    with Deployment(*services, prefix, 3) as target:
        import_streams(target.config, source.export(), "the backup")
        with Aggregator.from_config(target.config) as restored:
            assert seen(restored) == original
            restored.backup(tmp_path / "backup")
    with Aggregator(state=tmp_path / "backup") as embedded:
        assert seen(embedded) == original
