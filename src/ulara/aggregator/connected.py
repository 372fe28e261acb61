"""Fusing in process with a deployment's weights from Redis, and publishing to its Kafka."""

import threading
from collections.abc import Callable, Sequence
from itertools import chain

from ulara.aggregator.backend import Backend, Output
from ulara.aggregator.publishing import Publishing
from ulara.engine.stream import StreamLearner
from ulara.experiments.verdict import Tally
from ulara.feedback.review import Review, review
from ulara.kafka.weights_backup import BackedUpWeights
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.erased import Erased
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import Alert
from ulara.schemas.modes import used_by
from ulara.state.erasure import Forgotten
from ulara.stores.checkpoints import CheckpointStore, redis_errors
from ulara.stores.incidents import IncidentStore
from ulara.stores.live import LiveState
from ulara.stores.redis_client import redis_client
from ulara.worker.forgetting import forget
from ulara.worker.state_commands import export_streams

_BACKUP_SECONDS = 10.0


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

            producer = Producer(**used_by("producer", config))
        self._begin(self.reader, producer)
        self.reader.wait_for_backups(_BACKUP_SECONDS)

    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """Change a control, with effect here on return, and elsewhere at the next refresh."""
        self._try_refresh()
        with redis_errors(), self.reader.turn:
            self.reader.controls.amend(stream, change)

    def refresh_controls(self) -> None:
        """Read the latest controls now, without waiting for the background thread."""
        with redis_errors(), self.reader.turn:
            self.reader.controls.refresh()

    def export(self) -> bytes:
        """Return the state of all the partitions, added up."""
        return export_streams(self.config)

    def forget(self, forgotten: Forgotten) -> Erased:
        """Erase the texts from Redis, and replace the backups in Kafka."""
        if self.config.kafka is None:
            raise SettingsError(
                "with Redis alone, Kafka's backups would keep the text: give `kafka`"
            )
        self.forget_in_judge(forgotten)
        return forget(self.config, forgotten)

    def streams(self) -> set[str]:
        """Return the streams that any partition has."""
        return self.reader.streams()

    def inspect(
        self, stream: str, look: Callable[[Sequence[StreamLearner], bytes | None], Output]
    ) -> Output:
        """Look at the stream as each partition last checkpointed it."""
        with redis_errors():
            return look(self._live.parts(stream), self._incidents.record(stream))

    def tallies(self, stream: str) -> list[Tally]:
        """Return each partition's counts, as it last checkpointed them."""
        with redis_errors():
            return self._live.tallies(stream)

    def alerts(self, limit: int) -> list[Alert]:
        """Return the latest alerts of all the learners."""
        with redis_errors():
            return self._incidents.recent(limit)

    def review(self, stream: str, limit: int) -> Review:
        """Check all the partitions' judgments against the fit that is in force."""
        with redis_errors():
            examples = chain.from_iterable(self._live.samples(stream))
            return review(stream, examples, self.planner.fits.get(stream), limit)

    def forked(self) -> None:
        """The Redis client and the producer open new connections in a child by themselves."""
        self.reader.turn = threading.Lock()
        super().forked()
