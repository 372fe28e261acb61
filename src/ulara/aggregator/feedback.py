"""Giving an `Aggregator` labels: judgments, a reranker's scores, clicks and actions."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ulara.aggregator.backend import FusingBackend
from ulara.aggregator.checks import envelope
from ulara.feedback.review import Reviewed, Suspect
from ulara.schemas.config import Config
from ulara.schemas.context import Context
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import SHARE_A_SERVER, InvalidMessageError
from ulara.schemas.feedback import Actions, FeedbackResult, feedback_message
from ulara.schemas.fields import Fields
from ulara.schemas.lists import Lists
from ulara.schemas.messages import (
    DEFAULT_STREAM,
    Message,
    SecondLook,
)
from ulara.schemas.versions import Versions

log = logging.getLogger(__name__)


class Feedback:
    """The calls of an `Aggregator` that take labels, or correct them."""

    settings: Config
    _decoder: Decoder
    _fusing: FusingBackend
    _has_warned: bool

    def feedback(
        self,
        request_id: str | int,
        *,
        judgments: Mapping[Any, float] | None = None,
        scores: Mapping[Any, float] | None = None,
        shown: Sequence[Any] | None = None,
        clicks: Sequence[Any] | None = None,
        actions: Actions | None = None,
        places: Mapping[Any, int] | None = None,
        visitor: str | int | None = None,
        lists: Lists | None = None,
        query: str | None = None,
        context: Context | None = None,
        versions: Versions | None = None,
        fields: Fields | None = None,
        stream: str = DEFAULT_STREAM,
    ) -> FeedbackResult:
        """Give one kind of labels on a request's items, and return what became of them.

        Args:
            request_id: The id under which the request was learned.
            judgments: People's grades by item id. Higher is better.
            scores: A reranker's scores by item id, on any scale. Higher is better.
            shown: The ids or hits that a visitor saw, in their order. Without it, the page is
                taken to be the one that was fused.
            clicks: Those that the visitor clicked.
            actions: What the visitor did, by item id, such as `{"b": "purchase"}`. The setting
                `action_values` has the names. An item may have a list of them.
            places: By item id, its place on the page, from 1, if the request may be forgotten.
            visitor: Who clicked, if the request did not say.
            lists: The request's lists. With them, no earlier request is needed.
            query: The request's query, if the request may be forgotten. With it, feedback counts
                for that query's order at any time.
            context: The request's context, which goes with `query`.
            versions: The versions of the rankers in `lists`.
            fields: The names of the items' fields, as in `fuse`.
            stream: The request's stream.

        >>> from ulara import Aggregator
        >>> aggregator = Aggregator()
        >>> fused = aggregator.fuse({"bm25": ["a", "b"], "dense": ["b", "c"]}, learn=True)
        >>> result = aggregator.feedback(fused.request_id, scores={"a": -7.1, "c": 3.4, "x": 0})
        >>> result.outcome, result.matched, result.unmatched
        ('learned', 2, 1)
        """
        if request_id == "" and lists is None:
            raise InvalidMessageError("feedback needs a request's id: fuse with `learn=True`")
        message = feedback_message(
            request_id,
            stream,
            query,
            lists,
            fields or self.settings.fields_of(stream),
            context=context,
            versions=versions,
            judgments=judgments,
            scores=scores,
            shown=shown,
            clicks=clicks,
            actions=actions,
            places=places,
            visitor=visitor,
        )
        result = self._fusing.feedback(envelope(message, self._decoder))
        if result.outcome == "no_request" and not self._has_warned:
            self._has_warned = True
            log.warning(
                "feedback names request %r, which this process has not learned from. It waits for "
                "it, and is lost if another process fused it. %s",
                *(result.request_id, SHARE_A_SERVER),
            )
        return result

    def correct(self, label: Suspect | Reviewed, grade: float | None = None) -> FeedbackResult:
        """Give a label from `review` another grade, or with None confirm it. It is doubted no more.

        This reaches the label's own request, even if others have the same id.
        """
        return self._look_again(label, label.grade if grade is None else grade, undo=False)

    def undo_correction(self, label: Reviewed) -> FeedbackResult:
        """Put one of the `reviewed` labels of `full_review` back as it was before."""
        return self._look_again(label, label.earlier_grade, undo=True)

    def _look_again(self, label: Suspect | Reviewed, grade: float, *, undo: bool) -> FeedbackResult:
        message = Message(label.request_id, (), label.stream, judgments={label.item: grade})
        message.second_look = SecondLook(label.key, undo)
        return self._fusing.feedback(envelope(message, self._decoder))
