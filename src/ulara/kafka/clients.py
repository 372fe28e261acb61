"""librdkafka clients. The library is imported only when a client is asked for."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ulara.schemas.config import Config
from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.servers import ServerSettings, revealed
from ulara.schemas.tokens import current_token
from ulara.schemas.topics import record_bytes

if TYPE_CHECKING:
    from confluent_kafka import KafkaError, Producer
    from confluent_kafka.admin import AdminClient

KAFKA_TIMEOUT = 10.0
# A host name with two addresses may be refused on the first, so we keep trying for this long.
_REFUSED_FOR = 1.5


def _token(provider: Callable[[], Any], _: str) -> tuple[str, float, str, dict[str, str]]:
    """Return a token as librdkafka takes it. It wants a principal's name, but never sends it."""
    token = current_token(provider)
    return token.value, token.expiry, "ulara", token.extensions


def kafka_options(config: ServerSettings) -> dict[str, Any]:
    """Return what every librdkafka client needs. It holds the password, so never log it."""
    options = {
        "bootstrap.servers": config.kafka_servers,
        "client.id": config.prefix,
        "security.protocol": config.kafka_protocol,
        "ssl.ca.location": config.kafka_ca_file and str(config.kafka_ca_file),
        "ssl.certificate.location": config.kafka_cert_file and str(config.kafka_cert_file),
        "ssl.key.location": config.kafka_key_file and str(config.kafka_key_file),
        "sasl.mechanism": config.kafka_mechanism,
        "oauth_cb": config.kafka_token_provider and partial(_token, config.kafka_token_provider),
        "sasl.username": config.kafka_username,
        "sasl.password": revealed(config.kafka_password),
        # A topic that the broker made by itself would have the wrong size limit and clock.
        "allow.auto.create.topics": False,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1000,
        "logger": logging.getLogger("ulara.librdkafka"),
    }
    return {name: value for name, value in options.items() if value not in (None, "")}


def kafka_producer(config: Config, **overrides: Any) -> "Producer":
    """Return an idempotent producer.

    Overrides are librdkafka's options, with _ or . between words.
    """
    from confluent_kafka import Producer

    options = {
        "enable.idempotence": True,
        # librdkafka's default would put a key on another partition than other clients do.
        "partitioner": "murmur2_random",
        "compression.type": config.compression or "lz4",
        "message.max.bytes": record_bytes(config, "fused"),
        "queue.buffering.max.kbytes": record_bytes(config, "fused") // 1024 + 1,
    }
    for name, value in overrides.items():
        is_spelled_so = name.endswith("_cb") or name in ("log_level", "on_delivery")
        options[name if is_spelled_so else name.replace("_", ".")] = value
    return Producer(kafka_options(config) | options)


def check_kafka(config: ServerSettings) -> "AdminClient":
    """Return an admin client that has reached a broker, or `UnavailableError` with the cause."""
    from confluent_kafka import KafkaError, KafkaException
    from confluent_kafka.admin import AdminClient

    errors: dict[int, str] = {}

    def note(error: "KafkaError") -> None:
        errors[error.code()] = error.str()

    if config.kafka_token_provider:
        # librdkafka would only time out, without the provider's error.
        current_token(config.kafka_token_provider)
    options: dict[str, Any] = kafka_options(config) | {"log_level": 0, "error_cb": note}
    try:
        admin = AdminClient(options)
    except KafkaException as error:
        raise SettingsError(f"Kafka's settings: {error.args[0].str()}") from None
    started, waited = time.monotonic(), 0.0
    while waited < (_REFUSED_FOR if errors else KAFKA_TIMEOUT):
        try:
            admin.list_topics(config.topic("requests"), timeout=0.5 + waited / 2)
        except KafkaException:
            admin.poll(0)
            waited = time.monotonic() - started
        else:
            return admin
    errors.pop(KafkaError._ALL_BROKERS_DOWN, None)
    cause = errors.get(KafkaError._AUTHENTICATION) or next(iter(errors.values()), "no answer")
    raise UnavailableError(f"cannot reach Kafka at {config.kafka}: {' '.join(cause.split())}")
