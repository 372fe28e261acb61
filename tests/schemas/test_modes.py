import pytest

from tests.aggregator.lists import LISTS
from tests.preferences.shop import page, visit
from tests.web.conftest import serve
from tests.web.traffic import TOKEN
from tests.worker.deployment import eventually
from ulara import Aggregator, Producer
from ulara.schemas.errors import SettingsError

__all__ = ["serve"]
# Each is refused before anything connects.
CLIENT, REDIS = {"server": "http://127.0.0.1:9"}, {"redis": "redis://127.0.0.1:9"}


@pytest.mark.parametrize(
    ("mode", "ignored"),
    [
        ({}, {"token": "sesame"}),
        ({}, {"exactly_once": True}),
        ({}, {"kafka_tls": True}),
        ({}, {"judge_budget": 5}),
        ({}, {"webhook_key": "key"}),
        ({}, {"prefix": "shop"}),
        (CLIENT, {"retention_days": 1}),
        (CLIENT, {"fixed_weights": {"a": 2}}),
        (CLIENT, {"webhook": "http://127.0.0.1:9"}),
        (REDIS, {"store_queries": False}),
        (REDIS, {"retention_days": 1}),
        (REDIS, {"on_alert": print}),
        (REDIS, {"kafka_tls": True}),
    ],
    ids=str,
)
def test_an_aggregator_refuses_what_it_would_ignore(mode, ignored):
    with pytest.raises(SettingsError, match=f"{min(ignored)} has no effect"):
        Aggregator(**mode, **ignored)


@pytest.mark.parametrize(
    "ignored", [{"store_queries": False}, {"streams": {"web": {"store_queries": False}}}]
)
def test_a_producer_refuses_what_it_would_ignore(ignored):
    with pytest.raises(SettingsError, match="store_queries has no effect on a Producer"):
        Producer("127.0.0.1:9", **ignored)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("replay log.jsonl --judge-model small", "judge_model has no effect without `judge`"),
        ("forget --query q --state file --kafka 127.0.0.1:9", "--kafka has no effect with --state"),
    ],
)
def test_a_command_refuses_what_it_would_ignore(command_line, words, cause):
    assert cause in command_line(words).err


@pytest.mark.parametrize("is_variable", [False, True])
def test_a_client_that_stores_no_queries_sends_none(serve, monkeypatch, is_variable):
    server, settings = serve(token=None), {"store_queries": False}
    if is_variable:
        monkeypatch.setenv("ULARA_STORE_QUERIES", str(settings.pop("store_queries")))
    with Aggregator(server=server.url, **settings) as client:
        fused = client.fuse(LISTS, query="hush", context={"user": "hush"}, learn=True)
        client.feedback(fused.request_id, judgments={"p": 1, "z": 0}, query="hush")
    assert server.aggregator.counts() == {"requests": 1, "feedback": 1}
    assert b"hush" not in server.aggregator.export()


def test_a_client_that_stores_no_queries_gets_their_order_and_can_forget_them(serve):
    server, search = serve(), {"query": "Hush", "context": {"shop": "hush"}}
    with Aggregator(server=server.url, token=TOKEN, store_queries=False) as client:
        visit(client, "f", 30, **search)
        eventually(lambda: page(client, **search)[0] == "f")
        client.forget(query="hush", context={"shop": "hush"})
        eventually(lambda: page(client, **search)[0] == "a")


def test_feedback_that_a_full_buffer_drops_says_so(serve, monkeypatch):
    monkeypatch.setattr("ulara.aggregator.remote.publisher._BUFFER_BYTES", 4000)
    monkeypatch.setattr("ulara.aggregator.publishing._CLOSE_SECONDS", 0)
    (server := serve(token=None)).stop()
    with Aggregator(server=server.url) as client:
        results = [client.feedback(number, judgments={"p": 1}) for number in range(3)]
    assert [each.outcome for each in results] == ["published", "published", "undelivered"]
    assert not results[-1]
