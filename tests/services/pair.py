"""One Kafka and one Redis to share, in containers or else as native processes."""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import NamedTuple

from .containers import docker_answers, kafka_container, redis_container
from .native import Kafka, Redis

# Tests never take their servers from ULARA_KAFKA or ULARA_REDIS, which may name real ones.
STARTED_VARIABLE = "WITH_SERVICES"


class Services(NamedTuple):
    kafka: str
    redis: str

    @property
    def environment(self):
        """The variables that point a `ulara` command at these servers."""
        return {"ULARA_KAFKA": self.kafka, "ULARA_REDIS": self.redis}


def started_services():
    """Return the servers of an enclosing `scripts/with-services`, if there is one."""
    addresses = os.environ.get(STARTED_VARIABLE)
    return Services(*addresses.split()) if addresses else None


def uses_containers():
    return not os.environ.get("NATIVE_SERVICES") and docker_answers()


@contextmanager
def fresh_services():
    if uses_containers():
        with redis_container() as url, kafka_container() as address:
            yield Services(address, url)
    else:
        with Redis() as redis, Kafka() as kafka:
            yield Services(kafka.address, redis.url)
