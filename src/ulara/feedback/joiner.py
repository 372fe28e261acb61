"""Joining feedback to its request, whichever of the two comes first."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from ulara.feedback.example import ItemKey, Label, digest_of, example_of, labels_of
from ulara.feedback.pending import PendingFeedback
from ulara.feedback.request_buffer import (
    RequestBuffer,
    Row,
    position_of,
    rankings_of,
    rows_in_order,
)
from ulara.feedback.training_set import TrainingSet
from ulara.fusion.batch import Batch
from ulara.ingest.counts import Counts
from ulara.ingest.intake import Admitted, RequestGroup
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

_log = logging.getLogger(__name__)
_NO_REQUEST = (
    "found no request. Send it under the request's stream and id, and sooner or with its `rankings`"
)
_NO_ITEM = "names no item of the request's lists"


def identity_of(settings: Settings, stream: str) -> ItemKey:
    """When two of the stream's ids are one item."""
    if settings.of(stream).identity == "exact":
        return str
    from ulara.ingest.urls import url_key

    return url_key


class FeedbackJoiner:
    """A partition's recent requests, its waiting feedback, and the sample that they make."""

    def __init__(self, settings: Settings, counts: Counts) -> None:
        self._settings, self._counts = settings, counts
        self.requests = RequestBuffer(settings.max_feedback_bytes)
        self.pending = PendingFeedback(settings.max_feedback_bytes // 8)
        self.training_set = TrainingSet(settings)

    @cached_property
    def _batch(self) -> Batch:
        """The intake's batch is still in use while feedback is joined."""
        return Batch(self._settings)

    def take(self, admitted: Admitted, times: Sequence[float]) -> None:
        """Take requests and feedback in the order they came."""
        rows, done = rows_in_order(admitted.groups), 0
        for group in sorted(admitted.feedback, key=lambda group: group.positions[0]):
            before = bisect_right(rows, group.positions[0], key=position_of)
            self._add_requests(rows[done:before], times)
            self._add_feedback(group, times[group.positions[0]])
            done = before
        self._add_requests(rows[done:], times)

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

    def _add_feedback(self, group: RequestGroup, time: float) -> None:
        feedback = group.messages[0]
        name = feedback.stream, feedback.request_id
        row = rows_in_order([group])[0] if feedback.rankings else self.requests.find(name)
        shelf = feedback.stream, feedback.judgments is None
        if row or self.training_set.find(shelf, feedback.request_id, None):
            for earlier in self.pending.claim(name) if feedback.rankings else ():
                self._label(earlier, row, time)
            self._label(feedback, row, time)
        elif self.pending.add(feedback):
            self._expire()
        else:
            self._counts["repeated_feedback"] += 1

    def _expire(self) -> None:
        for feedback in self.pending.overdue():
            self._unmatched(feedback, _NO_REQUEST)

    def _label(self, feedback: Message, row: Row | None, time: float) -> None:
        """Without a row, the request has left the window and only its example can be corrected."""
        stream, is_clicks = feedback.stream, feedback.judgments is None
        identity = identity_of(self._settings, stream)
        request = self._batch.one(rankings_of(row)) if row else None
        digest = digest_of(request) if request else None
        earlier = self.training_set.find((stream, is_clicks), feedback.request_id, digest)
        if is_clicks and not (feedback.clicks or earlier):
            self._counts["feedback_without_clicks"] += 1
            return
        labels, new = earlier.labels(identity) if earlier else {}, labels_of(feedback, identity)
        for item, label in new.items():
            # Clicks often come one at a time, so a later message takes none back.
            is_kept = is_clicks and labels.get(item, Label(0)).grade > 0
            labels[item] = labels[item] if is_kept else label
        if row and request:
            example = example_of(request, replace(feedback, query=row[3]), labels, identity)
        else:
            example = earlier and earlier.labelled(labels, identity)

        if example is None or new.keys().isdisjoint(map(identity, example.items)):
            self._unmatched(feedback, _NO_ITEM if row else _NO_REQUEST)
        elif earlier and earlier.labels(str) == example.labels(str):
            self._counts["repeated_feedback"] += 1
        else:
            serial = self.training_set.revisions.get(stream, 0) + 1
            self.training_set.put(stream, replace(example, time=time, serial=serial))
            self._counts["feedback"] += 1

    def _unmatched(self, feedback: Message, cause: str) -> None:
        """Count it, and log the first case, the tenth, and so on."""
        self._counts["unmatched_feedback"] += 1
        if (count := str(self._counts["unmatched_feedback"])).rstrip("0") == "1":
            _log.warning(
                "feedback on request %r of stream %r %s (%s unmatched so far)",
                feedback.request_id,
                feedback.stream,
                cause,
                count,
            )
