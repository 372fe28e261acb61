"""Follow the Dockerfile without Docker, and time a first result as a locked-down container would.

    python -m tests.deploy.container [--python /usr/bin/python3]

It runs the steps that build /opt/ulara, in a temporary folder. The given Python stands for the base
image's, and anyone must be able to run it. The result and its home folder are made read-only. It
is started under another processor's name, and as the Dockerfile's user if this runs as root.
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import urllib3

from benchmarks.processes import cpu_seconds_of, megabytes_of
from tests.deploy.chart import ROOT
from tests.services import Kafka, Redis, free_port
from tests.worker.deployment import Deployment, request
from ulara import Producer
from ulara.schemas.codec import encode_json

MOST_SECONDS, MOST_MEGABYTES, STARTS = 2, 256, 3
OTHER_PROCESSOR = "cortex-a53" if platform.machine() in ("aarch64", "arm64") else "nehalem"
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
LIBRARY = """
from ulara import Aggregator
print(Aggregator().fuse({"a": ["x", "y"], "b": ["y", "z"]}, learn=True).items[0], flush=True)
input()
"""


def build(folder, python):
    (source := folder / "source").mkdir()
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(ROOT / name, source)
    variables = {name: os.environ[name] for name in os.environ if not name.startswith("PYTHON")}
    variables.pop("NUMBA_CACHE_DIR", None)
    for step in re.findall(r"^RUN (.*/opt/ulara.*)", DOCKERFILE, re.MULTILINE):
        local = step.replace("/opt/ulara", f"{folder}/ulara").replace("/source", str(source))
        local = re.sub(r"^python\b", python, local)
        subprocess.run(local, shell=True, env=variables | {"PIP_QUIET": "1"}, check=True)
    subprocess.run(["chmod", "-R", "a=rX", folder], check=True)


@contextmanager
def started(folder, command, **settings):
    variables = {"HOME": str(folder), "NUMBA_CPU_NAME": OTHER_PROCESSOR, "NUMBA_CPU_FEATURES": ""}
    variables |= {f"ULARA_{name.upper()}": value for name, value in settings.items()}
    variables["ULARA_LOG_LEVEL"] = "warning"
    user = int(re.search(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[1])
    who = {"user": user, "group": user, "extra_groups": []} if os.geteuid() == 0 else {}
    command = [folder / "ulara/bin" / command[0], *command[1:]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, cwd=folder, **pipes, **who) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


def first_result(start, wait):
    """The seconds until `wait` returns, and the process's CPU seconds and peak MB by then."""
    began = time.monotonic()
    with start as process:
        wait(process)
        seconds = time.monotonic() - began
        return seconds, cpu_seconds_of(process.pid), megabytes_of(process.pid, "VmHWM")


def library(folder):
    def wait(process):
        if process.stdout.readline() != b"y\n":
            sys.exit("FAILED: the library gave no result")

    return first_result(started(folder, ["python", "-c", LIBRARY]), wait)


def serve(folder, servers):
    port = free_port()
    url, body = f"http://127.0.0.1:{port}/v1/fuse", encode_json(request(0))
    headers = {"content-type": "application/json"}

    def wait(process):
        while process.poll() is None:
            with suppress(urllib3.exceptions.HTTPError):
                answer = urllib3.request("POST", url, body=body, headers=headers, retries=False)
                if answer.status == 200:
                    return
            time.sleep(0.01)
        sys.exit("FAILED: serve has ended")

    return first_result(started(folder, ["ulara", "serve", "--port", str(port)], **servers), wait)


def fuser(folder, servers, producer):
    name = str(time.time())
    headers = producer.reply_headers(name, timeout=30)
    producer.publish(name, request(0).rankings, headers=headers)
    start = started(folder, ["ulara", "fuse"], **servers)
    return first_result(start, lambda _: producer.ask(name, timeout=120))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default="/usr/bin/python3")
    python = parser.parse_args().python
    with tempfile.TemporaryDirectory(prefix="ulara-image-") as name:
        build(folder := Path(name), python)
        with Kafka() as kafka, Redis() as redis, Producer(kafka.address) as producer:
            servers = {"kafka": kafka.address, "redis": redis.url}
            with Deployment(kafka.address, redis.url, "ulara", 4) as deployment:
                # A new broker has yet to make the topic in which groups are kept.
                deployment.learn()
            ways = {
                "The library, fusing and learning": lambda: library(folder),
                "`ulara serve`, over HTTP": lambda: serve(folder, servers),
                "`ulara fuse`, with a reply": lambda: fuser(folder, servers, producer),
            }
            figures = {way: [run() for _ in range(STARTS)] for way, run in ways.items()}
    print("| First result from | Median time | CPU time | Peak memory |\n" + "| --- " * 4 + "|")
    misses = []
    for way, starts in figures.items():
        times, cpu_times, peaks = zip(*starts, strict=True)
        seconds, megabytes = median(times), max(peaks)
        print(f"| {way} | {seconds:.2f} s | {median(cpu_times):.2f} s | {megabytes:.0f} MB |")
        misses += [way] if seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES else []
    if misses:
        sys.exit(f"FAILED: over {MOST_SECONDS} s or {MOST_MEGABYTES} MB: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
