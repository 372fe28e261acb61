"""Apache Kafka and Redis through testcontainers."""

from __future__ import annotations

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from .native import broker_settings
from .process import HOST, PATIENCE_SECONDS, free_port

KAFKA_IMAGE = "apache/kafka:4.4.0"
REDIS_IMAGE = "redis:8.8"


def docker_answers():
    """Only an engine on this machine counts, since the servers must be on loopback."""
    if not shutil.which("docker"):
        return False
    endpoint = _ask_docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    scheme, _, path = endpoint.partition("://")
    if scheme != "unix" or not Path(path).is_socket():
        return False
    return bool(_ask_docker("version", "--format", "{{.Server.Version}}"))


@contextmanager
def kafka_container():
    """Yield the broker's address."""
    port = free_port()
    settings = broker_settings(port, 9093, 9094)
    # A published port arrives on the container's outer interface.
    settings["listeners"] = settings["listeners"].replace(f"CLIENT://{HOST}", "CLIENT://")
    container = _container(KAFKA_IMAGE, port, "Kafka Server started")
    for key, value in settings.items():
        container.with_env("KAFKA_" + key.upper().replace(".", "_"), str(value))
    with container.with_env("KAFKA_HEAP_OPTS", "-Xmx512m"):
        yield f"{HOST}:{port}"


@contextmanager
def redis_container():
    """Yield the server's URL."""
    port = free_port()
    container = _container(REDIS_IMAGE, port, "Ready to accept connections")
    with container.with_command(f"redis-server --port {port} --appendonly yes"):
        yield f"redis://{HOST}:{port}/0"


def _container(image, port, ready_text):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    ready = LogMessageWaitStrategy(ready_text).with_startup_timeout(PATIENCE_SECONDS)
    container = DockerContainer(image).waiting_for(ready)
    # with_bind_ports takes no address, and would publish on every interface.
    container.ports[str(port)] = (HOST, port)
    return container


def _ask_docker(*arguments):
    try:
        return subprocess.run(
            ["docker", *arguments], capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    except subprocess.SubprocessError:
        return ""
