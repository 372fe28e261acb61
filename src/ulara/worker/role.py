"""What the loop needs of a learner or a fuser, and what the two have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, TypeVar

from ulara.engine.warmup import compile_learning
from ulara.fusion.batch import Batch
from ulara.kafka.changelog import Changelog
from ulara.kafka.cluster import Cluster
from ulara.kafka.control_backups import ControlBackups
from ulara.kafka.dead_letter_sender import DeadLetterSender
from ulara.kafka.group import Membership
from ulara.kafka.records import OutputFormat
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.schemas.decoder import Decoder
from ulara.state.position import Position
from ulara.stores.redis_client import redis_client
from ulara.worker.task import Decoding, Task
from ulara.worker.totals import Totals

AnyTask = TypeVar("AnyTask", bound=Task)


class Role(ABC, Generic[AnyTask]):
    """Opens and commits the tasks of one kind of worker."""

    name: ClassVar[str]
    fetching: ClassVar[dict[str, Any]]
    """librdkafka's options for the balance between latency and the size of a batch."""
    commit_seconds: float

    def __init__(self, config: Config, *, waits_for_redis: bool) -> None:
        """This creates the topics, so a subclass first checks its settings and Redis."""
        self.config = config
        self.redis = redis_client(config)
        self.cluster = Cluster(config)
        self.topics = self.cluster.topics
        self.topic = self.cluster.requests
        """The requests topic as the loop last saw it."""
        self.totals = Totals()
        self.batch = Batch(config)
        self.output_format = OutputFormat(config)
        self.writer = RecordWriter(self.cluster)
        self.changelog = Changelog(self.writer)
        self.dead_letters = DeadLetterSender(self.writer, waits_for_redis=waits_for_redis)
        self.decoding = Decoding(Decoder(config, opens=False), self.dead_letters)
        self.cluster.refresh()
        self.controls = ControlBackups(self.cluster, self.redis)
        self.controls.try_sync()
        compile_learning()

    @abstractmethod
    def open(self, partitions: Sequence[int], group: Membership) -> list[AnyTask]:
        """Tasks that go on from the last commit, for those of the partitions that can go on now."""

    @abstractmethod
    def commit(self, tasks: Sequence[AnyTask], group: Membership, *, is_last: bool) -> None:
        """Deliver all that the tasks have put out, and then store their state and positions."""

    @abstractmethod
    def committed(self, partitions: Iterable[int], group: Membership) -> dict[int, Position]:
        """Return how far these partitions have been committed, by any worker."""

    def following(self) -> AbstractContextManager[None]:
        """Run the role's background threads for as long as the block lasts."""
        return self.controls.following()

    def make_room(self, tasks: Collection[AnyTask]) -> None:
        """Called after a task has taken records, and so may have grown."""

    def finish(self, tasks: Sequence[AnyTask]) -> None:
        """Called when all partitions have reached their end, before the last commit."""

    def abandon(self) -> None:
        """Forget all that is not committed. The tasks are gone, and will be opened again."""
        self.dead_letters.discard()
        self.writer.discard()
