"""Feedback as callers give it, what became of it, and the settings of learning from it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Struct
from pydantic import BaseModel, Field, field_validator

from ulara.schemas.context import Context, checked_context
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import Fields
from ulara.schemas.ids import label_ids
from ulara.schemas.limits import Limits
from ulara.schemas.lists import Lists, as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.versions import Versions, set_versions
from ulara.schemas.visitors import pseudonym

Base = Literal["unsupervised", "logistic", "perceptron", "ranksvm", "listnet"]
Remedy = Literal["none", "sigmoid", "cut-off"]
Outcome = Literal[
    "learned", "repeated", "no_clicks", "published", "undelivered", "no_request", "no_item"
]
NO_LABELS = "feedback needs `judgments`, `scores`, `shown`, `clicks` or `actions`"
CLICK = "click"
_ACTION_VALUES = {
    CLICK: 1.0,
    "click_through": 1.0,
    "cart": 3.0,
    "add_to_cart": 3.0,
    "purchase": 10.0,
}

Actions = Mapping[Any, str | Sequence[str]]
"""By an item's id, the name of what a visitor did with it, or several names."""


class FeedbackResult(Struct, frozen=True, omit_defaults=True):
    """What became of feedback. It is false if the feedback was dropped or found no match.

    `outcome` is `learned`; `repeated` if it said nothing new; `no_clicks` for a visit without
    any; `published` if it went to Kafka, where the learners count the outcome; `undelivered`
    if it was dropped, because the buffer for sending is full or closed; `no_request` if it
    waits for a request that has not come or is forgotten; or `no_item` if the request's lists
    hold none of its items. `matched` and `unmatched` count its items, where that is known.
    """

    request_id: str
    stream: str
    outcome: Outcome
    matched: int | None = None
    unmatched: int | None = None
    ignored_fields: list[str] = []

    def __bool__(self) -> bool:
        return self.outcome not in ("undelivered", "no_request", "no_item")


def feedback_message(
    request_id: Any,
    stream: str,
    query: str | None,
    lists: Lists | None,
    fields: Fields,
    *,
    context: Context | None,
    versions: Versions | None,
    judgments: Mapping[Any, float] | None,
    scores: Mapping[Any, float] | None,
    shown: Sequence[Any] | None,
    clicks: Sequence[Any] | None,
    actions: Actions | None,
    places: Mapping[Any, int] | None,
    visitor: str | int | None,
) -> Message:
    """Return the message for a call of `feedback`. A decoder checks its values later."""
    rankings = [] if lists is None else as_rankings(lists, fields)
    if versions is not None:
        set_versions(rankings, versions)
    message = Message(
        request_id,
        rankings or (),
        stream,
        query=query,
        context=None if context is None else checked_context(context),
        judgments=judgments,
        scores=scores,
        shown=_as_ids("shown", shown, fields),
        clicks=_as_ids("clicks", clicks, fields),
        actions=actions,
        places=places,
        visitor=None if visitor is None else pseudonym(visitor),
    )
    if not message.is_feedback:
        raise InvalidMessageError(NO_LABELS)
    return message


def actions_of(feedback: Message) -> list[tuple[str, str]]:
    """Return each item with the name of an action on it, from both `clicks` and `actions`."""
    found = [(str(item), CLICK) for item in feedback.clicks or ()]
    for item, names in (feedback.actions or {}).items():
        found += [(item, name) for name in ([names] if isinstance(names, str) else names)]
    return found


def unknown_action(feedback: Message, values: Mapping[str, float]) -> str | None:
    """Return why the feedback must be refused, if it names an action that has no value."""
    if feedback.actions and (unknown := {name for _, name in actions_of(feedback)} - values.keys()):
        return (
            f"the action {min(unknown)!r} has no value. Give it one in the setting "
            f"`action_values`, which has {', '.join(sorted(values))}"
        )
    return None


def _as_ids(field: str, items: Any, fields: Fields) -> Any:
    """Hits may stand for their ids. Whatever is not a list is left for the decoder to judge."""
    return label_ids(field, items, fields) if isinstance(items, list | tuple) else items


class FeedbackSettings(BaseModel):
    """How labels are fitted, and how much is kept for them."""

    model_config = Limits.model_config

    feedback_base: Base = Field("logistic", description="The linear ranker fitted to labels.")
    feedback_remedy: Remedy = Field(
        "none", description="A second stage of the fit, which limits the harm of wrong labels."
    )
    preferences: bool = Field(
        True,
        description="Whether the default method orders a query's results by what its own visitors "
        "and judges preferred.",
    )
    action_values: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        _ACTION_VALUES,
        description="What each action of a visitor is worth, by its name. Yours are added to the "
        "defaults, and 0 leaves an action out.",
    )
    max_feedback_bytes: int = Field(
        32 * 2**20,
        ge=1,
        description="A partition's room for the recent requests that feedback may name. Labelled "
        "requests get as much again, and queries' preferences half as much.",
    )

    @field_validator("action_values")
    @classmethod
    def _with_the_defaults(cls, values: dict[str, float]) -> dict[str, float]:
        return _ACTION_VALUES | values
