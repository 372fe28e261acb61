"""What a connected `Aggregator` reads from Redis when asked, as opposed to following it."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import RedisError

from ulara.engine.health import restored
from ulara.engine.stream import StreamLearner, field_names
from ulara.feedback.review import Suspect
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.messages import Alert
from ulara.worker.checkpoints import CheckpointStore, redis_cause
from ulara.worker.connections import redis_client
from ulara.worker.weights import WeightsReader


@contextmanager
def reaching_redis() -> Iterator[None]:
    """Turn the client's errors into ours."""
    try:
        yield
    except RedisError as error:
        raise UnavailableError(redis_cause(error)) from None


class ConnectedReads:
    """Any thread may use it. While Redis is down, a read raises `UnavailableError`."""

    def __init__(self, config: Config, reader: WeightsReader) -> None:
        self._store, self._reader = CheckpointStore(redis_client(config), config.prefix), reader

    def parts(self, stream: str) -> list[StreamLearner]:
        """The stream as each partition last saved it."""
        store, names = self._store, field_names(stream)
        with reaching_redis():
            rows = [store.redis.hmget(store.key(each), names) for each in sorted(store.versions())]
        pairs = [zip(names, row, strict=True) for row in rows]
        return restored(stream, [{name: value for name, value in own if value} for own in pairs])

    def incidents(self, stream: str) -> bytes | None:
        """The stream's incident record. Learners keep none in Redis."""
        return None

    def alerts(self, limit: int) -> list[Alert]:
        """The latest, newest first. Learners keep none in Redis."""
        return []

    def review(self, stream: str, limit: int) -> list[Suspect]:
        """The most doubtful judgments first. That needs a fit, and learners keep none in Redis."""
        return []
