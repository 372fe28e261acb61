"""Creating the topics, and noticing when existing ones differ from what ulara needs."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, get_args

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from ulara.kafka.clients import KAFKA_TIMEOUT, check_kafka
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.servers import (
    DEFAULT_PARTITIONS,
    EXPANDED_LIMIT,
    RECORD_LIMIT,
    Topic,
    topic_settings,
)

_PARTITIONED = ("requests", "fused")
# One partition of checkpoints lists the backups, and the other holds their contents.
_FIXED_PARTITIONS = {"alerts": 1, "dead": 1, "checkpoints": 2}
# Compaction leaves the newest segment alone, and by default that holds a week or a gigabyte.
_PROMPT_COMPACTION = {"segment.ms": "600000", "delete.retention.ms": "600000"}

log = logging.getLogger(__name__)


class TopicState(NamedTuple):
    """A topic as the broker has it. `max_bytes` is its limit, or ours if that is lower."""

    name: str
    partitions: int
    max_bytes: int
    created: bool
    differences: list[str]


def ensure_topics(
    config: Config, partitions: int | None = None, *, report: Callable[[str], object] = log.warning
) -> dict[Topic, TopicState]:
    """Create the missing topics, and wait until all have leaders. Processes may race to do it.

    An existing topic is never altered. How it differs is returned, and reported a line at a time.
    """
    admin = check_kafka(config)
    states = {}
    try:
        created = _create_missing(admin, config, partitions)
        for kind in get_args(Topic):
            asked = partitions if kind in _PARTITIONED else None
            states[kind] = state = _describe(admin, config, kind, asked, kind in created)
            for difference in state.differences:
                report(f"{state.name} {difference}")
    except KafkaException as error:
        cause = error.args[0].str()
        raise UnavailableError(f"cannot set up the topics {config.prefix}.*: {cause}") from None
    return states


def _partitions(admin: AdminClient, name: str) -> tuple[int, bool]:
    """How many partitions a topic has, and whether each has a leader."""
    topic = admin.list_topics(name, timeout=KAFKA_TIMEOUT).topics[name]
    if topic.error and topic.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise KafkaException(topic.error)
    leaders = [partition.leader for partition in topic.partitions.values()]
    return len(leaders), min(leaders, default=-1) >= 0


def _create_missing(admin: AdminClient, config: Config, partitions: int | None) -> list[Topic]:
    # Asking first lets a worker run with no right to create topics.
    counts = {kind: _partitions(admin, config.topic(kind))[0] for kind in get_args(Topic)}
    partitions = partitions or counts["requests"] or DEFAULT_PARTITIONS
    missing = [kind for kind, count in counts.items() if not count]
    asked = {kind: _ask_to_create(admin, config, kind, partitions) for kind in missing}
    created = []
    for kind, answer in asked.items():
        error = answer.exception()
        if error and error.args[0].code() == KafkaError.INVALID_CONFIG:
            error = _ask_to_create(admin, config, kind, partitions, EXPANDED_LIMIT).exception()
        if not error:
            created.append(kind)
        elif error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise error
    return created


def _ask_to_create(
    admin: AdminClient, config: Config, kind: Topic, partitions: int, without: str = ""
) -> Future[Any]:
    settings = topic_settings(config, kind) | (_PROMPT_COMPACTION if kind == "checkpoints" else {})
    settings.pop(without, None)
    topic = NewTopic(config.topic(kind), _FIXED_PARTITIONS.get(kind, partitions), config=settings)
    return admin.create_topics([topic], request_timeout=3 * KAFKA_TIMEOUT)[config.topic(kind)]


def _describe(
    admin: AdminClient, config: Config, kind: Topic, asked: int | None, created: bool
) -> TopicState:
    name, deadline = config.topic(kind), time.monotonic() + KAFKA_TIMEOUT
    count, led = _partitions(admin, name)
    while not led and time.monotonic() < deadline:
        time.sleep(0.05)
        count, led = _partitions(admin, name)
    if not count:
        raise UnavailableError(f"the topic {name} did not appear")

    wanted = topic_settings(config, kind)
    actual = wanted if created else wanted | _settings(admin, name)
    size = min(int(actual[RECORD_LIMIT]), int(wanted[RECORD_LIMIT]))
    differences = [
        f"has {setting}={value}, and needs {wanted[setting]}"
        for setting, value in (actual | {RECORD_LIMIT: str(size)}).items()
        if value != wanted.get(setting, value)
    ]
    if asked and asked != count:
        differences.append(f"has {count} partitions, and {asked} were asked for")
    return TopicState(name, count, size, created, differences)


def _settings(admin: AdminClient, name: str) -> dict[str, str]:
    """A topic's settings; none if we may not read them, or this broker has yet to hear of it."""
    resource = ConfigResource("topic", name)
    try:
        entries = admin.describe_configs([resource], request_timeout=KAFKA_TIMEOUT)[
            resource
        ].result()
    except KafkaException as error:
        log.warning("cannot check the settings of %s: %s", name, error.args[0].str())
        return {}
    return {setting: entry.value for setting, entry in entries.items()}
