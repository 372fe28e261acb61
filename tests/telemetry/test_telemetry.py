import json
import logging
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.messages import Alert
from ulara.telemetry import metrics
from ulara.telemetry.alerts import AlertLog
from ulara.telemetry.logs import JsonLines, PlainLines
from ulara.telemetry.metrics import Metrics
from ulara.telemetry.probes import probes
from ulara.telemetry.reading import Reading

ODD = 'a"} 1\nb\\\x1b[2J'
ALERT = Alert("web", ODD, "degraded", "r-1", 5.0, {"since": 1.0})


def samples(source):
    families = text_string_to_metric_families(source.text().decode())
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def report(stream):
    own = {"weight": 0.5, "agreement": None, "answer_rate": 1, "incidents": [{"kind": "silent"}]}
    own["quality"] = None
    return {"stream": stream, "rankers": {ODD: own}}


def test_a_name_stays_one_label():
    lag = Reading("lag", "Records behind.", lambda: {0: 7}, "partition")
    found = samples(Metrics(lambda: {"requests": 3}, lambda: 2, None, lambda: [report("s")], [lag]))
    assert found["ulara_messages_total", "requests"] == 3
    assert found["ulara_weights_age_seconds",] == 2
    assert found["ulara_lag", "0"] == 7
    assert found["ulara_ranker_weight", ODD, "s"] == 0.5
    assert found["ulara_ranker_incidents", "silent", ODD, "s"] == 1
    assert ("ulara_ranker_agreement", ODD, "s") not in found


def test_series_are_bounded(monkeypatch):
    monkeypatch.setattr(metrics, "MOST_RANKERS", 3)
    found = samples(Metrics(health=lambda: map(report, map(str, range(10**9)))))
    assert sum(key[0] == "ulara_ranker_weight" for key in found) == 3
    assert found["ulara_rankers_cut",] == 1


def test_a_lost_source_leaves_the_others():
    def lost():
        raise UnavailableError("no Redis")

    found = samples(Metrics(age=lambda: 9, health=lost))
    assert (found["ulara_weights_age_seconds",], found["ulara_metrics_unread",]) == (9, 1)


def test_an_alert_is_one_line_in_either_form(caplog):
    sink = AlertLog()
    sink(ALERT)
    (record,) = caplog.records
    line = json.loads(JsonLines().format(record))
    assert (line["level"], line["alert"]["ranker"]) == ("warning", ODD)
    assert PlainLines().format(logging.makeLogRecord({"msg": ODD})).isprintable()
    assert sink.counts() == {"degraded": 1}


def test_probes():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    reasons, url = ["restoring", None], f"http://127.0.0.1:{port}"
    config = load_config(metrics_port=port, token="open-sesame")
    with probes(config, Metrics(age=lambda: 1), lambda: reasons.pop(0)), httpx.Client() as client:
        assert [client.get(f"{url}/readyz").status_code for _ in range(2)] == [503, 200]
        assert client.get(f"{url}/metrics").status_code == 401
        foreign = {"Host": "other.example"}
        assert client.get(f"{url}/healthz", headers=foreign).status_code == 200
        assert client.get(f"{url}/metrics", headers=foreign).status_code == 401
        foreign["Authorization"] = "Bearer open-sesame"
        assert "ulara_weights_age_seconds 1.0" in client.get(f"{url}/metrics", headers=foreign).text
        with pytest.raises(SettingsError, match=f"port {port}"), probes(config, Metrics(), str):
            pass


@pytest.mark.parametrize(("version", "status"), [(b"1.1", b"200"), (b"1.0", b"403")])
def test_without_a_token_metrics_refuse_what_nginx_forwards_by_default(version, status):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    request = b"GET /metrics HTTP/%s\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n" % version
    config = load_config(metrics_port=address[1])
    with probes(config, Metrics(), str), socket.create_connection(address) as client:
        client.sendall(request)
        assert client.recv(100).split()[1] == status


def test_another_address_needs_a_token():
    config = load_config(metrics_port=9100, metrics_host="0.0.0.0")
    with pytest.raises(SettingsError, match="ULARA_TOKEN"), probes(config, Metrics(), str):
        pass


def test_a_bad_webhook_is_not_echoed():
    with pytest.raises(SettingsError, match="webhook: expected") as error:
        load_config(webhook="file:///hush")
    assert "hush" not in str(error.value)
