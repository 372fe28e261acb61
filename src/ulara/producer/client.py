"""kafka-python's producer, set up for the requests topic."""

# Connecting imports this codec, and a fork during an import on another thread hangs the child.
import encodings.idna  # noqa: F401
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import KafkaAdminClient
from kafka.codec import has_zstd
from kafka.errors import KafkaError, UnknownTopicOrPartitionError, for_code
from kafka.net.sasl.oauth import AbstractTokenProvider

from ulara.producer.internals import PatchedProducer
from ulara.schemas.config import Config
from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.servers import revealed
from ulara.schemas.tokens import current_token
from ulara.schemas.topics import NewTopic, Refusal, create_topic, own_topic, record_bytes

THREAD_NAME = "ulara-producer"
CODEC = "lz4"
BATCH_BYTES = 2**18
CONNECT_MS = 5000


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """At DEBUG, kafka-python logs its options and raw requests, and so the SASL password."""
    ours = THREAD_NAME in threading.current_thread().name
    return record.levelno > logging.DEBUG or not ours


for _name in ("kafka.net.connection", "kafka.protocol.parser", "kafka.admin.client"):
    logging.getLogger(_name).addFilter(_is_safe_to_log)


def check_codec(config: Config) -> None:
    """Raise a `SettingsError` if the producer cannot compress as the settings ask."""
    if config.compression == "zstd" and not has_zstd():
        raise SettingsError("compression: for zstd, the producer needs `pip install zstandard`")


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """The user's token provider, as kafka-python takes it."""

    def __init__(self, provider: Callable[[], Any]) -> None:
        self._provider = provider

    def token(self) -> str:
        return current_token(self._provider).value

    def extensions(self) -> dict[str, str]:
        return current_token(self._provider).extensions


class Client(PatchedProducer):
    """A connected producer that knows the requests topic. Making one blocks."""

    def __init__(self, config: Config, delivery_timeout: float) -> None:
        topic, timeout_ms = config.topic("requests"), round(delivery_timeout * 1000)
        connect_ms = min(CONNECT_MS, timeout_ms)
        self.is_unusable = False
        """An idempotent producer can deliver nothing more once a broker has refused a batch."""
        if config.kafka_token_provider:
            # kafka-python would report the provider's error only as a lost connection.
            current_token(config.kafka_token_provider)
        try:
            super().__init__(
                **connection(config),
                enable_idempotence=True,
                compression_type=None
                if config.compression == "none"
                else config.compression or CODEC,
                batch_size=BATCH_BYTES,
                max_request_size=record_bytes(config, "requests"),
                delivery_timeout_ms=timeout_ms,
                request_timeout_ms=timeout_ms // 2,
                bootstrap_timeout_ms=connect_ms,
                max_block_ms=connect_ms,
                reconnect_backoff_max_ms=1000,
                metrics_enabled=False,
            )
        except (KafkaError, OSError) as error:
            cause = str(error)
            # The reply to a bad login is often lost, when the broker hangs up right behind it.
            if config.kafka_mechanism and "disconnected" in cause:
                cause += "; check the token, or the username, password and mechanism"
            raise UnavailableError(f"cannot reach Kafka at {config.kafka}: {cause}") from None
        try:
            create_if_missing(config, own_topic(config, "requests"), connect_ms)
            self.partitions_for(topic)
        except (KafkaError, UnavailableError) as error:
            self.abort()
            raise UnavailableError(f"cannot find or create the topic {topic}: {error}") from None

    def abort(self) -> None:
        """Close at once, and fail the pending records."""
        self.is_unusable = True
        super().abort()


def admin_client(config: Config, timeout_ms: int) -> KafkaAdminClient:
    """kafka-python's admin client. Only a thread with `THREAD_NAME` in its name logs no secret."""
    times = {"bootstrap_timeout_ms": timeout_ms, "request_timeout_ms": timeout_ms}
    return KafkaAdminClient(**connection(config), **times)


def create_if_missing(config: Config, topic: NewTopic, timeout_ms: int = CONNECT_MS) -> list[int]:
    """Make a topic as `ulara init` would, and return those of its partitions that have a leader."""
    with admin_client(config, timeout_ms) as admin:
        # Asking first lets a producer run with no right to create topics.
        [found] = admin.describe_topics([topic.name])
        if (code := found["error_code"]) != UnknownTopicOrPartitionError.errno:
            if code and not for_code(code).retriable:
                raise for_code(code)(topic.name)
            return [
                each["partition_index"] for each in found["partitions"] if each["leader_id"] >= 0
            ]
        outcome = create_topic(config, topic, partial(_ask, admin))
    if isinstance(outcome, Refusal):
        raise UnavailableError(outcome.text)
    return list(range(outcome.partitions if outcome else 0))


def _ask(admin: KafkaAdminClient, topic: NewTopic) -> Refusal | None:
    layout = {"num_partitions": topic.partitions, "replication_factor": topic.replicas}
    request = {topic.name: layout | {"configs": topic.settings}}
    [answer] = admin.create_topics(request, raise_errors=False)["topics"]
    code = answer["error_code"]
    return Refusal(code, answer.get("error_message") or f"error {code}") if code else None


def connection(config: Config) -> dict[str, Any]:
    """Return the options by which any of kafka-python's clients reaches the brokers."""
    provider = config.kafka_token_provider
    return {
        "bootstrap_servers": config.kafka_servers.split(","),
        "client_id": THREAD_NAME,
        "security_protocol": config.kafka_protocol,
        "ssl_cafile": config.kafka_ca_file,
        "ssl_certfile": config.kafka_cert_file,
        "ssl_keyfile": config.kafka_key_file,
        # Without this, OpenSSL would ask on the terminal for an encrypted key's passphrase.
        "ssl_password": "",
        "sasl_mechanism": config.kafka_mechanism,
        "sasl_oauth_token_provider": provider and _Tokens(provider),
        "sasl_plain_username": config.kafka_username,
        "sasl_plain_password": revealed(config.kafka_password),
    }
