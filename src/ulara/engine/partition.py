"""One partition of the requests topic, or the whole of a log: its intake and what it learned."""

from collections.abc import Iterable, Sequence
from math import inf

from ulara.engine.eviction import share_limits
from ulara.engine.streams import Streams
from ulara.experiments.counting import VisitCounter
from ulara.feedback.joiner import FeedbackJoiner
from ulara.feedback.request_rows import rows_in_order
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Admitted, Intake
from ulara.schemas.messages import Alert, Message
from ulara.schemas.settings import Settings
from ulara.state.erasure import Unwanted, unwanted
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
        )
        self.visits = VisitCounter(settings.max_streams)
        self._settings, self._batch = settings, batch
        self._marked: dict[str, frozenset[str]] = {}
        self._stored_span: tuple[float, float] | None = None
        if fields:
            self.intake.restore(fields)
            self.learner.restore(fields)
            self.labels.pending.restore(fields)
            self.labels.training_set.restore(fields)
            self.visits.restore(fields)
            if _SPAN in fields:
                self._stored_span = deserialise(fields[_SPAN], tuple[float, float], _SPAN)
            if not settings.stores_all_queries:
                self.erase(unwanted(settings))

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

    def drop(self, stream: str) -> None:
        """Forget a stream, with its labels."""
        self.learner.drop(stream)
        self.labels.training_set.drop(stream)
        self.visits.drop(stream)

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase the texts of queries and contexts wherever they are, and return their number."""
        holders = self.intake, self.learner, self.labels.requests, self.labels.training_set
        return sum(holder.erase(is_unwanted) for holder in holders)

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
        for group in admitted.feedback:
            if group.messages[0].clicks:
                self._count_visit(group.messages[0], times[group.positions[0]])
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

    def _count_visit(self, feedback: Message, time: float) -> None:
        """Credit clicks to the stream's experiment, if they came while it ran."""
        planner = self.learner.planner
        control = planner.controls.get(feedback.stream)
        if not (control and (trial := control.experiment)):
            return
        is_in_time = trial.started <= min(time, self.learner.now()) <= (trial.stopped or inf)
        if is_in_time and (sides := planner.plan(feedback.stream).sides):
            self.visits.count(sides, feedback)

    def changes(self) -> Changes:
        """What a checkpoint must write, given that it wrote what the last call returned."""
        changes = self.intake.changes() | self.learner.changes() | self.visits.changes()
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
