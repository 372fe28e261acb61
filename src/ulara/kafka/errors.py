"""Telling a server's temporary failures from those that need someone to act."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.stores.checkpoints import redis_errors

UNREADABLE = (KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)
"""These errors say that a batch of records cannot be decompressed."""
_LASTING = {
    KafkaError._INVALID_ARG,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
}


def raise_if_lasting(error: KafkaError) -> None:
    """Raise `SettingsError` if trying again cannot help."""
    if error.code() in _LASTING:
        raise SettingsError(f"Kafka: {error.str()}") from None


@contextmanager
def server_errors() -> Iterator[None]:
    """Turn the Kafka and Redis clients' errors into ours. An `UnavailableError` is temporary."""
    try:
        with redis_errors():
            yield
    except KafkaException as error:
        raise_if_lasting(error.args[0])
        raise UnavailableError(f"Kafka: {error.args[0].str()}") from None
    except SystemError as error:
        # confluent-kafka goes on calling back after a fatal error, and Python objects to that.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if not isinstance(cause, KafkaException):
            raise
        raise UnavailableError(f"Kafka: {cause.args[0].str()}") from None
