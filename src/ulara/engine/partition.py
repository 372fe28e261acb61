"""One partition of the requests topic, or the whole of a log: its intake and what it learned."""

from collections.abc import Iterable, Sequence
from math import inf

from ulara.engine.eviction import share_limits
from ulara.engine.output import fused_again
from ulara.engine.streams import Streams
from ulara.experiments.counting import VisitCounter
from ulara.experiments.interleaving import Sides
from ulara.feedback.joiner import FeedbackJoiner
from ulara.feedback.request_rows import Row, rankings_of, rows_in_order
from ulara.feedback.visiting import Account
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Admitted, Intake
from ulara.preferences.memory import QueryMemory
from ulara.preferences.ordering import Preferences
from ulara.preferences.visits import Search, Visit
from ulara.schemas.messages import Alert, Message
from ulara.schemas.settings import Settings
from ulara.state.erasure import Unwanted
from ulara.state.format import Changes, Fields, deserialise, serialise

_SPAN = "window"
"""This field holds the times between which the buffered requests arrived."""
# Each partition's de-duplicator takes up to this much, so the request buffers get that much less.
_PARTITION_BYTES = 2**21


class Partition:
    """Everything that is checkpointed together with one offset."""

    def __init__(self, settings: Settings, batch: Batch, fields: Fields | None = None) -> None:
        self.intake = Intake(settings, batch)
        self.learner = Streams(settings, self.intake.counts)
        self.labels = FeedbackJoiner(
            settings,
            self.intake.counts,
            lambda stream: self.learner.planner.degraded.get(stream, ()),
            self._fused_again,
            self._is_reordered,
        )
        self.memory = QueryMemory(settings)
        """The driver adds every partition's visits to one partition's memory."""
        self.new_visits: list[Visit] = []
        """These came with the last call of `learn`."""
        self.visits = VisitCounter(settings.max_streams)
        self._settings, self._batch = settings, batch
        self._marked: dict[str, frozenset[str]] = {}
        self._stored_span: tuple[float, float] | None = None
        if fields:
            self.intake.restore(fields)
            self.learner.restore(fields)
            self.labels.pending.restore(fields)
            self.labels.training_set.restore(fields)
            self.labels.visits.log.restore(fields)
            self.memory.restore(fields)
            self.visits.restore(fields)
            if _SPAN in fields:
                self._stored_span = deserialise(fields[_SPAN], tuple[float, float], _SPAN)

    @property
    def refill_from(self) -> float | None:
        """On a restored partition, the time from which `refill` needs the records, if any."""
        if self._stored_span is None:
            return None
        # A split request stands where its join closed, which is after its first part came.
        return self._stored_span[0] - 2 * self._settings.join_deadline_ms / 1000

    def refill(self, batches: Iterable[tuple[Sequence[Message], Sequence[float]]]) -> None:
        """Remember again the requests that feedback may name, which checkpoints leave out.

        Before the first `learn`, pass the messages from `refill_from` up to the checkpoint's
        offset, with their times. Nothing is learned or counted.
        """
        intake, buffer = Intake(self._settings, self._batch), self.labels.requests
        for messages, times in batches:
            buffer.add(rows_in_order(intake.admit(messages, times).groups), times)
        if self._stored_span:
            latest = self._stored_span[1]
            buffer.add(rows_in_order(intake.expire(latest).groups), [latest])

    @property
    def streams(self) -> set[str]:
        """The streams of which anything is learned, be it only from clicks."""
        return {*self.learner.streams, *self.labels.training_set.revisions, *self.memory.shards}

    def drop(self, stream: str) -> None:
        """Forget a stream, with its labels."""
        self.learner.drop(stream)
        self.labels.training_set.drop(stream)
        self.labels.visits.log.remove(lambda visit: visit.stream == stream)
        self.memory.drop(stream)
        self.visits.drop(stream)

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase the texts of queries and contexts wherever they are, and return their number.

        Visits that are too old or forgotten go too, and so do a forgotten query's preferences.
        """

        def must_go(visit: Visit) -> bool:
            return visit.time < is_unwanted.before or is_unwanted.is_forgotten(
                visit.stream, visit.search.tags, visit.time, visit.visitor or visit.search.visitor
            )

        holders = self.intake, self.learner, self.labels.requests, self.labels.training_set
        erased = sum(holder.erase(is_unwanted) for holder in holders)
        erased += self.labels.visits.log.remove(must_go)
        if is_unwanted.forgotten:
            erased += self.memory.forget(is_unwanted.is_forgotten)
        return erased

    def learn(self, admitted: Admitted, times: Sequence[float]) -> list[Alert]:
        """Learn from what the intake admitted. `times` are those that the intake was given."""
        groups = admitted.groups
        if admitted.probes:
            groups = sorted(groups + admitted.probes, key=lambda group: group.positions[0])
        for group in groups:
            self.learner.learn(group, group.own(times))
            self._mark_degraded(group.stream)
        for stream, example in self.labels.take(admitted, times):
            self.learner.measure(stream, example)
        accounts, self.labels.visits.accounts = self.labels.visits.accounts, []
        self.new_visits = [each.visit for each in accounts]
        if self.learner.planner.controls:
            self._count_for_experiments(admitted, accounts, times)
        return self.learner.take_alerts()

    def _mark_degraded(self, stream: str) -> None:
        """Labels that came between a fault's start and its alert say nothing of the ranker."""
        planner = self.learner.planner
        if (degraded := planner.degraded.get(stream)) != self._marked.pop(stream, None):
            for each in planner.incidents[stream].degraded if degraded else ():
                if each.ranker in (degraded or ()):
                    self.labels.training_set.mark_degraded(stream, each.ranker, each.since)
        if degraded:
            self._marked[stream] = degraded

    def _fused_again(self, row: Row, search: Search) -> tuple[list[str], int | None]:
        plan, request = (
            self.learner.planner.plan(row.stream),
            self.labels.batch.one(rankings_of(row)),
        )
        return fused_again(request, row, search, plan), search.top or plan.top

    def _is_reordered(self, stream: str, query: int) -> bool:
        shards = self.learner.planner.preferences.get(stream)
        return bool(shards and Preferences(shards).has(query))

    def _count_for_experiments(
        self, admitted: Admitted, accounts: Sequence[Account], times: Sequence[float]
    ) -> None:
        """Count the searches and the clicks that came while their streams' experiments ran."""
        for group in admitted.groups:
            control = self.learner.planner.controls.get(group.stream)
            if control and (trial := control.experiment) and trial.holdout:
                timed = zip(group.messages, group.own(times), strict=True)
                if requests := [each for each, time in timed if self._sides_at(group.stream, time)]:
                    self.visits.count_searches(group.stream, trial, requests)
        for visit, earlier, as_clicks, _ in accounts:
            sides = self._sides_at(visit.stream, visit.time)
            if sides and sides.experiment.holdout:
                self.visits.count_actions(sides.experiment, visit, earlier)
            elif sides and as_clicks.clicks:
                self.visits.count(sides, as_clicks)
        # Interleaving needs only the page, so it counts clicks whose request is unknown too.
        for stream, _, (feedback,), (position,) in admitted.feedback:
            sides = self._sides_at(stream, times[position])
            if sides and feedback.clicks and not sides.experiment.holdout:
                self.visits.count(sides, feedback)

    def _sides_at(self, stream: str, time: float) -> Sides | None:
        """Return the stream's experiment, if it ran at this time."""
        control = self.learner.planner.controls.get(stream)
        if not (control and (trial := control.experiment)):
            return None
        is_in_time = trial.started <= min(time, self.learner.now()) <= (trial.stopped or inf)
        return self.learner.planner.plan(stream).sides if is_in_time else None

    def changes(self, most_buckets: int | None = None) -> Changes:
        """Return what a checkpoint must write, given that it wrote what the last call returned.

        With `most_buckets`, the rest of the memory's changes are left for later checkpoints.
        """
        changes = self.intake.changes() | self.learner.changes() | self.visits.changes()
        changes |= self.labels.visits.log.changes() | self.memory.changes(most_buckets)
        if (span := self.labels.requests.span) and span != self._stored_span:
            changes[_SPAN], self._stored_span = serialise(span), span
        return changes | self.labels.pending.changes() | self.labels.training_set.changes()


def make_room(partitions: Sequence[Partition], limits: Settings) -> set[Partition]:
    """Keep a learner's memory from growing with the partitions that it owns.

    Returns the partitions that lost a stream or a ranker.
    """
    if len(partitions) < 2:
        return set()
    buffers, whole = [each.labels.requests for each in partitions], limits.max_feedback_bytes
    room = max(whole, 2 * whole - _PARTITION_BYTES * len(buffers))
    excess = sum(each.size for each in buffers) - room
    while excess > 0:
        excess -= max(buffers, key=lambda each: each.size).shrink()
    changed = share_limits([each.learner for each in partitions], limits)
    return {each for each in partitions if each.learner in changed}
