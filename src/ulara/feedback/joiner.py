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
from ulara.feedback.visiting import Account, Fusing, Visits
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Admitted, RequestGroup
from ulara.schemas.context import query_key
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.feedback import FeedbackResult, Outcome
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings
from ulara.schemas.visitors import visitor_of

_log = logging.getLogger(__name__)
_NO_REQUEST = (
    "found no request. Send it under the request's stream and id, and sooner, or with its `query` "
    "or its `rankings`"
)
_NO_ITEM = "names no item of the request's lists"
_HAS_COUNTED = ""
"""Feedback that waits has this for a query if it has counted for its query already."""
_COUNTED_AS = {
    "learned": "feedback",
    "repeated": "repeated_feedback",
    "no_clicks": "feedback_without_clicks",
    "no_item": "unmatched_feedback",
}


def identity_of(settings: Settings, stream: str) -> ItemKey:
    """Return the function that says when two of the stream's ids are one item."""
    if settings.of(stream).identity == "exact":
        return str
    from ulara.ingest.urls import url_key

    return url_key


class FeedbackJoiner:
    """A partition's recent requests, its waiting feedback, and the training set that they make."""

    def __init__(
        self,
        settings: Settings,
        counts: OutcomeCounts,
        degraded: Callable[[str], Collection[str]],
        fusing: Fusing,
        is_reordered: Callable[[str, int], bool],
    ) -> None:
        """`degraded` gives a stream's rankers that are degraded just now.

        `is_reordered` says whether a stream has preferences in force for a query's key.
        """
        self._is_reordered = is_reordered
        self._settings, self._counts, self._degraded = settings, counts, degraded
        self.requests = RequestBuffer(settings.max_feedback_bytes)
        self.pending = PendingFeedback(settings.max_feedback_bytes // 8)
        self.training_set = TrainingSet(settings)
        self.visits = Visits(settings.action_values, fusing)
        self.last_result: FeedbackResult | None = None
        """This says what became of the last feedback that `take` was given."""
        self._new: list[tuple[str, Example]] = []

    @cached_property
    def batch(self) -> Batch:
        """A batch of its own, since the intake's is still in use while feedback is joined."""
        return Batch(self._settings)

    def take(self, admitted: Admitted, times: Sequence[float]) -> list[tuple[str, Example]]:
        """Take requests and feedback in the order they came.

        Returns the examples whose lists were labelled for the first time, each with its stream.
        """
        self._new = []
        if admitted.groups and not (admitted.feedback or self.pending.waiting):
            self.requests.add_run(Run.of_groups(admitted.groups, times))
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
        """Return the recent requests, without queries and contexts where `store_queries` is off."""
        stores_queries = self._settings.stores_queries
        return [
            row if stores_queries(row.stream) else row._replace(query=None, context=None)
            for row in self.requests.rows()
        ]

    def give_up(self) -> None:
        """Count all the waiting feedback as unmatched, as at the end of a log."""
        for feedback in self.pending.overdue(everything=True):
            self._give_up_on(feedback, 0.0)

    def _add_requests(self, rows: list[Row], times: Sequence[float]) -> None:
        self.requests.add(rows, times)
        for row in rows:
            if not self.pending.waiting:
                break
            for feedback in self.pending.claim(row[1:3]):
                self._label(feedback, row, times[row[0]])
            self._expire(times[row[0]])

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
        result = self._without_lists(feedback, time)
        # The request may yet come, and the weights can learn only from its lists.
        if not result or feedback.shown is not None or feedback.judgments is not None:
            query = _HAS_COUNTED if result else None
            if self.pending.add(replace(feedback, query=query, context=None)):
                self._expire(time)
            elif not result:
                self._counts["repeated_feedback"] += 1
        return result

    def _without_lists(self, feedback: Message, time: float) -> FeedbackResult:
        """Let feedback count for its query alone, if that is known."""
        stream, request_id = name = feedback.stream, feedback.request_id
        search, source = self.visits.search_of(feedback, None), source_of(feedback)
        if source == "scores" or not (search.query and self._settings.preferences):
            return FeedbackResult(request_id, stream, "no_request")
        identity = identity_of(self._settings, stream)
        if source == "judgments":
            self.visits.judge(feedback, search, time, identity)
            self._counts["feedback"] += 1
            return FeedbackResult(request_id, stream, "learned")
        result = self._visited(self.visits.take(feedback, search, time, identity))
        for early in self.pending.claim_actions(name):
            self._visited(self.visits.take(early, search, time, identity))
        return result

    def _visited(self, account: Account) -> FeedbackResult:
        """Return the outcome of clicks or actions that give the weights nothing to learn."""
        feedback = account.as_clicks
        matched = len(set(feedback.clicks or ()))
        outcome: Outcome = "learned" if account.is_news else "repeated"
        if account.unmatched and not matched:
            outcome = "no_item"
        elif not account.visit.values:
            outcome = "no_clicks"
        self._counts[_COUNTED_AS[outcome]] += 1
        counts = (matched, account.unmatched) if matched or account.unmatched else ()
        return FeedbackResult(feedback.request_id, feedback.stream, outcome, *counts)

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
            search = self.visits.search_of(feedback, self.requests.find((stream, request_id)))
            self.visits.judge(feedback, search, time, identity, example)
        self._counts["feedback" if is_new else "repeated_feedback"] += 1
        outcome: Outcome = "learned" if is_new else "repeated"
        return FeedbackResult(request_id, stream, outcome, matched, len(labels) - matched)

    def _expire(self, time: float) -> None:
        for feedback in self.pending.overdue():
            self._give_up_on(feedback, time)

    def _give_up_on(self, feedback: Message, time: float) -> None:
        if feedback.query != _HAS_COUNTED:
            self._unmatched(feedback, _NO_REQUEST)
            if source_of(feedback) == "clicks":
                # A holdout can still count the clicks, since it needs only the id.
                identity = identity_of(self._settings, feedback.stream)
                self.visits.take(feedback, self.visits.search_of(feedback, None), time, identity)

    def _label(self, feedback: Message, row: Row | None, time: float) -> FeedbackResult:
        """Without a row, the request has left the buffer and only its example can be corrected."""
        stream, request_id, source = feedback.stream, feedback.request_id, source_of(feedback)
        earlier = self.training_set.latest(stream, source, request_id)
        identity, account = identity_of(self._settings, stream), None
        asked = self.requests.find((stream, request_id)) if feedback.rankings else row
        search = self.visits.search_of(feedback, asked)
        if source == "clicks":
            items = earlier.items if earlier else ()
            account = self.visits.take(feedback, search, time, identity, row, items)
            feedback = account.as_clicks
            if feedback.shown is None or not (feedback.clicks or earlier):
                return self._visited(account)
        labels = labels_of(feedback, identity)
        request = self.batch.one(rankings_of(row)) if row else None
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
        if account:
            is_reordered = self._is_reordered(stream, search.query)
            example = replace(example, visitor=account.visit.visitor, is_reordered=is_reordered)
        else:
            earlier_visitor = found.corrects.visitor if found.corrects else 0
            visitor = search.visitor or visitor_of(stream, feedback.visitor) or earlier_visitor
            example = replace(example, visitor=visitor)
        is_further_action = bool(account and account.earlier and account.is_news)
        is_news = self._keep(stream, example, found.corrects) or is_further_action
        outcome: Outcome = "learned" if is_news else "repeated"
        self._counts[_COUNTED_AS[outcome]] += 1
        if source == "judgments" and is_news:
            self.visits.judge(feedback, search, time, identity, example)
        matched = len(labels.keys() & map(identity, example.items))
        unmatched = len(labels) - matched + (account.unmatched if account else 0)
        return FeedbackResult(request_id, stream, outcome, matched, unmatched)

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

    def _keep(self, stream: str, example: Example, corrects: Example | None) -> bool:
        """Keep the example, unless it says nothing new. Returns whether it was kept."""
        held = self.training_set.replaced_by(stream, example)
        if held and (held.digest, held.labels(str)) == (example.digest, example.labels(str)):
            return False
        if not (held and held.digest == example.digest and example.source == "judgments"):
            self._new.append((stream, example))
        if corrects:
            self.training_set.remove(stream, corrects)
        serial = self.training_set.revisions.get(stream, 0) + 1
        self.training_set.put(stream, replace(example, serial=serial))
        return True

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
