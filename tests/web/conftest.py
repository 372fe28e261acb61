import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from playwright.sync_api import expect
from pydantic import SecretStr

from tests.web.traffic import TOKEN
from ulara import Aggregator
from ulara.telemetry.access import Access
from ulara.web.app import create_app
from ulara.web.server import server_for
from ulara.web.service import Service

expect.set_options(timeout=30_000)


@contextmanager
def _served(aggregator=None, *, token=TOKEN, is_public=False, port=0, **limits):
    aggregator = aggregator or Aggregator()
    # A public server's rules, on a socket that stays on loopback.
    access = Access("0.0.0.0" if is_public else "127.0.0.1", token and SecretStr(token))
    service = Service(aggregator, access)
    server = server_for(create_app(service), **limits)
    listener = socket.create_server(("127.0.0.1", port))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()

    def stop():
        server.should_exit = True
        thread.join()

    try:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"timeout": 60, "verify": False, "trust_env": False}
        with httpx.Client(base_url=url, headers=headers, **options) as client:
            client.url, client.aggregator, client.stop = url, aggregator, stop
            client.link = f"{url}/#token={service.link_token}"
            yield client
    finally:
        stop()


@pytest.fixture
def serve():
    """Starts a real server on a thread. Its client has the token, `url`, `aggregator`, `stop`."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(_served(*arguments, **options))


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture
def page(browser):
    """It fails the test if a script breaks, the policy is violated or another host is asked."""
    with browser.new_context(http_credentials={"username": "me", "password": TOKEN}) as context:
        page, errors, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert errors == []
    assert all(url.startswith("http://127.0.0.1:") for url in urls)
