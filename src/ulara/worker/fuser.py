"""The fuser: emits each request's ranking, with the latest weights."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from confluent_kafka import KafkaException

from ulara.engine.planner import check_methods
from ulara.kafka.commits import read_commits
from ulara.kafka.consumer import LARGEST_FETCH_BYTES
from ulara.kafka.errors import raise_if_lasting
from ulara.kafka.group import Membership
from ulara.kafka.join_changelog import JoinChangelogs
from ulara.kafka.transactions import Transactions
from ulara.kafka.weights_backup import BackedUpWeights
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.state.position import Position
from ulara.stores.redis_client import check_redis
from ulara.worker.fused_output import FusedOutput
from ulara.worker.fuser_task import FuserTask
from ulara.worker.role import Role

log = logging.getLogger(__name__)


class FuserRole(Role[FuserTask]):
    """The fuser. Its own state is all in Kafka, so it keeps working while Redis is away."""

    name = "fusers"
    # Only one fetch is under way at a time, so small fetches would limit the throughput.
    fetching = {"fetch.wait.max.ms": 100, "fetch.max.bytes": LARGEST_FETCH_BYTES}  # noqa: RUF012

    def __init__(self, config: Config) -> None:
        check_methods(config)
        self.weights = BackedUpWeights(config)
        self._read_first_weights(config)
        super().__init__(config, waits_for_redis=False)
        self._joins = JoinChangelogs(self.changelog)
        self.output = FusedOutput(self.cluster)
        if not config.exactly_once:
            self.output.writer.connect("fused")
        # Consumers see nothing until a transaction commits, so those are frequent. Without
        # transactions, a commit only limits how much output a crash repeats.
        self.commit_seconds = 0.1 if config.exactly_once else 3.0

    def _read_first_weights(self, config: Config) -> None:
        """Read the weights from Redis, and from Kafka whatever Redis lacks."""
        try:
            check_redis(config).close()
        except UnavailableError as error:
            # If no learner has ever made a backup, Redis's address is more likely to be wrong.
            if not self.weights.read_backups():
                raise
            log.warning("starting from the weights in %s: %s", config.topic("checkpoints"), error)
            return
        try:
            self.weights.refresh()
        except UnavailableError as error:
            log.warning("starting without the latest weights: %s", error)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Run the role's background threads, and one that keeps the weights current."""
        with super().following(), self.weights.following():
            yield

    def open(self, partitions: Sequence[int], group: Membership) -> list[FuserTask]:
        """Go on from the group's offsets, with the joins that were open there."""
        if not (partitions := self._joins.worth_trying(partitions)):
            return []
        if self.config.exactly_once:
            self.output.take_transactional_ids(partitions, group)
        else:
            self.output.writer.connect("fused")
        restored = self._joins.restore(partitions, group)
        return [FuserTask(self, joins, self.weights, self.output) for joins in restored]

    def commit(self, tasks: Sequence[FuserTask], group: Membership, *, is_last: bool) -> None:
        """Store the joins, and commit offsets that point to them."""
        self._joins.keep_only(group.owned)
        # With nowhere to store the joins, fusing goes on, unless that needs a commit to be seen.
        can_commit = self.config.exactly_once or self.cluster.online("checkpoints")
        has_replied = self.output.replies.sender.may_commit(is_last=is_last)
        dirty = [task for task in tasks if task.is_dirty or task.joins.is_stale]
        if can_commit and has_replied and dirty:
            self._commit(dirty, group)
        if is_last:
            self.output.writer.confirm()
            self.writer.confirm()
        if (
            isinstance(writer := self.output.writer, Transactions)
            and writer.partition not in group.owned
        ):
            # The partition whose transactional id we use has moved to another fuser.
            self.output.discard()
            if kept := [task.partition for task in tasks if task.partition in group.owned]:
                self.output.take_transactional_ids([min(kept)], group)

    def _commit(self, tasks: Sequence[FuserTask], group: Membership) -> None:
        # Fusing pauses during a commit, so everything is queued before we wait for any of it.
        places = [task.record_changes().as_offset(group.topic, task.partition) for task in tasks]
        self.output.writer.confirm()
        self.writer.confirm()
        if isinstance(self.output.writer, Transactions):
            self.output.writer.commit(places, group)
        else:
            try:
                group.commit(places)
            except KafkaException as error:
                # A rebalance refuses commits for a moment. Going back would only repeat output.
                raise_if_lasting(error.args[0])
                log.info("the commit is put off: %s", error.args[0].str())
                return
        for task in tasks:
            task.joins.mark_committed()
            task.is_dirty = False

    def committed(self, partitions: Iterable[int], group: Membership) -> dict[int, Position]:
        """Return the positions that the group has committed."""
        return {each: commit.position for each, commit in read_commits(partitions, group).items()}

    def abandon(self) -> None:
        """Also give up on the output that is queued, or not yet committed."""
        super().abandon()
        self.output.discard()
