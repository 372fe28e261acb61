"""A server process that keeps its ports and its data when it is stopped and started."""

from __future__ import annotations

import random
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .toolchain import SetupError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 120

# Below the ports that the kernel gives to clients, one of which could otherwise take a stopped
# server's port.
_unused_ports = random.SystemRandom().sample(range(20_000, 32_000), 12_000)

# Its input ends when our process does, so that even SIGKILL leaves no server behind.
_WATCHDOG = 'read -r line; kill -9 "$1"; sleep 1; rm -rf "$2"'


def free_port():
    """Return a loopback port that is free now and that this process has not returned before."""
    while True:
        port = _unused_ports.pop()
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


class Server:
    """As a context manager, it starts on entry, and is killed and deleted on exit."""

    def __init__(self, name, port):
        self.name = name
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"ulara-{name}-"))
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self._process = None
        self._watchdog = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def pid(self):
        """The running process, for signals such as SIGSTOP."""
        return self._process.pid

    def start(self):
        """Start the server, and return once it accepts clients."""
        if self._process is not None:
            raise RuntimeError(f"{self.name} is already started")
        self.data.mkdir(exist_ok=True)
        command, ready_text = self._prepare()
        # Sessions of their own keep Ctrl-C from stopping a server before its clients.
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(self.pid), self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._wait_for(ready_text)

    def stop(self):
        """Shut down cleanly, by SIGTERM."""
        if self._process is not None:
            self._process.terminate()
            self._process.wait(PATIENCE_SECONDS)
        self.kill()

    def kill(self):
        """Crash, by SIGKILL."""
        for process in (self._process, self._watchdog):
            if process is not None:
                process.kill()
                with process:
                    process.wait()
        self._process = self._watchdog = None

    def restart(self):
        self.stop()
        self.start()

    def wipe(self):
        """Crash, lose all data, and come back empty."""
        self.kill()
        shutil.rmtree(self.data)
        self.start()

    def _prepare(self):
        """Write the server's files. Return its command, and what it logs once it is ready."""
        raise NotImplementedError

    def _wait_for(self, ready_text):
        # The log, unlike a connection, answers under any TLS or password settings.
        deadline = time.monotonic() + PATIENCE_SECONDS
        while ready_text.encode() not in self.log.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                ending = self.log.read_text(errors="replace")[-4000:]
                raise SetupError(f"{self.name} did not start. Its log ends:\n{ending}")
            time.sleep(0.03)
