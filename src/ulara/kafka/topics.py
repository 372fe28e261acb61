"""Creating the topics, and noticing how existing ones differ from what suits ulara."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, get_args

from confluent_kafka import KafkaError, KafkaException, cimpl
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from ulara.kafka.clients import KAFKA_TIMEOUT, check_kafka
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.servers import Topic
from ulara.schemas.settings import DAY
from ulara.schemas.topics import (
    CLEANUP,
    COMPACTION_LAG,
    DEFAULT_REPLICAS,
    EXPANDED_LIMIT,
    LONGEST_LAG_MS,
    MIN_IN_SYNC,
    RECORD_LIMIT,
    RETENTION,
    SEGMENT,
    TIMESTAMPS,
    NewTopic,
    Refusal,
    create_topic,
    min_in_sync,
    own_topic,
    record_bytes,
    retention_settings,
)

_NO_LIMIT = 2**63 - 1

log = logging.getLogger(__name__)


class TopicState(NamedTuple):
    """A topic as the brokers have it."""

    name: str
    partitions: int
    replicas: int
    min_in_sync: int
    max_bytes: int
    """The topic's limit on a batch of records, or ours if that is lower or theirs is unknown."""
    is_limit_known: bool
    created: bool
    differences: list[str]
    """What must be mended, because it loses data or is not what the user asked for."""
    warnings: list[str]
    """What ulara works around."""
    retention: float | None = None
    """How many seconds a record may stay, or a replaced checkpoint. None is for ever or unknown."""


class _Layout(NamedTuple):
    partitions: int
    replicas: int
    has_leaders: bool
    brokers: int


def ensure_topics(
    config: Config,
    partitions: int | None = None,
    *,
    report: Callable[[str], object] = log.warning,
    admin: AdminClient | None = None,
) -> dict[Topic, TopicState]:
    """Create the missing topics, and wait until those have leaders. Processes may race to do it.

    An existing topic is never altered. How it differs is returned, and reported a line at a time.
    """
    admin = check_kafka(config) if admin is None else admin
    states = {}
    try:
        made = _create_missing(admin, config, partitions)
        for kind in get_args(Topic):
            if kind in made:
                _wait_for_leaders(admin, config.topic(kind))
            states[kind] = state = _describe(admin, config, kind, partitions, made.get(kind))
            for line in state.differences + state.warnings:
                report(f"{state.name} {line}")
    except KafkaException as error:
        raise UnavailableError(f"cannot set up the topics: {error.args[0].str()}") from None
    return states


def _layout(admin: AdminClient, name: str) -> _Layout:
    cluster = admin.list_topics(name, timeout=KAFKA_TIMEOUT)
    topic = cluster.topics[name]
    if topic.error and topic.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise UnavailableError(f"Kafka's ACLs give this user no access to the topic {name}")
    partitions = topic.partitions.values()
    replicas = min((len(each.replicas) for each in partitions), default=0)
    has_leaders = min((each.leader for each in partitions), default=-1) >= 0
    return _Layout(len(partitions), replicas, has_leaders, len(cluster.brokers))


def _create_missing(
    admin: AdminClient, config: Config, partitions: int | None
) -> dict[Topic, NewTopic | None]:
    """Return how each missing topic was created; None where another process was quicker."""
    # Asking first lets a worker run with no right to create topics.
    counts = {kind: _layout(admin, config.topic(kind)).partitions for kind in get_args(Topic)}

    def create(kind: Topic) -> NewTopic | None:
        return _create(admin, config, own_topic(config, kind, partitions or counts["requests"]))

    missing = [kind for kind, found in counts.items() if not found]
    with ThreadPoolExecutor() as pool:
        return dict(zip(missing, pool.map(create, missing), strict=True))


def ensure_topic(config: Config, topic: NewTopic) -> int:
    """Create one topic if it is missing, with no need of rights to the others.

    Returns how many partitions it has.
    """
    admin = check_kafka(config)
    try:
        if not _layout(admin, topic.name).partitions:
            _create(admin, config, topic)
            _wait_for_leaders(admin, topic.name)
        return _layout(admin, topic.name).partitions
    except KafkaException as error:
        raise UnavailableError(f"cannot set up {topic.name}: {error.args[0].str()}") from None


def _create(admin: AdminClient, config: Config, topic: NewTopic) -> NewTopic | None:
    outcome = create_topic(config, topic, partial(_ask_to_create, admin))
    if isinstance(outcome, Refusal):
        raise UnavailableError(f"cannot create the topic {topic.name}: {outcome.text}")
    return outcome


def _ask_to_create(admin: AdminClient, topic: NewTopic) -> Refusal | None:
    request = cimpl.NewTopic(topic.name, topic.partitions, topic.replicas, config=topic.settings)
    error = admin.create_topics([request], request_timeout=3 * KAFKA_TIMEOUT)[
        topic.name
    ].exception()
    return Refusal(error.args[0].code(), error.args[0].str()) if error else None


def _wait_for_leaders(admin: AdminClient, name: str) -> None:
    deadline = time.monotonic() + KAFKA_TIMEOUT
    while not _layout(admin, name).has_leaders:
        if time.monotonic() > deadline:
            raise UnavailableError(f"the topic {name} did not appear")
        time.sleep(0.05)


def _describe(
    admin: AdminClient, config: Config, kind: Topic, asked: int | None, made: NewTopic | None
) -> TopicState:
    name = config.topic(kind)
    layout = _layout(admin, name)
    if made:
        # The broker that answered may not have heard of a new topic yet.
        layout = layout._replace(partitions=made.partitions, replicas=made.replicas)
    elif not layout.partitions:
        _wait_for_leaders(admin, name)
        layout = _layout(admin, name)
    actual = made.settings if made and RECORD_LIMIT in made.settings else _settings(admin, name)
    ours = record_bytes(config, kind)
    size = min(int(actual.get(RECORD_LIMIT, ours)), ours)
    return TopicState(
        name,
        layout.partitions,
        layout.replicas,
        int(actual.get(MIN_IN_SYNC, 1)),
        size,
        RECORD_LIMIT in actual,
        made is not None,
        list(_differences(kind, layout, actual, asked)),
        [
            *_replication_warnings(config, layout, actual),
            *_warnings(kind, actual, ours),
            *_retention_warnings(config, kind, actual),
        ],
        _retention(kind, actual),
    )


def _retention(kind: Topic, actual: dict[str, str]) -> float | None:
    if kind == "checkpoints":
        # Kafka's default is the largest number that it can hold.
        lag = int(actual.get(COMPACTION_LAG, _NO_LIMIT))
        return None if lag == _NO_LIMIT else lag / 1000
    kept = int(actual.get(RETENTION, -1))
    return None if kept < 0 else (kept + int(actual.get(SEGMENT, 0))) / 1000


def _retention_warnings(config: Config, kind: Topic, actual: dict[str, str]) -> Iterator[str]:
    seconds = _retention(kind, actual) or math.inf
    if kind == "checkpoints":
        if COMPACTION_LAG in actual and seconds > LONGEST_LAG_MS / 1000:
            wanted = f"{COMPACTION_LAG}={LONGEST_LAG_MS}"
            yield f"is slow to drop erased queries; set {wanted} with kafka-configs"
    elif RETENTION in actual and seconds > config.retention_days * DAY + 1:
        wanted = ",".join(map("=".join, retention_settings(config).items()))
        yield f"keeps records for longer than retention_days; set {wanted} with kafka-configs"


def _differences(
    kind: Topic, layout: _Layout, actual: dict[str, str], asked: int | None
) -> Iterator[str]:
    policy = actual.get(CLEANUP)
    if kind == "checkpoints" and policy not in (None, "compact"):
        yield f"has {CLEANUP}={policy}, and needs compact, or retention deletes state"
    if kind == "requests" and policy not in (None, "delete"):
        yield f"has {CLEANUP}={policy}, and needs delete, or compaction deletes requests' parts"
    if asked and kind in ("requests", "fused") and asked != layout.partitions:
        yield f"has {layout.partitions} partitions, and {asked} were asked for"


def _replication_warnings(config: Config, layout: _Layout, actual: dict[str, str]) -> Iterator[str]:
    replicas = layout.replicas
    if replicas < (wanted := config.replication_factor or min(DEFAULT_REPLICAS, layout.brokers)):
        yield (
            f"has a replication factor of {replicas}, and should have {wanted} to outlive the loss "
            "of a broker; kafka-reassign-partitions adds replicas"
        )
    elif (found := actual.get(MIN_IN_SYNC)) and int(found) < (
        least := min_in_sync(config, replicas)
    ):
        yield f"has {MIN_IN_SYNC}={found}, and needs {least} to lose no confirmed record"


def _warnings(kind: Topic, actual: dict[str, str], most_bytes: int) -> Iterator[str]:
    if kind != "requests":
        return
    if (found := actual.get(TIMESTAMPS)) not in (None, "LogAppendTime"):
        yield f"has {TIMESTAMPS}={found}, so joins go by producers' clocks; LogAppendTime is safer"
    if int(actual.get(EXPANDED_LIMIT, 0)) > most_bytes:
        limit = f"{EXPANDED_LIMIT}={most_bytes}"
        yield f"lets a compressed record fill a worker's memory; {limit} is safer"


def _settings(admin: AdminClient, name: str) -> dict[str, str]:
    """A topic's settings; none if we may not read them, or this broker has yet to hear of it."""
    resource = ConfigResource("topic", name)
    answer = admin.describe_configs([resource], request_timeout=KAFKA_TIMEOUT)[resource]
    try:
        entries = answer.result()
    except KafkaException as error:
        log.info("the settings of %s are not checked: %s", name, error.args[0].str())
        return {}
    return {setting: entry.value for setting, entry in entries.items() if entry.value is not None}
