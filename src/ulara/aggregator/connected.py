"""Fusing in process with a deployment's weights from Redis, and publishing to its Kafka."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from redis import RedisError

from ulara.aggregator.backend import Backend, Output
from ulara.aggregator.publishing import Publishing
from ulara.engine.stream import StreamLearner
from ulara.experiments.verdict import Tally
from ulara.feedback.review import Suspect, suspects
from ulara.kafka.weights_backup import BackedUpWeights
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.errors import UnavailableError
from ulara.schemas.messages import Alert
from ulara.stores.checkpoints import CheckpointStore, redis_cause
from ulara.stores.incidents import IncidentStore
from ulara.stores.live import LiveState
from ulara.stores.redis_client import redis_client

_BACKUP_SECONDS = 10.0


@contextmanager
def _reaching_redis() -> Iterator[None]:
    """Turn the client's errors into ours."""
    try:
        yield
    except RedisError as error:
        raise UnavailableError(redis_cause(error)) from None


class Connected(Publishing, Backend):
    """The backend on Redis. Reports and controls raise `UnavailableError` while that is down."""

    def __init__(self, config: Config) -> None:
        self.reader = BackedUpWeights(config)
        super().__init__(config, self.reader.planner, self.reader.lock)
        store = CheckpointStore(redis_client(config), config.prefix)
        self._live, self._incidents = LiveState(store, config), IncidentStore(store)
        producer = None
        if config.kafka:
            from ulara.producer import Producer

            producer = Producer(**dict(config))
        self._begin(self.reader, producer)
        self.reader.wait_for_backups(_BACKUP_SECONDS)

    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """Change a control, with effect here on return, and elsewhere at the next refresh."""
        self._try_refresh()
        with _reaching_redis(), self.reader.turn:
            self.reader.controls.amend(stream, change)

    def refresh_controls(self) -> None:
        """Read the latest controls now, without waiting for the background thread."""
        with _reaching_redis(), self.reader.turn:
            self.reader.controls.refresh()

    def streams(self) -> set[str]:
        """Return the streams that any partition has."""
        return self.reader.streams()

    def inspect(
        self, stream: str, look: Callable[[Sequence[StreamLearner], bytes | None], Output]
    ) -> Output:
        """Look at the stream as each partition last checkpointed it."""
        with _reaching_redis():
            return look(self._live.parts(stream), self._incidents.record(stream))

    def tallies(self, stream: str) -> list[Tally]:
        """Return each partition's counts, as it last checkpointed them."""
        with _reaching_redis():
            return self._live.tallies(stream)

    def alerts(self, limit: int) -> list[Alert]:
        """Return the latest alerts of all the learners."""
        with _reaching_redis():
            return self._incidents.recent(limit)

    def review(self, stream: str, limit: int) -> list[Suspect]:
        """Check all the partitions' judgments against the fit that is in force."""
        if not (fit := self.planner.fits.get(stream)) or not fit.rankers:
            return []
        with _reaching_redis():
            return suspects(stream, chain.from_iterable(self._live.samples(stream)), fit, limit)

    def forked(self) -> None:
        """The Redis client and the producer open new connections in a child by themselves."""
        self.reader.turn = threading.Lock()
        super().forked()
