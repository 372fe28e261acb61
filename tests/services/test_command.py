import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

pytestmark = pytest.mark.server

WITH_SERVICES = [sys.executable, Path(__file__).parents[2] / "scripts" / "with-services"]

EXITS_WITH_7_ON_SIGTERM = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
print("//" + os.environ["ULARA_KAFKA"], os.environ["ULARA_REDIS"], flush=True)
time.sleep(100)
"""


def connect(url):
    server = urlsplit(url)
    socket.create_connection((server.hostname, server.port), timeout=10).close()


def test_a_signal_reaches_the_command_whose_status_comes_back_once_the_servers_are_gone():
    command = [*WITH_SERVICES, sys.executable, "-c", EXITS_WITH_7_ON_SIGTERM]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        kafka, redis = launcher.stdout.readline().split()
        connect(kafka)
        connect(redis)
        launcher.send_signal(signal.SIGTERM)
        assert launcher.wait() == 7
    for server in (kafka, redis):
        with pytest.raises(ConnectionRefusedError):
            connect(server)


def test_an_unknown_command_gets_one_line():
    command = [*WITH_SERVICES, "no-such-program"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 127
    assert finished.stderr == "with-services: no-such-program: no such command\n"
