"""What ulara asks of a new topic, and what it gives up when a cluster refuses.

The producer and the workers use different Kafka clients, so the request itself is passed in.
"""

from collections.abc import Callable
from typing import NamedTuple

from ulara.schemas.config import Config
from ulara.schemas.servers import Topic
from ulara.schemas.settings import DAY

MSGPACK_CONTENT_TYPE = "application/msgpack"
DEFAULT_PARTITIONS = 4
REPLY_PARTITIONS = 32
DEFAULT_REPLICAS = 3
RECORD_LIMIT = "max.message.bytes"
EXPANDED_LIMIT = "max.decompressed.message.bytes"
"""librdkafka expands a record before a worker can refuse it, so only the broker can limit that."""
MIN_IN_SYNC = "min.insync.replicas"
TIMESTAMPS = "message.timestamp.type"
CLEANUP = "cleanup.policy"
RETENTION, SEGMENT = "retention.ms", "segment.ms"
COMPACTION_LAG, LONGEST_LAG_MS = "max.compaction.lag.ms", 3_600_000

# The first partition of checkpoints lists the backups, and the second holds their contents.
_FIXED_PARTITIONS = {"alerts": 1, "dead": 1, "checkpoints": 2}
# Compaction leaves the newest segment alone, and by default that holds a week or a gigabyte.
_PROMPT_COMPACTION = {
    SEGMENT: "600000",
    "delete.retention.ms": "600000",
    COMPACTION_LAG: str(LONGEST_LAG_MS),
}
_STOCK_RETENTION_SECONDS, _SEGMENTS = 7 * DAY, 8
# A reply is of use only while its caller waits.
_BRIEF_RETENTION = {SEGMENT: "600000", RETENTION: "3600000"}
# ulara works without these. If a refusal names none of them, they are given up in this order.
_OPTIONAL = (EXPANDED_LIMIT, RECORD_LIMIT, *_PROMPT_COMPACTION, TIMESTAMPS, MIN_IN_SYNC, RETENTION)
_STOCK_RECORD_BYTES = 2**20
# A broker closes the connection on a request past socket.request.max.bytes, 100 MiB by default.
_MOST_OUTPUT_BYTES = 90 * 2**20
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


def record_bytes(config: Config, kind: Topic) -> int:
    """Return the largest record batch that a topic and its producers allow.

    Requests get room for a key, framing and compression that fails to shrink. The other topics
    get more, since a fused message adds a score to each id and a dead letter wraps a request.
    """
    size = config.max_message_bytes
    most = size + size // 64 + 4 * config.max_id_bytes + 2**20
    if kind != "requests":
        most = max(most + 2**20, min(4 * size, _MOST_OUTPUT_BYTES))
    return min(most, config.kafka_max_request_bytes or most)


def topic_settings(config: Config, kind: Topic) -> dict[str, str]:
    """Return the settings that suit a topic, apart from its replication."""
    size = str(record_bytes(config, kind))
    return {
        RECORD_LIMIT: size,
        **({EXPANDED_LIMIT: size} if kind == "requests" else {}),
        **(_PROMPT_COMPACTION if kind == "checkpoints" else retention_settings(config)),
        # Joins close by this clock, so a client must not be able to set it.
        TIMESTAMPS: "LogAppendTime",
        CLEANUP: "compact" if kind == "checkpoints" else "delete",
    }


def retention_settings(config: Config) -> dict[str, str]:
    """Keep records for Kafka's usual week, or less if `retention_days` asks for that.

    Kafka deletes whole segments, so a record may outlast the retention by one segment's time.
    """
    most = config.retention_days * DAY
    segment = min(DAY, most / _SEGMENTS)
    seconds = {SEGMENT: segment, RETENTION: min(_STOCK_RETENTION_SECONDS, most - segment)}
    return {name: str(max(1, int(1000 * value))) for name, value in seconds.items()}


def min_in_sync(config: Config, replicas: int) -> int:
    """Return how many replicas must have a record.

    By default, a topic outlives the loss of a broker.
    """
    return config.min_insync_replicas or (2 if replicas > 2 else 1)


def own_topic(config: Config, kind: Topic, partitions: int | None = None) -> NewTopic:
    """Return what to ask for, to create one of the deployment's topics."""
    count = _FIXED_PARTITIONS.get(kind, partitions or config.partitions or DEFAULT_PARTITIONS)
    return _replicated(config, config.topic(kind), count, topic_settings(config, kind))


def reply_topic(config: Config, name: str, partitions: int = REPLY_PARTITIONS) -> NewTopic:
    """Return what to ask for, to create a topic on which callers wait."""
    return _replicated(config, name, partitions, topic_settings(config, "fused") | _BRIEF_RETENTION)


def _replicated(config: Config, name: str, partitions: int, settings: dict[str, str]) -> NewTopic:
    replicas = config.replication_factor or max(DEFAULT_REPLICAS, config.min_insync_replicas or 0)
    in_sync = {MIN_IN_SYNC: str(min_in_sync(config, replicas))}
    return NewTopic(name, partitions, replicas, settings | in_sync)


def create_topic(
    config: Config, topic: NewTopic, ask: Callable[[NewTopic], Refusal | None]
) -> NewTopic | Refusal | None:
    """Create a topic with as much as the cluster allows.

    Returns the request that succeeded, or the last refusal, or None if the topic already exists.
    """
    while refusal := ask(topic):
        if refusal.code == _ALREADY_EXISTS:
            return None
        if (smaller := _asking_less(config, topic, refusal)) is None:
            return refusal
        topic = smaller
    return topic


def _asking_less(config: Config, topic: NewTopic, refusal: Refusal) -> NewTopic | None:
    """Return the next request to try. Replication that the user has set is never given up."""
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
