"""What a connected `Aggregator` reads from Redis when asked, as opposed to following it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from redis import RedisError

from ulara.engine.stream import StreamLearner
from ulara.feedback.review import Suspect, suspects
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.messages import Alert
from ulara.stores.checkpoints import CheckpointStore, redis_cause
from ulara.stores.incidents import IncidentStore
from ulara.stores.live import LiveState
from ulara.stores.redis_client import redis_client
from ulara.stores.weights import WeightsReader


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
        store = CheckpointStore(redis_client(config), config.prefix)
        self._live, self._incidents = LiveState(store, config), IncidentStore(store)
        self._reader = reader

    def parts(self, stream: str) -> list[StreamLearner]:
        """The stream as each partition last saved it."""
        with reaching_redis():
            return self._live.parts(stream)

    def incidents(self, stream: str) -> bytes | None:
        """The stream's incident record."""
        with reaching_redis():
            return self._incidents.record(stream)

    def alerts(self, limit: int) -> list[Alert]:
        """The latest, newest first."""
        with reaching_redis():
            return self._incidents.recent(limit)

    def review(self, stream: str, limit: int) -> list[Suspect]:
        """The most doubtful judgments first, against the fit that is in force."""
        if not (fit := self._reader.planner.fits.get(stream)) or not fit.rankers:
            return []
        with reaching_redis():
            return suspects(stream, chain.from_iterable(self._live.samples(stream)), fit, limit)
