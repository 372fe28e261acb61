"""What ulara asks of a new topic, and what it gives up when a cluster refuses.

The producer and the workers use different Kafka clients, so the request itself is passed in.
"""

from collections.abc import Callable
from typing import NamedTuple

from ulara.schemas.config import Config
from ulara.schemas.servers import Topic, record_bytes

MSGPACK_CONTENT_TYPE = "application/msgpack"
DEFAULT_PARTITIONS = 4
DEFAULT_REPLICAS = 3
RECORD_LIMIT = "max.message.bytes"
EXPANDED_LIMIT = "max.decompressed.message.bytes"
"""librdkafka expands a record before a worker can refuse it, so only the broker can limit that."""
MIN_IN_SYNC = "min.insync.replicas"
TIMESTAMPS = "message.timestamp.type"
CLEANUP = "cleanup.policy"

# The first partition of checkpoints lists the backups, and the second holds their contents.
_FIXED_PARTITIONS = {"alerts": 1, "dead": 1, "checkpoints": 2}
# Compaction leaves the newest segment alone, and by default that holds a week or a gigabyte.
_PROMPT_COMPACTION = {"segment.ms": "600000", "delete.retention.ms": "600000"}
# ulara works without these. If a refusal names none of them, they are given up in this order.
_OPTIONAL = (EXPANDED_LIMIT, RECORD_LIMIT, *_PROMPT_COMPACTION, TIMESTAMPS, MIN_IN_SYNC)
_STOCK_RECORD_BYTES = 2**20
# These are the error codes of Kafka's protocol.
_ALREADY_EXISTS, _TOO_MANY_REPLICAS, _INVALID_CONFIG, _POLICY_VIOLATION = 36, 38, 40, 44


class NewTopic(NamedTuple):
    """A request to create a topic."""

    name: str
    partitions: int
    replicas: int
    settings: dict[str, str]


class Refusal(NamedTuple):
    """Kafka's answer to a request that failed."""

    code: int
    text: str


def topic_settings(config: Config, kind: Topic) -> dict[str, str]:
    """The settings that suit a topic, apart from its replication."""
    size = str(record_bytes(config, kind))
    return {
        RECORD_LIMIT: size,
        **({EXPANDED_LIMIT: size} if kind == "requests" else {}),
        **(_PROMPT_COMPACTION if kind == "checkpoints" else {}),
        # Joins close by this clock, so a client must not be able to set it.
        TIMESTAMPS: "LogAppendTime",
        CLEANUP: "compact" if kind == "checkpoints" else "delete",
    }


def min_in_sync(config: Config, replicas: int) -> int:
    """How many replicas must have a record. By default, a topic outlives the loss of a broker."""
    return config.min_insync_replicas or (2 if replicas > 2 else 1)


def create_topic(
    config: Config, kind: Topic, partitions: int, ask: Callable[[NewTopic], Refusal | None]
) -> NewTopic | Refusal | None:
    """Create a topic with as much as the cluster allows.

    Returns the request that succeeded, or the last refusal, or None if the topic already exists.
    """
    replicas = config.replication_factor or max(DEFAULT_REPLICAS, config.min_insync_replicas or 0)
    settings = topic_settings(config, kind) | {MIN_IN_SYNC: str(min_in_sync(config, replicas))}
    topic = NewTopic(
        config.topic(kind), _FIXED_PARTITIONS.get(kind, partitions), replicas, settings
    )
    while refusal := ask(topic):
        if refusal.code == _ALREADY_EXISTS:
            return None
        if (smaller := _asking_less(config, topic, refusal)) is None:
            return refusal
        topic = smaller
    return topic


def _asking_less(config: Config, topic: NewTopic, refusal: Refusal) -> NewTopic | None:
    """The next request to try. Replication that the user has set is never given up."""
    settings = dict(topic.settings)
    if refusal.code == _TOO_MANY_REPLICAS:
        if config.replication_factor or topic.replicas <= (config.min_insync_replicas or 1):
            return None
        settings[MIN_IN_SYNC] = str(min_in_sync(config, topic.replicas - 1))
        return topic._replace(replicas=topic.replicas - 1, settings=settings)
    kept = MIN_IN_SYNC if config.min_insync_replicas else None
    optional = [name for name in _OPTIONAL if name in settings and name != kept]
    if refusal.code not in (_INVALID_CONFIG, _POLICY_VIOLATION) or not optional:
        return None
    name = next((name for name in optional if name in refusal.text), optional[0])
    value = settings.pop(name)
    if name == RECORD_LIMIT and int(value) > 2 * _STOCK_RECORD_BYTES:
        # Hosted clusters cap the limit, so the next lower power of two is tried.
        settings[name] = str(2 ** ((int(value) - 1).bit_length() - 1))
    return topic._replace(settings=settings)
