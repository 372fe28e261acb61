"""Fusing a log with the weights that a live system would have had at each request."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from ulara.engine.book import Plan
from ulara.engine.fusing import fuse_encoded, fuse_one
from ulara.engine.intake import Admitted, Group
from ulara.engine.local import LocalEngine
from ulara.engine.preparation import preparer
from ulara.fusion.batch import Requests
from ulara.replay.evaluation import Qrels
from ulara.replay.timeline import Entries, OnBadLine, Step, refuse, steps
from ulara.schemas.codec import encode, message_type
from ulara.schemas.messages import Alert, Fused
from ulara.schemas.settings import Settings

_LENGTH_BYTES = 8
_decode_fused = msgpack.Decoder(Fused).decode


def has_learned_weights(plan: Plan) -> bool:
    """Whether the plan's weights can change from one request to the next."""
    return plan.fuser.method.weighting not in ("equal", "fixed")


class Replayer:
    """Drives one engine through a log. It never reads a clock, so equal logs give equal results."""

    def __init__(
        self,
        settings: Settings,
        engine: LocalEngine | None = None,
        *,
        qrels: Qrels | None = None,
        on_alert: Callable[[Alert], None] = lambda _: None,
        on_bad_line: OnBadLine = refuse,
    ) -> None:
        """The judgments in `qrels` become feedback right after the request of their topic."""
        self.engine = engine or LocalEngine(settings)
        self.judged_requests = 0
        self._settings, self._qrels = settings, qrels or {}
        self._on_alert, self._on_bad_line = on_alert, on_bad_line

    def fused(
        self, entries: Entries, *, learn_first: bool = False, close_joins: bool = True
    ) -> Iterator[Fused]:
        """Each request's ranking, in the log's order."""
        for group in self.requests(entries, learn_first=learn_first, close_joins=close_joins):
            plan = self.engine.book.plan(group.stream)
            if learn_first or not has_learned_weights(plan):
                for index, fused in enumerate(map(_decode_fused, fuse_encoded(group, plan))):
                    # The version is that of fusing one by one, wherever the chunks happen to end.
                    fused.weights_version += 0 if learn_first else index
                    yield fused
            else:
                yield fuse_one(group.requests, group.messages[0], plan)

    def requests(
        self,
        entries: Entries,
        *,
        learn_first: bool = False,
        close_joins: bool = True,
        singly: bool = False,
    ) -> Iterator[Group]:
        """Requests, each at the moment when the engine holds the weights to fuse it with.

        Several come together only if their stream's own method gives them the same weights.
        """
        timeline = steps(
            entries, self.engine.partition.intake, self._on_bad_line, close_joins=close_joins
        )
        if learn_first:
            for group in self._read_twice(self._learned_afterwards(timeline, lambda _: False)):
                yield from group.singly() if singly else (group,)
        else:
            yield from self._learned_afterwards(
                timeline, lambda stream: singly or self._plan_moves(stream)
            )
        if close_joins:
            self.engine.partition.labels.give_up()

    def _plan_moves(self, stream: str) -> bool:
        """Labels can take effect after any request, and that shows in every method's version."""
        book, labels = self.engine.book, self.engine.partition.labels
        return (
            stream in book.fits
            or bool(labels.early.waiting)
            or has_learned_weights(book.plan(stream))
        )

    def _learned_afterwards(
        self, timeline: Iterable[Step], is_split: Callable[[str], bool]
    ) -> Iterator[Group]:
        for whole in timeline:
            if whole.is_feedback:
                self._learn(Admitted(feedback=[whole.group]), whole.times)
                continue
            split = self._qrels or is_split(whole.group.stream)
            for group, times in whole.singly() if split else (whole,):
                yield group
                self._learn(Admitted([group]), times)
                if judgments := self._qrels.get(group.messages[0].request_id):
                    self.judged_requests += 1
                    feedback = replace(group.messages[0], judgments=judgments)
                    self._learn(Admitted(feedback=[group._replace(messages=[feedback])]), times)

    def _learn(self, admitted: Admitted, times: list[float]) -> None:
        for alert in self.engine.learn(admitted, times):
            self._on_alert(replace(alert, time=alert.time or None))

    def _read_twice(self, groups: Iterable[Group]) -> Iterator[Group]:
        """Learn all there is, then give the groups again. A pipe or a long log waits on disk."""
        kind: Any = message_type(self._settings, raw_lists=True)
        decode = msgpack.Decoder(list[kind]).decode
        batch, prepare = self.engine.batch, preparer(self._settings)
        with tempfile.TemporaryFile() as spool:
            for group in groups:
                encoded = encode(group.messages)
                spool.writelines((len(encoded).to_bytes(_LENGTH_BYTES), encoded))
            self.engine.refit()
            spool.seek(0)
            while length := int.from_bytes(spool.read(_LENGTH_BYTES)):
                messages = decode(spool.read(length))
                stream, count = messages[0].stream, len(messages)
                batch.load(
                    [prepare(stream, m.rankings) if prepare else m.rankings for m in messages]
                )
                yield Group(stream, Requests(batch, 0, count), messages, range(count))
