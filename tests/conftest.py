import io
import json
import logging
import os
import subprocess
import sys
import uuid
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from tests.services import Kafka, Redis
from tests.services.pair import fresh_services, started_services
from tests.services.toolchain import chromium
from ulara.cli import main

# `make clients` runs these, in an environment of their own.
collect_ignore = ["clients"]

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]

# The same examples on every run, and no verdict that depends on the machine's load.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure():
    """Keep a developer's own settings, and so their servers, out of every test."""
    for name in list(os.environ):
        if name.upper().startswith("ULARA_"):
            del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need Kafka, Redis or a browser, for `make quick` to leave out."""
    for item in items:
        if "services" in item.fixturenames or _starts_a_server(item):
            item.add_marker(pytest.mark.server)
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def _starts_a_server(item):
    """Whether the test's module has imported a server of its own to start."""
    names = vars(item.module).values() if isinstance(item, pytest.Function) else ()
    return any(each is Kafka or each is Redis for each in names)


@pytest.fixture(scope="session")
def services():
    """The session's real servers: `services.kafka` is host:port, and `services.redis` a URL."""
    if started := started_services():
        yield started
    else:
        with fresh_services() as fresh:
            yield fresh


@pytest.fixture
def prefix():
    """A name that no other test uses for its topics, groups and keys."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=QUIET)


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def fused(self):
        return [json.loads(each) for each in self.out.splitlines()]


@pytest.fixture
def command_line(tmp_path, monkeypatch, capsys):
    """Runs `ulara` with some words and any standard input, in this process and in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    # `publish` turns this logger off for its process, which is ours here.
    monkeypatch.setattr(logging.getLogger("ulara.producer"), "disabled", False)

    def run(words, given=""):
        monkeypatch.setattr(sys, "argv", ["ulara", *words.split()])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
        with pytest.raises(SystemExit) as ending:
            main()
        return Done(ending.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def assert_passes(pytestconfig):
    """Runs a module of checks in a process of its own, with some more variables."""

    def run(module, *arguments, **variables):
        result = subprocess.run(
            [sys.executable, "-m", module, *arguments],
            env=os.environ | variables,
            cwd=pytestconfig.rootpath,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stderr

    return run
