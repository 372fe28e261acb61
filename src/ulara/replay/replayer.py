"""Fusing a log with the weights that a live system would have had at each request."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from sys import maxsize
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_encoded
from ulara.fusion.batch import Requests
from ulara.ingest.intake import Admitted, RequestGroup
from ulara.ingest.loading import Loader
from ulara.judge.judge import Judge
from ulara.replay.evaluation import Qrels
from ulara.replay.timeline import Entries, LogStep, OnBadLine, refuse, steps
from ulara.schemas.codec import encode
from ulara.schemas.decoder import opened
from ulara.schemas.hits import as_published, hits_of
from ulara.schemas.message_types import wire_type
from ulara.schemas.messages import Alert, Fused, Message
from ulara.schemas.settings import Settings
from ulara.telemetry.alerts import announced

_LENGTH_BYTES = 8
_MOST_JUDGE_FAILURES = 5
"""A replay waits for its judge, so it stops asking after so many failures in a row."""
_decode_fused = msgpack.Decoder(Fused).decode


class Replayer:
    """Drives one engine through a log. It never reads a clock, so equal logs give equal results."""

    def __init__(
        self,
        settings: Settings,
        engine: LocalEngine | None = None,
        *,
        qrels: Qrels | None = None,
        judge: Judge | None = None,
        on_alert: Callable[[Alert], None] = lambda _: None,
        on_bad_line: OnBadLine = refuse,
    ) -> None:
        """The judgments in `qrels` become feedback right after the request of their topic.

        So do the scores of a `judge`, whose budget goes by the log's times.
        """
        self._judge = judge
        self.engine = engine or LocalEngine(settings)
        self.judged_requests = 0
        self.before_feedback: Callable[[RequestGroup], None] = lambda _: None
        """This is shown each piece of the log's feedback, before the engine learns from it."""
        self._settings, self._qrels = settings, qrels or {}
        self._on_alert, self._on_bad_line = on_alert, on_bad_line

    def fused(
        self, entries: Entries, *, learn_first: bool = False, close_joins: bool = True
    ) -> Iterator[Fused]:
        """Yield each request's ranking, in the log's order."""
        for group in self.requests(entries, learn_first=learn_first, close_joins=close_joins):
            plan = self.engine.planner.plan(group.stream)
            yield from map(_decode_fused, fuse_encoded(group, plan))

    def requests(
        self,
        entries: Entries,
        *,
        learn_first: bool = False,
        close_joins: bool = True,
        singly: bool = False,
    ) -> Iterator[RequestGroup]:
        """Requests, each at the moment when the engine holds the weights to fuse it with.

        Several come together only if they are to be fused with the same weights.
        """
        intake = self.engine.partition.intake
        timeline = steps(entries, intake, self._on_bad_line, close_joins=close_joins, probes=True)
        if learn_first:
            for group in self._read_twice(self._learned_afterwards(timeline, lambda _: maxsize)):
                yield from group.singly() if singly else (group,)
        else:
            yield from self._learned_afterwards(
                timeline, (lambda _: 1) if singly else self.engine.steady_for
            )
        if close_joins:
            self.engine.partition.labels.give_up()

    def _learned_afterwards(
        self, timeline: Iterable[LogStep], most_at_once: Callable[[str], int]
    ) -> Iterator[RequestGroup]:
        refits, labelled = self.engine.refits, self.engine.partition.labels.training_set
        for whole in timeline:
            stream = whole.group.stream
            if whole.is_feedback:
                self.before_feedback(whole.group)
            if whole.is_feedback and refits.can_postpone(labelled.count(stream)):
                self._learn(Admitted(feedback=[whole.group]), whole.times, fit_now=False)
                continue
            self.engine.fit_if_due(stream)
            if whole.is_feedback:
                self._learn(Admitted(feedback=[whole.group]), whole.times)
                continue
            if whole.group.messages[0].probe:
                self._learn(Admitted(probes=[whole.group]), whole.times)
                continue
            for group, times in whole.in_parts(most_at_once, self._qrels):
                yield group
                self._learn(Admitted([group]), times)
                if self._judge:
                    self._ask(self._judge, group, times)
                if judgments := self._qrels.get(group.messages[-1].request_id):
                    self.judged_requests += 1
                    last = group.part(len(times) - 1, len(times))
                    feedback = replace(last.messages[0], judgments=judgments)
                    self._learn(Admitted(feedback=[last._replace(messages=[feedback])]), times)
        for stream in sorted(refits.due):
            self.engine.fit(stream)

    def _ask(self, judge: Judge, group: RequestGroup, times: list[float]) -> None:
        for index, request in enumerate(group.messages):
            is_asked = judge.failures_in_a_row < _MOST_JUDGE_FAILURES
            if is_asked and (case := judge.sample(request, times[index])):
                scored: list[Message] = []
                judge.label(case, scored.append)
                if scored:
                    feedback = group.part(index, index + 1)._replace(messages=scored)
                    self._learn(Admitted(feedback=[feedback]), times)

    def _learn(self, admitted: Admitted, times: list[float], *, fit_now: bool = True) -> None:
        for alert in announced(self.engine.learn(admitted, times, fit_now=fit_now)):
            # A log without times is learned at time 0, which is no time to report.
            evidence = alert.evidence | {"since": alert.evidence.get("since") or None}
            self._on_alert(replace(alert, time=alert.time or None, evidence=evidence))

    def _read_twice(self, groups: Iterable[RequestGroup]) -> Iterator[RequestGroup]:
        """Learn all there is, then give the groups again. A pipe or a long log waits on disk."""
        kind: Any = wire_type(self._settings)
        decode = msgpack.Decoder(list[kind]).decode
        batch, loader = self.engine.batch, Loader(self._settings, None)
        with tempfile.TemporaryFile() as spool:
            for group in groups:
                encoded = encode(list(map(_with_items, group.messages)))
                spool.writelines((len(encoded).to_bytes(_LENGTH_BYTES), encoded))
            self.engine.refit()
            spool.seek(0)
            while length := int.from_bytes(spool.read(_LENGTH_BYTES)):
                messages = decode(spool.read(length))
                for message in messages:
                    message.rankings = opened(message.rankings, self._settings)
                stream, count = messages[0].stream, len(messages)
                loader.many(batch, messages)
                yield RequestGroup(stream, Requests(batch, 0, count), messages, range(count))


def _with_items(message: Message) -> Message:
    """Return the message with its hits back in its lists, where an encoder sees them."""
    if not (hits := hits_of(message.rankings)):
        return message
    return replace(message, rankings=[as_published(each, hits) for each in message.rankings])
