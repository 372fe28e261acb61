"""`scripts/with-services`: runs one command beside fresh servers."""

from __future__ import annotations

import importlib.util
import os
import shutil
import signal
import subprocess
import sys

from . import toolchain
from .pair import STARTED_VARIABLE, fresh_services, uses_containers

USAGE = """usage: scripts/with-services COMMAND [ARGUMENT...]

Runs COMMAND with ULARA_KAFKA and ULARA_REDIS naming fresh servers on loopback."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 20


def main(command):
    """Return the command's exit status, as a shell would give it."""
    if command in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if not command:
        print(USAGE, file=sys.stderr)
        return 2
    if not shutil.which(command[0]):
        print(f"with-services: {command[0]}: no such command", file=sys.stderr)
        return 127
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        if uses_containers() and not importlib.util.find_spec("testcontainers"):
            sys.path.append(str(_install_testcontainers()))
        with fresh_services() as services:
            return _run(command, {**services.environment, STARTED_VARIABLE: " ".join(services)})
    except (toolchain.SetupError, OSError) as error:
        print(f"with-services: {error}", file=sys.stderr)
        return 125


def _run(command, variables):
    child = subprocess.Popen(command, env={**os.environ, **variables})

    def forward(number, frame):
        # A terminal has already sent its Ctrl-C to the command, which may choose to go on.
        if number == signal.SIGINT and _owns_terminal():
            return
        child.send_signal(number)
        signal.alarm(GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda number, frame: child.kill())
    for number in STOP_SIGNALS:
        signal.signal(number, forward)
    status = child.wait()
    return status if status >= 0 else 128 - status


def _owns_terminal():
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _install_testcontainers():
    """Return a folder to import it from, leaving the caller's Python as it was."""
    folder = toolchain.cache() / f"testcontainers-{sys.implementation.cache_tag}"
    with toolchain.install_lock():
        if not folder.exists():
            print("Installing testcontainers (first run only)", file=sys.stderr)
            partial = folder.with_suffix(".partial")
            pip = [sys.executable, "-m", "pip", "install", "--upgrade", "--target", partial]
            if not toolchain.run_installer([*pip, "testcontainers>=4.13"]):
                raise toolchain.cannot_install("testcontainers")
            partial.rename(folder)
    return folder
