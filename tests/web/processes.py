"""`ulara serve` and gunicorn as real processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.web.traffic import OPERATOR, TOKEN

WORKERS = 4


@contextmanager
def running(*arguments, folder, variables=(), **options):
    """A client of a command that serves, with its `pid`. It is stopped as a service would be."""
    whole = [sys.executable, "-m", "ulara", *arguments, "--port", "0"]
    options |= {"cwd": folder, "stderr": subprocess.PIPE, "env": os.environ | dict(variables)}
    with subprocess.Popen(whole, **options) as process:
        try:
            url = next(line["url"] for line in map(json.loads, process.stderr) if "url" in line)
            link = (
                None
                if "ULARA_TOKEN" in options["env"]
                else json.loads(next(process.stderr))["link"]
            )
            threading.Thread(target=process.stderr.read, daemon=True).start()
            with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                client.pid, client.link = process.pid, link
                yield client
        finally:
            process.terminate()
            process.wait()
    assert process.returncode == 0


@contextmanager
def _shop(server, *options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bind = ["--bind", f"fd://{listener.fileno()}", "--workers", str(WORKERS), "--timeout", "0"]
        with subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *bind, *options, "tests.web.shop:app"],
            env=os.environ | {"SHOP_SERVER": str(server.base_url), "ULARA_TOKEN": TOKEN},
            cwd=Path(__file__).parents[2],
            pass_fds=[listener.fileno()],
        ) as process:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            try:
                with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as shop:
                    yield lambda **asked: shop.get("/", params=asked).json()
            finally:
                process.terminate()


class Shared(NamedTuple):
    """What came of a run of the shop."""

    requests: float
    clicks: float
    """How many of each the server learned from."""
    crossed: int
    """How many clicks went to another worker than their search did."""
    seconds_to_act: list[float]
    """For each mute and each release, the time until the last worker was seen to follow it."""


def share_one_server(folder, searches, mutes, *gunicorn_options):
    """Search and click through four workers, and then mute and release a ranker."""
    with running("serve", folder=folder, variables={"ULARA_TOKEN": TOKEN}) as server:
        server.headers.update(OPERATOR)
        with _shop(server, *gunicorn_options) as ask, ThreadPoolExecutor(WORKERS) as visitors:

            def until_all_workers(holds):
                started, workers = time.monotonic(), set()
                while len(workers) < WORKERS:
                    assert time.monotonic() < started + 120
                    answers = visitors.map(lambda _: ask(), range(WORKERS))
                    workers |= {each["worker"] for each in answers if holds(each["items"])}

            def visit(number):
                page = ask(query=f"query {number}")
                click = ask(id=page["id"], shown=" ".join(page["items"]), clicked=page["items"][1])
                return click["worker"] != page["worker"]

            def act(action, holds):
                started = time.monotonic()
                server.post(f"/v1/controls/{action}", json={"ranker": "spam"}).raise_for_status()
                until_all_workers(holds)
                return time.monotonic() - started

            until_all_workers(bool)
            seconds = []
            for _ in range(mutes):
                seconds.append(act("mute", lambda items: "junk" not in items))
                seconds.append(act("release", lambda items: "junk" in items))
            crossed = sum(visitors.map(visit, range(searches)))
        # The workers were stopped straight after the last click, and had to deliver on their way.
        requests, clicks = (_count(server, name) for name in ("requests", "feedback"))
        return Shared(requests, clicks, crossed, seconds)


def _count(server, outcome):
    _, _, rest = server.get("/metrics").text.partition(f'messages_total{{outcome="{outcome}"}} ')
    return float(rest.split()[0]) if rest else 0
