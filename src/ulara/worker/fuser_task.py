"""Fusing one partition's requests, and queueing the fused messages."""

import time
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from confluent_kafka import Message as Record

from ulara.engine.answer_size import MOST_GROWTH, check_answer_size
from ulara.engine.json_output import fused_in_json
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.engine.planner import Plan
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Admitted, Intake, RequestGroup
from ulara.kafka.commits import Commit
from ulara.kafka.join_changelog import JoinChangelog
from ulara.kafka.records import MOST_TRACE_BYTES, Headers, passed_on
from ulara.kafka.size_limits import TooLargeError
from ulara.kafka.weights_backup import BackedUpWeights
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.schemas.replies import ReplyAddress
from ulara.worker.fused_output import FusedOutput
from ulara.worker.join_headers import MOST_CALLERS, JoinHeaders, RequestOrigin
from ulara.worker.role import Role
from ulara.worker.task import Task

_BY_KEY = -1
_LEFT_OUT = ("repeated_requests", "repeated_parts", "late_parts")
_TOO_LATE = "this part came after its request was answered: give each try a request_id of its own"
_explain_of = attrgetter("explain")


class FuserTask(Task):
    """Fuses one partition."""

    def __init__(
        self, role: Role[Any], joins: JoinChangelog, weights: BackedUpWeights, output: FusedOutput
    ) -> None:
        config = role.config
        intake = Intake(config, role.batch)
        intake.restore(joins.fields)
        super().__init__(role.decoding, joins.partition, joins.committed[0].position, intake)
        self.joins, self._role, self.fork_lock = joins, role, weights.lock
        self._weights, self._output = weights, output
        self._replies, self._origins = output.replies, JoinHeaders(joins.fields)
        self._part_offsets: set[int | None] = set()
        self._is_as_restored = True
        """Whether the joins have been neither used nor committed since they were restored."""
        self.always_explains = config.explains_any_stream

    def record_changes(self) -> Commit:
        """Queue the changes to the joins, and return what to commit once they are confirmed."""
        # Callers wait during a hand-over, so a new owner's snapshot is left to its second commit.
        if self._is_as_restored:
            self._is_as_restored = False
            return self.joins.record_as_restored(self.position)
        changes = self.intake.changes() | self._origins.changes(self.intake.is_joining)
        return self.joins.record(self.position, changes)

    def admit(self, messages: list[Message], records: list[Record], times: list[float]) -> Admitted:
        """Also keep the headers of requests' parts, and reply to what the intake leaves out."""
        self._part_offsets, self._is_as_restored = set(), False
        for message, record, arrival in zip(messages, records, times, strict=True):
            if message.expected and not message.is_feedback:
                self._part_offsets.add(record.offset())
                trace, callers = passed_on(record)
                if not self._origins.add(message, RequestOrigin(trace, arrival, list(callers))):
                    self._refuse(callers, record, f"a request has at most {MOST_CALLERS} callers")
        counts = self.intake.counts
        before = [counts[outcome] for outcome in _LEFT_OUT]
        admitted = super().admit(messages, records, times)
        if before != [counts[outcome] for outcome in _LEFT_OUT] and not self.is_trial:
            self._reply_to_left_out(admitted, messages, records)
        return admitted

    def _reply_to_left_out(
        self, admitted: Admitted, messages: list[Message], records: list[Record]
    ) -> None:
        """A caller that tries again waits under a new address, although its request is a repeat."""
        handled = {rejection.position for rejection in admitted.rejections}
        joined = set()
        for group in admitted.groups:
            for request, position in zip(group.messages, group.positions, strict=True):
                if request.expected:
                    joined.add((request.stream, request.request_id))
                else:
                    handled.add(position)
        for position, (message, record) in enumerate(zip(messages, records, strict=True)):
            name, callers = (message.stream, message.request_id), passed_on(record)[1]
            if position in handled or message.is_feedback or message.probe or not callers:
                continue
            if self._replies.has_answered(callers[0], message.request_id):
                continue
            if not message.expected:
                self._answer_again(record)
            elif not (name in joined or self.intake.is_joining(*name)):
                self._refuse(callers, record, _TOO_LATE)

    @cached_property
    def _intake_for_repeats(self) -> Intake:
        return Intake(self._role.config, Batch(self._role.config))

    def _answer_again(self, record: Record) -> None:
        """Fuse a repeat for its caller alone. The fused topic has its answer already."""
        (trace, callers), intake = passed_on(record), self._intake_for_repeats
        message: Any = self.decode(record)
        for single in intake.admit([message], [None]).groups:
            try:
                value = self._encoded(single, self._weights.plan(single.stream))
            except InvalidMessageError as error:
                self._refuse(callers, record, str(error))
            else:
                headers = self._role.output_format.headers + trace
                self._replies.answer(callers, message.request_id, value, headers)
        intake.forget(message)

    def reject(self, record: Record, cause: str) -> None:
        """Also tell the caller, unless this is a part: the other rankers may still answer."""
        super().reject(record, cause)
        if record.offset() not in self._part_offsets:
            self._refuse(passed_on(record)[1], record, cause)

    def reject_request(self, request: Message, last: Record | None, cause: str) -> None:
        """Also tell the callers of a joined request."""
        super().reject_request(request, last, cause)
        if request.expected and (origin := self._origins.pop(request)) and not self.is_trial:
            self._replies.refuse(origin.callers, request.request_id.encode(), cause)

    def _refuse(self, callers: Sequence[ReplyAddress], record: Record, cause: str) -> None:
        if callers and not self.is_trial:
            self._replies.refuse(callers, record.key() or b"", cause)

    def handle(self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]) -> None:
        """Fuse, and queue the fused messages."""
        role, self._is_as_restored = self._role, False
        firsts: list[float] = []
        lasts: list[float] = []
        for group in admitted.groups:
            plan = self._weights.plan(group.stream)
            lasts += (own := group.own(times))
            firsts += self._origins.arrivals(group.messages, own)
            if self._may_be_large(group, plan):
                for single in group.singly():
                    self._fuse_singly(single, plan, records)
            else:
                values = fuse_encoded(group, plan)
                is_json = role.output_format.is_json
                self._send(group, fused_in_json(values) if is_json else values, records)
        self._output.since_first.add_since(firsts, now := time.time())
        self._output.since_last.add_since(lasts, now)

    def _may_be_large(self, group: RequestGroup, plan: Plan) -> bool:
        """Whether the answers must be built one at a time, each after a check of its size."""
        if plan.explain or any(map(_explain_of, group.messages)):
            return True
        return MOST_GROWTH * group.requests.batch.size >= self._role.config.max_answer_bytes

    def _fuse_singly(self, single: RequestGroup, plan: Plan, records: Sequence[Record]) -> None:
        [message], [position] = single.messages, single.positions
        try:
            value = self._encoded(single, plan)
        except InvalidMessageError as error:
            self.reject_request(message, records[position] if records else None, str(error))
        else:
            self._send(single, [value], records)

    def _encoded(self, single: RequestGroup, plan: Plan) -> bytes:
        check_answer_size(single.requests, single.messages[0], plan)
        return self._role.output_format.encode(fuse_one(single.requests, single.messages[0], plan))

    def _send(self, group: RequestGroup, values: list[bytes], records: Sequence[Record]) -> None:
        if self.is_trial:
            return
        role, cluster = self._role, self._role.cluster
        topic = role.topics["fused"].name
        producer: Any = self._output.writer.producer
        produce = producer.produce
        usual = role.output_format.headers
        # Below this size, a record needs none of the checks that `RecordWriter.send` makes.
        small = cluster.limits.safe("fused") - 4 * role.config.max_id_bytes - 2 * MOST_TRACE_BYTES
        small = 0 if cluster.offline["fused"] else small
        for value, message, position in zip(values, group.messages, group.positions, strict=True):
            if not message.expected:
                trace, callers = passed_on(records[position])
            elif origin := self._origins.pop(message):
                trace, callers = origin.trace, origin.callers
            else:
                trace, callers = [], ()
            headers = usual + trace if trace else usual
            if callers:
                self._replies.answer(callers, message.request_id, value, headers)
            if len(value) <= small:
                try:
                    # Giving the headers by keyword would make the call half as slow again.
                    produce(topic, value, message.request_id, _BY_KEY, None, None, 0, headers)
                    continue
                except BufferError:
                    pass
            self._send_checked(value, message, headers, records[position] if records else None)
        producer.poll(0)

    def _send_checked(
        self, value: bytes, message: Message, headers: Headers, record: Record | None
    ) -> None:
        try:
            self._output.writer.send("fused", value, message.request_id, headers)
        except TooLargeError as error:
            cause = f"its fused message has {len(value)} bytes, and {error}"
            self.reject_request(message, record, f"{cause}: set `top`, or leave out `explain`")
