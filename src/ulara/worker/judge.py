"""The judge's worker, which samples the requests topic and publishes scores back to it.

It needs no Redis and keeps no state but its group's offsets, as a lost sample costs only labels.
"""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress

from confluent_kafka import Consumer, KafkaError
from confluent_kafka import Message as Record

from ulara.fusion.batch import Batch
from ulara.ingest.intake import Admitted, Intake
from ulara.judge.judge import Judge, judge_readings
from ulara.kafka.consumer import LARGEST_FETCH_BYTES, largest_response
from ulara.kafka.errors import raise_if_lasting, server_errors
from ulara.kafka.group import member_options
from ulara.kafka.records import decode_record
from ulara.kafka.topics import ensure_topic
from ulara.producer import Producer
from ulara.schemas.config import Config
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError, SettingsError, UnavailableError
from ulara.schemas.messages import Message
from ulara.schemas.modes import used_by
from ulara.schemas.topics import own_topic
from ulara.telemetry.metrics import Metrics
from ulara.telemetry.probes import probes

_POLL_SECONDS = 0.2
_SKIPPED_AT_ONCE = 2000
_CLOSE_SECONDS = 10

log = logging.getLogger(__name__)


class JudgeWorker:
    """Several may share the topic, and each then has the whole budget."""

    def __init__(self, config: Config, *, until_end: bool = False) -> None:
        """With `until_end`, it stops once its partitions are all read."""
        if config.judge is None:
            raise SettingsError("no judge is set: give --judge URL, or set ULARA_JUDGE")
        ensure_topic(config, own_topic(config, "requests"))
        self._config, self._until_end = config, until_end
        self._judge = Judge(config, is_live=not until_end)
        self._decoder, self._intake = Decoder(config), Intake(config, Batch(config))
        self._producer = Producer(**used_by("producer", config))
        self._at_end: set[int | None] = set()
        self._has_joined = False

    def probes(self) -> AbstractContextManager[None]:
        """Answer probes for as long as the block lasts, if `metrics_port` is set."""
        return probes(
            self._config,
            Metrics(more=judge_readings(self._judge.status)),
            lambda: None if self._has_joined else "it has not joined its group yet",
        )

    def run(self, is_stopping: Callable[[], bool]) -> None:
        """Work until told to stop, or until the end."""
        config = self._config
        options = member_options(config, f"{config.prefix}.judges") | {
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,
            "fetch.max.bytes": LARGEST_FETCH_BYTES,
            "receive.message.max.bytes": largest_response(config),
        }
        try:
            with server_errors(), closing(Consumer(options)) as consumer:
                consumer.subscribe([config.topic("requests")], on_assign=self._assigned)
                while not (is_stopping() or (self._until_end and self._has_read_all(consumer))):
                    # One record at a time keeps a slow judge from overrunning the poll interval.
                    has_budget = self._judge.has_budget(time.monotonic())
                    count = 1 if has_budget else _SKIPPED_AT_ONCE
                    for record in consumer.consume(count, _POLL_SECONDS):
                        self._take(record, has_budget=has_budget)
        finally:
            self._producer.close(_CLOSE_SECONDS)

    def _assigned(self, *_: object) -> None:
        self._has_joined = True
        self._at_end.clear()

    def _has_read_all(self, consumer: Consumer) -> bool:
        return self._has_joined and self._at_end >= {x.partition for x in consumer.assignment()}

    def _take(self, record: Record, *, has_budget: bool) -> None:
        if error := record.error():
            if error.code() == KafkaError._PARTITION_EOF:
                self._at_end.add(record.partition())
            else:
                raise_if_lasting(error)
                log.warning("Kafka: %s", error.str())
        elif has_budget and (value := record.value()) is not None:
            # The learners and the fusers report a bad record.
            with suppress(InvalidMessageError):
                message = decode_record(record, value, self._decoder)
                admitted = self._intake.admit([message], [time.monotonic()])
                self._sample(admitted, record.timestamp()[1] / 1000)

    def _sample(self, admitted: Admitted, arrival: float) -> None:
        for group in admitted.groups:
            for request in group.messages:
                if case := self._judge.sample(request, time.monotonic()):
                    # By this time, a learner knows whether the query has been forgotten since.
                    case.request.time = arrival if arrival > 0 else None
                    # In live traffic, a fresh query after the pause is as good as this one.
                    wait = time.sleep if self._until_end else lambda _: True
                    self._judge.label(case, self._publish, wait)

    def _publish(self, feedback: Message) -> None:
        if not self._producer.send(feedback):
            raise UnavailableError("Kafka does not take the scores")
