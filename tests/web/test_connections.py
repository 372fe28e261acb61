import json
import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from tests.web.traffic import REQUEST
from ulara import Aggregator
from ulara.web import connections, heavy_work

OPENING = b"POST /v1/fuse HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


def posted(body, declared=None):
    return OPENING + b"Content-Length: %d\r\n\r\n" % (declared or len(body)) + body


@pytest.fixture
def connect():
    """Opens a connection to a served client's port, and sends it some bytes."""

    def opened(client, sent=b""):
        connection = stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", client.base_url.port))
        with suppress(ConnectionError):
            connection.sendall(sent)
        return connection

    with ExitStack() as stack:
        yield opened


def until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while more := connection.recv(2**20):
            received += more
    return received


def test_a_client_that_stalls_is_timed_out_and_told_why(serve, connect, monkeypatch):
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 0.02)
    client, whole = serve(token=None), posted(json.dumps(REQUEST).encode())
    stalled = [connect(client, sent) for sent in (b"", OPENING, posted(b"{", 99), whole + OPENING)]
    idle, head, body, second = map(until_closed, stalled)
    assert idle == b""
    assert head.startswith(b"HTTP/1.1 408")
    assert head.endswith(b"10 s to send a request's headers\"}")
    assert body.endswith(b"30 s to send a request's body\"}")
    assert second.startswith(b"HTTP/1.1 200")


def test_idle_connections_make_room_for_new_ones(serve, connect, monkeypatch):
    monkeypatch.setattr(connections, "_MOST_CONNECTIONS", 20)
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 600)
    client = serve(token=None)
    idle = [connect(client) for _ in range(60)]
    assert client.get("/healthz").status_code == 200
    assert [until_closed(each) for each in idle[:40]] == [b""] * 40


def test_the_stalest_uploads_make_room_for_new_ones(serve, connect, monkeypatch):
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 600)
    client = serve(Aggregator(max_message_bytes=2**20), token=None, most_bytes=2**22)
    first = connect(client, posted(b" " * 1000, 2**20))
    assert client.get("/healthz").status_code == 200
    for _ in range(6):
        connect(client, posted(b" " * (2**20 - 1), 2**20))
    assert until_closed(first).startswith(b"HTTP/1.1 503")
    # Finished uploads hold nothing, however many come on one connection.
    padded = json.dumps(REQUEST).ljust(2**20)
    for _ in range(6):
        sent = client.post("/v1/fuse", content=padded, headers={"Content-Type": "application/json"})
        assert sent.status_code == 200


def test_an_unread_answer_makes_room_but_a_large_one_is_sent_whole(serve, connect, monkeypatch):
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 600)
    client = serve(token=None, most_bytes=2**24)
    lists = [{"ranker": r, "items": [f"{r}{n:02000}" for n in range(2500)]} for r in "abc"]
    unread = connect(client, posted(json.dumps({"rankings": lists}).encode()))
    assert unread.recv(12) == b"HTTP/1.1 200"
    assert len(client.post("/v1/fuse", json={"rankings": lists}).json()["items"]) == 7500
    assert len(until_closed(unread)) < 7500 * 2000


def test_pipelined_requests_are_answered_within_a_bound(serve, connect):
    client, whole = serve(token=None), posted(json.dumps(REQUEST).encode())
    last = whole.replace(b"Host:", b"Connection: close\r\nHost:")
    assert until_closed(connect(client, whole * 5 + last)).count(b"HTTP/1.1 200") == 6
    flood = connect(client, b"GET /healthz HTTP/1.1\r\n\r\n" * 200)
    assert until_closed(flood).startswith(b"HTTP/1.1 429")


def test_a_client_is_not_blamed_for_a_slow_answer(serve, connect, monkeypatch):
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 0.002)
    client = serve(token=None)
    monkeypatch.setattr(client.aggregator, "report", lambda _: time.sleep(0.3) or {})
    asked = connect(client, b"GET /v1/weights HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert until_closed(asked).startswith(b"HTTP/1.1 200")


def test_endless_headers_are_refused(serve, connect, monkeypatch):
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 600)
    monkeypatch.setattr(connections, "_MOST_HEAD_BYTES", 1000)
    connection = connect(serve(token=None), OPENING + b"Long: " + b"x" * 1000)
    assert until_closed(connection).startswith(b"HTTP/1.1 431")


@pytest.mark.parametrize("media", ["application/json", "application/msgpack"])
def test_an_answer_that_would_be_too_large_is_refused_and_teaches_nothing(client, media):
    lists = [{"ranker": f"r{r}", "items": [f"{r}-{n}" for n in range(1000)]} for r in range(100)]
    request, headers = {"rankings": lists, "explain": True}, {"Accept": media}
    refused = client.post("/v1/fuse", json=request, headers=headers)
    assert (refused.status_code, "max_answer_bytes" in refused.text) == (422, True)
    assert client.get("/v1/weights").json() == {}
    assert client.post("/v1/fuse", json=request | {"top": 10}, headers=headers).status_code == 200


def test_large_requests_wait_aside_within_a_bound(serve, connect, monkeypatch):
    monkeypatch.setattr(heavy_work, "_MOST_WAITING_BYTES", 1)
    client, has_begun, may_end = serve(token=None), threading.Event(), threading.Event()
    process = client.aggregator.process

    def slow_if_explained(message, **options):
        if message.explain:
            has_begun.set()
            may_end.wait()
        return process(message, **options)

    client.aggregator.process = slow_if_explained
    large = REQUEST | {"explain": True, "query": "x" * 5000}
    try:
        first = connect(client, posted(json.dumps(large).encode()))
        assert has_begun.wait(60)
        assert client.post("/v1/fuse", json=REQUEST).status_code == 200
        assert client.post("/v1/fuse", json=large).status_code == 503
    finally:
        may_end.set()
    assert first.recv(12) == b"HTTP/1.1 200"
    assert client.post("/v1/fuse", json=large).status_code == 200


def test_a_client_that_waits_for_leave_to_send_its_body_gets_it(serve, connect):
    body = json.dumps(REQUEST).encode()
    head = posted(b"", len(body)).replace(b"Host:", b"Expect: 100-continue\r\nHost:")
    connection = connect(serve(token=None), head)
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(body)
    assert connection.recv(12) == b"HTTP/1.1 200"


def test_long_json_gets_the_same_answer_as_short_json(client):
    short = json.dumps(REQUEST | {"request_id": 'é"\n'})
    headers = {"Content-Type": "application/json"}
    first, second = (
        client.post("/v1/fuse?learn=false", content=body, headers=headers)
        for body in (short, short + " " * 10_000)
    )
    assert (first.status_code, first.content) == (200, second.content)
