import time

import pytest

from tests.web.processes import running
from tests.web.traffic import OPERATOR, REQUEST
from ulara import Aggregator
from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError
from ulara.web import server


@pytest.mark.slow
def test_what_was_learned_outlives_sigterm(tmp_path):
    with running("serve", folder=tmp_path) as client:
        assert client.get("/readyz").status_code == 200
        for _ in range(3):
            client.post("/v1/fuse", json=REQUEST)
    with Aggregator(state=tmp_path / "ulara.state") as aggregator:
        assert aggregator.report()["default"]["queries"] == 3


@pytest.mark.slow
def test_the_printed_link_allows_operator_actions(tmp_path):
    with running("serve", folder=tmp_path) as client:
        mute = {"url": "/v1/controls/mute", "json": {"ranker": "a"}}
        address, _, token = client.link.partition("#token=")
        assert address == str(client.base_url)
        assert client.post(**mute, headers={"X-Requested-With": "ulara"}).status_code == 403
        assert client.post(**mute, headers={"Authorization": f"Bearer {token}"}).status_code == 200
        assert token not in client.get("/").text


def kind_and_scope(alert):
    return alert["kind"], alert["ranker"], *map(alert["evidence"].get, ("version", "segment"))


@pytest.mark.slow
def test_the_demo_feeds_itself_and_says_that_it_is_synthetic(tmp_path):
    with running("demo", "--serve", "--rate", "500", folder=tmp_path) as client:
        faults = ("dense", "v2", None), ("bm25", None, "locale=de")
        wanted = {(kind, *fault) for kind in ("degraded", "recovered") for fault in faults}
        while wanted - set(map(kind_and_scope, client.get("/v1/alerts").json())):
            time.sleep(0.1)
        assert "synthetic" in client.get("/").text
        assert client.get("/v1/review").json()
        assert client.get("/v1/health").json()["probes"]["queries"]
    assert not any(tmp_path.iterdir())


def test_another_address_is_refused_without_a_token(tmp_path):
    with pytest.raises(SettingsError, match="ULARA_TOKEN"):
        server.serve(load_config(), "0.0.0.0", 0, tmp_path / "state")


def test_connected_it_publishes_and_keeps_controls_in_redis(serve, services, prefix):
    from ulara.kafka.topics import ensure_topics

    config = load_config(kafka=services.kafka, redis=services.redis, prefix=prefix)
    ensure_topics(config)
    with Aggregator.from_config(config) as aggregator:
        client = serve(aggregator)
        assert client.post("/v1/fuse", json=REQUEST).json()["items"][0] == "b"
        client.post("/v1/controls/method", json={"method": "rrf"}, headers=OPERATOR)
        while 'outcome="delivered"} 1.0' not in client.get("/metrics").text:
            time.sleep(0.05)
        while client.get("/readyz").status_code != 200:
            time.sleep(0.05)
    with Aggregator(redis=services.redis, prefix=prefix) as other:
        while other.control().method != "rrf":
            time.sleep(0.05)
        assert serve(other).post("/v1/fuse", json=REQUEST).json()["method"] == "rrf"


def test_without_its_redis_it_fuses_and_says_what_is_wrong(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("ulara.web.pages.stream._STALE_SECONDS", 0)
    with Aggregator(redis=f"unix://{tmp_path}/none") as aggregator:
        client = serve(aggregator)
        assert client.post("/v1/fuse", json=REQUEST).json()["items"][0] == "b"
        assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert client.get("/v1/health").status_code == 503
        page = client.get("/").text
        assert "The weights are stale" in page
        assert "Health is unknown" in page
        assert "ulara_weights_age_seconds" in client.get("/metrics").text
