"""Joining feedback to its request, whichever of the two comes first."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from ulara.feedback.corrections import corrected, meant, still_reviewed
from ulara.feedback.example import (
    SOURCES,
    Example,
    ItemKey,
    labels_of,
    source_of,
)
from ulara.feedback.labelling import labelled
from ulara.feedback.pending import PendingFeedback
from ulara.feedback.request_buffer import RequestBuffer
from ulara.feedback.request_rows import Row, Run, position_of, rankings_of, rows_in_order
from ulara.feedback.training_set import TrainingSet
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Admitted, RequestGroup
from ulara.schemas.context import query_key
from ulara.schemas.counts import Counts
from ulara.schemas.feedback import FeedbackResult, Outcome
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

_log = logging.getLogger(__name__)
_NO_REQUEST = (
    "found no request. Send it under the request's stream and id, and sooner or with its `rankings`"
)
_NO_ITEM = "names no item of the request's lists"


def identity_of(settings: Settings, stream: str) -> ItemKey:
    """The function that says when two of the stream's ids are one item."""
    if settings.of(stream).identity == "exact":
        return str
    from ulara.ingest.urls import url_key

    return url_key


class FeedbackJoiner:
    """A partition's recent requests, its waiting feedback, and the training set that they make."""

    def __init__(
        self, settings: Settings, counts: Counts, degraded: Callable[[str], Collection[str]]
    ) -> None:
        """`degraded` gives a stream's rankers that are degraded just now."""
        self._settings, self._counts, self._degraded = settings, counts, degraded
        self.requests = RequestBuffer(settings.max_feedback_bytes)
        self.pending = PendingFeedback(settings.max_feedback_bytes // 8)
        self.training_set = TrainingSet(settings)
        self.last_result: FeedbackResult | None = None
        """This says what became of the last feedback that `take` was given."""
        self._new: list[tuple[str, Example]] = []

    @cached_property
    def _batch(self) -> Batch:
        """A batch of its own, since the intake's is still in use while feedback is joined."""
        return Batch(self._settings)

    def take(self, admitted: Admitted, times: Sequence[float]) -> list[tuple[str, Example]]:
        """Take requests and feedback in the order they came.

        Returns the examples whose lists were labelled for the first time, each with its stream.
        """
        self._new = []
        if len(admitted.groups) == 1 and not (admitted.feedback or self.pending.waiting):
            (group,) = admitted.groups
            self.requests.add_run(Run.of_group(group, group.own(times)))
            return self._new
        rows, done = rows_in_order(admitted.groups), 0
        for group in sorted(admitted.feedback, key=lambda group: group.positions[0]):
            before = bisect_right(rows, group.positions[0], key=position_of)
            self._add_requests(rows[done:before], times)
            self.last_result = self._add_feedback(group, times[group.positions[0]])
            done = before
        self._add_requests(rows[done:], times)
        return self._new

    def rows_to_store(self) -> list[Row]:
        """The recent requests, without queries and contexts where `store_queries` is off."""
        stores_queries = self._settings.stores_queries
        return [
            row if stores_queries(row.stream) else row._replace(query=None, context=None)
            for row in self.requests.rows()
        ]

    def give_up(self) -> None:
        """Count all the waiting feedback as unmatched, as at the end of a log."""
        for feedback in self.pending.overdue(everything=True):
            self._unmatched(feedback, _NO_REQUEST)

    def _add_requests(self, rows: list[Row], times: Sequence[float]) -> None:
        self.requests.add(rows, times)
        for row in rows:
            if not self.pending.waiting:
                break
            for feedback in self.pending.claim(row[1:3]):
                self._label(feedback, row, times[row[0]])
            self._expire()

    def _add_feedback(self, group: RequestGroup, time: float) -> FeedbackResult:
        feedback = group.messages[0]
        stream, request_id = name = feedback.stream, feedback.request_id
        picks_its_request = feedback.second_look or (feedback.query and not feedback.rankings)
        if feedback.judgments and picks_its_request:
            named = self.training_set.all_named(stream, "judgments", request_id)
            if example := meant(feedback, named, self.requests.find(name)):
                return self._correct(feedback, example, time)
            if feedback.second_look:
                self._unmatched(feedback, _NO_REQUEST)
                return FeedbackResult(request_id, stream, "no_request")
        row = rows_in_order([group])[0] if feedback.rankings else self.requests.find(name)
        if row or self.training_set.latest(stream, source_of(feedback), request_id):
            for earlier in self.pending.claim(name) if feedback.rankings else ():
                self._label(earlier, row, time)
            return self._label(feedback, row, time)
        if self.pending.add(replace(feedback, query=None, context=None)):
            self._expire()
        else:
            self._counts["repeated_feedback"] += 1
        return FeedbackResult(request_id, stream, "no_request")

    def _correct(self, feedback: Message, example: Example, time: float) -> FeedbackResult:
        stream, request_id = feedback.stream, feedback.request_id
        identity = identity_of(self._settings, stream)
        labels = labels_of(feedback, identity)
        if not (matched := len(labels.keys() & map(identity, example.items))):
            self._unmatched(feedback, _NO_ITEM)
            return FeedbackResult(request_id, stream, "no_item", 0, len(labels))
        amended = corrected(example, labels, feedback.second_look, identity)
        is_new = amended != example
        if is_new:
            self.training_set.amend(stream, replace(amended, time=time))
        self._counts["feedback" if is_new else "repeated_feedback"] += 1
        outcome: Outcome = "learned" if is_new else "repeated"
        return FeedbackResult(request_id, stream, outcome, matched, len(labels) - matched)

    def _expire(self) -> None:
        for feedback in self.pending.overdue():
            self._unmatched(feedback, _NO_REQUEST)

    def _label(self, feedback: Message, row: Row | None, time: float) -> FeedbackResult:
        """Without a row, the request has left the buffer and only its example can be corrected."""
        stream, request_id, source = feedback.stream, feedback.request_id, source_of(feedback)
        earlier = self.training_set.latest(stream, source, request_id)
        if source == "clicks" and not (feedback.clicks or earlier):
            self._counts["feedback_without_clicks"] += 1
            return FeedbackResult(request_id, stream, "no_clicks")
        identity = identity_of(self._settings, stream)
        labels = labels_of(feedback, identity)
        request = self._batch.one(rankings_of(row)) if row else None
        query, context, query_hash = self._query_of(feedback, row)
        found = labelled(request, feedback, labels, earlier, identity, query_hash)
        if found is None:
            self._unmatched(feedback, _NO_ITEM if row else _NO_REQUEST)
            return FeedbackResult(request_id, stream, "no_item", 0, len(labels))
        example = found.example
        if query_hash and not (example.query or example.query_hash):
            example = replace(example, query=query, context=context, query_hash=query_hash)
        degraded = tuple(sorted({*self._degraded(stream)}.intersection(example.rankers)))
        if found.corrects and found.corrects.digest == example.digest:
            degraded = found.corrects.degraded
        reviewed = still_reviewed(found.corrects, example, identity) if found.corrects else {}
        example = replace(example, time=time, degraded=degraded, reviewed=reviewed)
        outcome = self._keep(stream, example, found.corrects)
        matched = len(labels.keys() & map(identity, example.items))
        return FeedbackResult(request_id, stream, outcome, matched, len(labels) - matched)

    def _query_of(
        self, feedback: Message, row: Row | None
    ) -> tuple[str | None, Mapping[str, str] | None, int]:
        """The query, its context and their key. Feedback with lists often leaves these out."""
        stream, request_id = name = feedback.stream, feedback.request_id
        request = self.requests.find(name) if feedback.rankings else None
        if row and request and row.query == request.query and not row.context:
            row = request
        for known in (row, request):
            if known and known.query:
                return known.query, known.context, query_key(known.query, known.context)
        for source in SOURCES if feedback.rankings else ():
            example = self.training_set.latest(stream, source, request_id)
            if example and example.query_key != example.digest:
                return example.query, example.context, example.query_key
        return None, None, 0

    def _keep(self, stream: str, example: Example, corrects: Example | None) -> Outcome:
        held = self.training_set.replaced_by(stream, example)
        if held and (held.digest, held.labels(str)) == (example.digest, example.labels(str)):
            self._counts["repeated_feedback"] += 1
            return "repeated"
        if not (held and held.digest == example.digest and example.source == "judgments"):
            self._new.append((stream, example))
        if corrects:
            self.training_set.remove(stream, corrects)
        serial = self.training_set.revisions.get(stream, 0) + 1
        self.training_set.put(stream, replace(example, serial=serial))
        self._counts["feedback"] += 1
        return "learned"

    def _unmatched(self, feedback: Message, cause: str) -> None:
        """Count it, and log the first case, the tenth, and so on."""
        if self._counts.is_worth_logging("unmatched_feedback"):
            _log.warning(
                "feedback on request %r of stream %r %s (%d unmatched so far)",
                feedback.request_id,
                feedback.stream,
                cause,
                self._counts["unmatched_feedback"],
            )
