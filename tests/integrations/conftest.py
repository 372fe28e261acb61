import os
import socket

import pytest

# The frameworks read these when they are first imported.
os.environ.update(HAYSTACK_TELEMETRY_ENABLED="false", LANGSMITH_TRACING="false")
os.environ.pop("LANGCHAIN_TRACING_V2", None)


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """A framework may swallow the error, so the attempts are checked afterwards too."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("the integrations' tests must not use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts
