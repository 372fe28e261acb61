import json
import socket

import pytest

from tests.web.traffic import OPERATOR, REQUEST, TOKEN
from ulara import Aggregator

MUTE = {"url": "/v1/controls/mute", "json": {"ranker": "a"}}


@pytest.mark.parametrize("is_public", [True, False])
def test_a_server_with_a_token_answers_only_health_checks_without_it(serve, is_public):
    client = serve(is_public=is_public)
    client.headers.clear()
    paths = client.get("/openapi.json", headers=OPERATOR).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    routes += [("get", path) for path in ("/", "/docs", "/openapi.json", "/static/dashboard.js")]
    for wrong in ({}, {"Authorization": "Bearer open"}, {"Authorization": "Basic !"}):
        statuses = {p: client.request(m, p, headers=wrong).status_code for m, p in routes}
        assert [path for path in statuses if statuses[path] != 401] == ["/healthz", "/readyz"]
    assert client.post("/v1/fuse", json=REQUEST, headers=OPERATOR).status_code == 200
    assert client.get("/", auth=("anyone", TOKEN)).status_code == 200


def test_operator_actions_always_need_the_bearer_token(client, serve):
    client.headers.clear()
    assert client.post(**MUTE).status_code == 401
    assert client.post(**MUTE, auth=("anyone", TOKEN)).status_code == 401
    assert not client.aggregator.control().muted
    refused = serve(token=None).post(**MUTE, headers={"Authorization": "Bearer"})
    assert (refused.status_code, "ULARA_TOKEN" in refused.text) == (403, True)


def test_other_sites_and_proxies_are_turned_away(serve):
    client = serve(token=None)
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        {"Host": "other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.other.example"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=unknown"},
        {"X-Real-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
    ):
        assert client.post("/v1/fuse", json=REQUEST, headers=headers).status_code == 403
        assert client.get("/v1/weights", headers=headers).status_code == 403
    assert client.get("/v1/weights", headers={"Origin": client.url}).json() == {}


def test_a_link_may_open_the_dashboard_but_a_frame_may_not(client):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    page = client.get("/", headers=link)
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert client.get("/", headers=link | {"Sec-Fetch-Dest": "iframe"}).status_code == 403


def test_behind_a_proxy_the_token_admits_another_host(client):
    client.headers.clear()
    host = {"Host": "ulara.example", "X-Forwarded-For": "127.0.0.1"}
    assert client.get("/v1/weights", headers=host).status_code == 401
    assert client.get("/v1/weights", headers=host | OPERATOR).status_code == 200


def test_without_a_token_what_nginx_forwards_by_default_is_refused(serve):
    port = serve(token=None).base_url.port
    for path, status in ((b"/v1/weights", b"403"), (b"/healthz", b"200")):
        with socket.create_connection(("127.0.0.1", port), 30) as connection:
            headers = b"Host: 127.0.0.1:%d\r\nConnection: close\r\n\r\n" % port
            connection.sendall(b"GET %b HTTP/1.0\r\n%b" % (path, headers))
            assert connection.recv(100).split()[1] == status


def test_what_a_form_can_send_is_not_read(client):
    for media in ("text/plain", "text/plain; application/json", "multipart/form-data", ""):
        headers = {"Content-Type": media}
        sent = client.post("/v1/fuse", content=json.dumps(REQUEST), headers=headers)
        assert sent.status_code == 415
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    pieces = (bytes([byte]) for byte in json.dumps(REQUEST).encode())
    assert client.post("/v1/fuse", content=pieces, headers=headers).status_code == 200


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + (b"200\r\n" + b" " * 512 + b"\r\n") * 3,
    ],
    ids=["declared", "chunked"],
)
def test_a_long_body_is_refused_before_it_ends(serve, rest):
    client = serve(Aggregator(max_message_bytes=1024), token=None)
    opening = b"POST /v1/fuse HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(opening + rest)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
