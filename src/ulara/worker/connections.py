"""Clients for Kafka and Redis. Each library is imported only when its client is asked for."""

import logging
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from ulara.schemas.config import Config
from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.servers import ServerSettings, record_bytes

if TYPE_CHECKING:
    from confluent_kafka import KafkaError, Producer
    from confluent_kafka.admin import AdminClient
    from redis import Redis

KAFKA_TIMEOUT = 10.0
REDIS_TIMEOUT = 3.0
# A name with two addresses may be refused on the first, so one refusal is not yet a verdict.
_REFUSED_FOR = 1.5


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


def kafka_options(config: ServerSettings) -> dict[str, Any]:
    """What every librdkafka client needs. It holds the password, so never log it."""
    options = {
        "bootstrap.servers": config.kafka_servers,
        "client.id": config.prefix,
        "security.protocol": config.kafka_protocol,
        "ssl.ca.location": config.kafka_ca_file and str(config.kafka_ca_file),
        "ssl.certificate.location": config.kafka_cert_file and str(config.kafka_cert_file),
        "ssl.key.location": config.kafka_key_file and str(config.kafka_key_file),
        "sasl.mechanism": config.kafka_username and config.kafka_sasl_mechanism,
        "sasl.username": config.kafka_username,
        "sasl.password": _revealed(config.kafka_password),
        # A topic that the broker made by itself would have the wrong size limit and clock.
        "allow.auto.create.topics": False,
        "socket.keepalive.enable": True,
        "reconnect.backoff.max.ms": 1000,
        "logger": logging.getLogger("ulara.librdkafka"),
    }
    return {name: value for name, value in options.items() if value not in (None, "")}


def kafka_producer(config: Config, **overrides: Any) -> "Producer":
    """An idempotent producer. Overrides are librdkafka's options, with _ or . between words."""
    from confluent_kafka import Producer

    options = {
        "enable.idempotence": True,
        # librdkafka's default would put a key on another partition than other clients do.
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        "message.max.bytes": record_bytes(config, "fused"),
        "queue.buffering.max.kbytes": 2 * record_bytes(config, "fused") // 1024,
    }
    for name, value in overrides.items():
        is_spelled_so = name.endswith("_cb") or name in ("log_level", "on_delivery")
        options[name if is_spelled_so else name.replace("_", ".")] = value
    return Producer(kafka_options(config) | options)


def check_kafka(config: ServerSettings) -> "AdminClient":
    """A silent admin client that has reached a broker, or `UnavailableError` with the cause."""
    from confluent_kafka import KafkaError, KafkaException
    from confluent_kafka.admin import AdminClient

    errors: dict[int, str] = {}

    def note(error: "KafkaError") -> None:
        errors[error.code()] = error.str()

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


def redis_client(config: ServerSettings, timeout: float = REDIS_TIMEOUT) -> "Redis":
    """A client that connects on first use, and never sends a command twice.

    After an error the command may or may not have run, and the next one reconnects.
    """
    from redis import ConnectionPool, Redis, Sentinel
    from redis.backoff import NoBackoff
    from redis.connection import parse_url
    from redis.retry import Retry

    url = config.redis_url.get_secret_value()
    parts = urlsplit(url)
    shared: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
    }
    if tls := parts.scheme == "rediss":
        shared |= {
            "ssl_check_hostname": True,
            "ssl_ca_certs": config.redis_ca_file,
            "ssl_certfile": config.redis_cert_file,
            "ssl_keyfile": config.redis_key_file,
        }
    try:
        options: dict[str, Any] = shared | {"password": _revealed(config.redis_password)}
        options |= parse_url(url)  # type: ignore[no-untyped-call]
        if not config.redis_sentinels:
            pool = ConnectionPool(**options)
            # Making a connection, without opening it, brings an unknown option to light now.
            pool.connection_class(**pool.connection_kwargs)
            return Redis.from_pool(pool)
    except (TypeError, ValueError):
        raise SettingsError("redis: the URL has an option that redis-py does not take") from None

    addresses = [each.rpartition(":") for each in config.redis_sentinels.split(",")]
    own = shared | {"password": _revealed(config.redis_sentinel_password), "ssl": tls}
    sentinels = Sentinel([(host.strip("[]"), int(port)) for host, _, port in addresses], 0, own)
    for name in ("host", "port", "connection_class"):
        options.pop(name, None)
    # The name keeps its letter case, which `hostname` would lose.
    master = parts.netloc.rpartition("@")[2].partition(":")[0]
    client: Redis = sentinels.master_for(master, ssl=tls, **options)
    return client


def redis_address(config: ServerSettings) -> str:
    """Where Redis is, without any credentials."""
    url = urlsplit(config.redis_url.get_secret_value())
    return url.netloc.rpartition("@")[2] or url.path


def check_redis(config: ServerSettings) -> "Redis":
    """A client that Redis has answered, or `UnavailableError` with the cause."""
    from redis import RedisError
    from redis.sentinel import MasterNotFoundError

    client = redis_client(config)
    try:
        client.ping()
    except (RedisError, OSError) as error:
        client.close()
        cause = " ".join(str(error).split())
        if isinstance(error, MasterNotFoundError):
            # redis-py's own text holds a dump of each Sentinel's options.
            cause = f"no Sentinel at {config.redis_sentinels} lets us in and knows that master"
        raise UnavailableError(f"cannot reach Redis at {redis_address(config)}: {cause}") from None
    return client
