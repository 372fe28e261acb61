"""Fusing one partition's requests, and queueing the fused messages."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from confluent_kafka import Message as Record

from ulara.engine.answer_size import MOST_GROWTH, check_answer_size
from ulara.engine.json_output import fused_in_json
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.engine.planner import Plan
from ulara.ingest.intake import Admitted, Intake, RequestGroup
from ulara.kafka.commits import Commit
from ulara.kafka.join_changelog import JoinChangelog
from ulara.kafka.records import MOST_TRACE_BYTES, Headers, trace_headers
from ulara.kafka.size_limits import TooLargeError
from ulara.kafka.weights_backup import BackedUpWeights
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.worker.fused_output import FusedOutput
from ulara.worker.join_traces import JoinTraces
from ulara.worker.role import Role
from ulara.worker.task import Task

_BY_KEY = -1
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
        self._traces = JoinTraces(joins.fields, config.join_deadline_ms / 1000)
        self.always_explains = config.explains_any_stream

    def record_changes(self) -> Commit:
        """Queue the changes to the joins, and return what to commit once they are confirmed."""
        changes = self.intake.changes() | self._traces.changes(self.position.clock)
        return self.joins.record(self.position, changes)

    def admit(self, messages: list[Message], records: list[Record], times: list[float]) -> Admitted:
        """Also keep the trace headers of requests' parts."""
        for message, record, arrival in zip(messages, records, times, strict=True):
            if message.expected:
                self._traces.add(message, trace_headers(record), arrival)
        return super().admit(messages, records, times)

    def handle(self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]) -> None:
        """Fuse, and queue the fused messages."""
        role = self._role
        for group in admitted.groups:
            plan = self._weights.plan(group.stream)
            if self._may_be_large(group, plan):
                for single in group.singly():
                    self._fuse_singly(single, plan, records)
            else:
                values = fuse_encoded(group, plan)
                is_json = role.output_format.is_json
                self._send(group, fused_in_json(values) if is_json else values, records)

    def _may_be_large(self, group: RequestGroup, plan: Plan) -> bool:
        """Whether the answers must be built one at a time, each after a check of its size."""
        if plan.explain or any(map(_explain_of, group.messages)):
            return True
        return MOST_GROWTH * group.requests.batch.size >= self._role.config.max_answer_bytes

    def _fuse_singly(self, single: RequestGroup, plan: Plan, records: Sequence[Record]) -> None:
        [message], [position] = single.messages, single.positions
        try:
            check_answer_size(single.requests, message, plan)
            value = self._role.output_format.encode(fuse_one(single.requests, message, plan))
        except InvalidMessageError as error:
            self.reject_request(message, records[position] if records else None, str(error))
        else:
            self._send(single, [value], records)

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
            trace = (
                self._traces.pop(message) if message.expected else trace_headers(records[position])
            )
            headers = usual + trace if trace else usual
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
