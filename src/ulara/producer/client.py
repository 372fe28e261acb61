"""kafka-python's producer, set up for the requests topic."""

# Connecting imports this codec, and a fork during an import on another thread hangs the child.
import encodings.idna  # noqa: F401
import logging
import threading
from contextlib import suppress
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import (
    InvalidConfigurationError,
    KafkaError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
)

from ulara.producer.internals import PatchedProducer
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.servers import DEFAULT_PARTITIONS, EXPANDED_LIMIT, record_bytes, topic_settings

THREAD_NAME = "ulara-producer"
CODEC = "lz4"
BATCH_BYTES = 2**18
_CONNECT_MS = 5000


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """At DEBUG, kafka-python logs its options and raw requests, and so the SASL password."""
    ours = THREAD_NAME in threading.current_thread().name
    return record.levelno > logging.DEBUG or not ours


for _name in ("kafka.net.connection", "kafka.protocol.parser", "kafka.admin.client"):
    logging.getLogger(_name).addFilter(_is_safe_to_log)


class Client(PatchedProducer):
    """A connected producer that knows the requests topic. Making one blocks."""

    def __init__(self, config: Config, delivery_timeout: float) -> None:
        topic, timeout_ms = config.topic("requests"), round(delivery_timeout * 1000)
        connect_ms = min(_CONNECT_MS, timeout_ms)
        self.is_unusable = False
        """An idempotent producer can deliver nothing more once a broker has refused a batch."""
        try:
            super().__init__(
                **_connection(config),
                enable_idempotence=True,
                compression_type=CODEC,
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
            if config.kafka_username and "disconnected" in cause:
                cause += "; check the username, password and mechanism"
            raise UnavailableError(f"cannot reach Kafka at {config.kafka}: {cause}") from None
        try:
            _create_if_missing(config, connect_ms)
            self.partitions_for(topic)
        except KafkaError as error:
            self.abort()
            raise UnavailableError(f"cannot find or create the topic {topic}: {error}") from None

    def abort(self) -> None:
        """Close at once, and fail the pending records."""
        self.is_unusable = True
        super().abort()


def _create_if_missing(config: Config, timeout_ms: int) -> None:
    """Make the requests topic as `ulara init` would. Workers make the others to match it."""
    name, settings = config.topic("requests"), topic_settings(config, "requests")
    topics = {name: {"num_partitions": DEFAULT_PARTITIONS, "configs": settings}}
    times = {"bootstrap_timeout_ms": timeout_ms, "request_timeout_ms": timeout_ms}
    with KafkaAdminClient(**_connection(config), **times) as admin:
        # Asking first lets a producer run with no right to create topics.
        if admin.describe_topics([name])[0]["error_code"] != UnknownTopicOrPartitionError.errno:
            return
        with suppress(TopicAlreadyExistsError):
            try:
                admin.create_topics(topics)
            except InvalidConfigurationError:
                del settings[EXPANDED_LIMIT]
                admin.create_topics(topics)


def _connection(config: Config) -> dict[str, Any]:
    password = config.kafka_password
    return {
        "bootstrap_servers": config.kafka_servers.split(","),
        "client_id": THREAD_NAME,
        "security_protocol": config.kafka_protocol,
        "ssl_cafile": config.kafka_ca_file,
        "ssl_certfile": config.kafka_cert_file,
        "ssl_keyfile": config.kafka_key_file,
        # Without this, OpenSSL would ask on the terminal for an encrypted key's passphrase.
        "ssl_password": "",
        "sasl_mechanism": config.kafka_username and config.kafka_sasl_mechanism,
        "sasl_plain_username": config.kafka_username,
        "sasl_plain_password": password and password.get_secret_value(),
    }
