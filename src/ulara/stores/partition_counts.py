"""When each number of partitions was first seen, so that any learner knows which ones are new."""

import time
from typing import TYPE_CHECKING, Any

from ulara.stores.redis_client import key

if TYPE_CHECKING:
    from redis import Redis


def note_partitions(redis: "Redis", prefix: str, count: int) -> dict[int, float]:
    """Store that the topic has so many partitions. Returns when each later one was added."""
    name = key(prefix, "partition-counts")
    redis.hsetnx(name, str(count), str(time.time()))
    stored: Any = redis.hgetall(name)
    first, *later = sorted(map(int, stored))
    added: dict[int, float] = {}
    for total in reversed(later):
        added |= dict.fromkeys(range(first, total), float(stored[b"%d" % total]))
    return added
