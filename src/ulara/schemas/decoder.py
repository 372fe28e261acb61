"""Decoding messages within the limits.

The decoder checks a message's own fields, and leaves the inside of its lists to the parsing kernel.
That way no Python object is made for an id that came in MessagePack. The kernel reads only that
format, so lists that came in JSON are encoded in it.
"""

import logging
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

from ulara.schemas.codec import encode_own
from ulara.schemas.context import checked_context
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import is_field_name
from ulara.schemas.ids import label_ids
from ulara.schemas.limits import Limits
from ulara.schemas.message_types import at_most, wire_type
from ulara.schemas.messages import (
    DEFAULT_STREAM,
    FORMAT_VERSION,
    LONGEST_NAME,
    NULL_LIST,
    Deadline,
    Message,
    Ranking,
    in_seconds,
)
from ulara.schemas.settings import Settings
from ulara.schemas.visitors import pseudonym

JSON_CONTENT_TYPE = "application/json"
_LONGEST_CAUSE = 300
_LONGEST_EMPTY_ARRAY = 5

log = logging.getLogger(__name__)


class RawRanking(Ranking):
    """A ranking whose lists stay as they were encoded."""

    items: Raw = None  # type: ignore[assignment]
    scores: Raw = None  # type: ignore[assignment]
    ranks: Raw = None  # type: ignore[assignment]
    lower_is_better: Any = False
    depth: Any = None
    failed: Any = False
    latency_ms: Any = None
    fields: Any = None
    version: Any = None
    off_topic: Any = None
    min_score: Any = None


@cache
def list_decoder(member: Any, most: int, other: Any = None) -> "msgspec.msgpack.Decoder[Any]":
    """Return a decoder of a list, or else of `other`. It checks the length before the members."""
    return msgspec.msgpack.Decoder(at_most(list[member], most) | other)


def opened(rankings: Sequence[Ranking] | Raw, limits: Limits) -> Sequence[Ranking]:
    """Return a request's rankings as objects, whose lists are still encoded and unchecked."""
    if not isinstance(rankings, Raw):
        return rankings
    try:
        found = list_decoder(RawRanking | None, limits.max_rankers).decode(rankings)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        cause, _, path = str(error)[:_LONGEST_CAUSE].partition(" - at `$")
        if not path and cause.endswith(f"length <= {limits.max_rankers}"):
            raise too_many_lists(limits) from None
        raise InvalidMessageError(f"{cause} - at `$.rankings{path or '`'}") from None
    return [ranking or NULL_LIST for ranking in found] if found else ()


def too_many_lists(limits: Limits) -> InvalidMessageError:
    """Return the error for a request that has more lists than it may."""
    return InvalidMessageError(f"`rankings` has more lists than max_rankers, {limits.max_rankers}")


def _cause(error: Exception) -> str:
    cause = str(error)[:_LONGEST_CAUSE]
    return f"{cause}, which is in Unix seconds" if cause.endswith("`$.time`") else cause


def unknown_fields(value: bytes, *, json: bool) -> list[str]:
    """Return the names that a valid message holds beside its own fields, which decoding ignores."""
    fields = (msgspec.json if json else msgspec.msgpack).decode(value, type=dict[str, Raw])
    return [name[:LONGEST_NAME] for name in fields if name not in Message.__struct_fields__]


def _refuse_misspelt_clicks(unknown: list[str]) -> None:
    """Ignoring `clicked` would turn every visit into one without clicks."""
    for field in ("clicks", "actions"):
        if meant := get_close_matches(field, unknown, 1, 0.75):
            raise InvalidMessageError(f"there is no field `{meant[0]}`; did you mean `{field}`?")


class Decoder:
    """Reads messages within one set of limits. Threads may share it.

    Args:
        limits: The limits. If they are `Settings`, those say how to read hits in feedback.
        new_id: Names a request that has no `request_id`, which is otherwise refused.
        opens: Whether each ranking becomes an object. Otherwise a whole request's `rankings` stay
            one `Raw` in MessagePack, even if they came in JSON, which is all that a batch needs.
    """

    def __init__(
        self, limits: Limits, new_id: Callable[[], str] | None = None, *, opens: bool = True
    ) -> None:
        self.max_bytes, self._max_id_bytes = limits.max_message_bytes, limits.max_id_bytes
        self._msgpack = msgspec.msgpack.Decoder(wire_type(limits, new_id)).decode
        self._json = msgspec.json.Decoder(wire_type(limits, new_id, json=True)).decode
        self._limits, self._opens = limits, opens
        self._settings = limits if isinstance(limits, Settings) else None
        self._ignored = OutcomeCounts()

    def decode(self, value: bytes, *, json: bool = False) -> Message:
        """Return one message, or raise `InvalidMessageError` with the cause and the field."""
        if len(value) > self.max_bytes:
            raise InvalidMessageError(
                f"the message has {len(value)} bytes, and max_message_bytes is {self.max_bytes}"
            )
        try:
            if json:
                message = self._json(value)
                message.rankings = Raw(encode_own(message.rankings))  # type: ignore[assignment]
            else:
                message = self._msgpack(value)
        except RecursionError:
            raise InvalidMessageError("the message is nested too deeply") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if not json and value[:1] == b"{":
                cause = f"JSON needs the header content-type: {JSON_CONTENT_TYPE}"
                raise InvalidMessageError(f"the message is not MessagePack; {cause}") from None
            raise InvalidMessageError(_cause(error)) from None
        if message.format_version != FORMAT_VERSION:
            raise InvalidMessageError(
                f"format_version is {message.format_version}; this release reads {FORMAT_VERSION}"
            )
        self._fill_in(message)
        if message.is_feedback:
            message.rankings = opened(message.rankings, self._limits)
            if message.shown is not None and message.clicks is None and not message.actions:
                _refuse_misspelt_clicks(unknown_fields(value, json=json))
            self._check_feedback(message)
        elif self._opens or message.expected or len(message.rankings) <= _LONGEST_EMPTY_ARRAY:
            message.rankings = opened(message.rankings, self._limits)
            if not message.rankings:
                raise InvalidMessageError(
                    "the message has no rankings, judgments, scores or clicks"
                )
        return message

    def _fill_in(self, message: Message) -> None:
        """Give the request id, the context and the time one form, and a null field its default."""
        if type(message.request_id) is not str:
            message.request_id = label_ids("request_id", [message.request_id], {})[0]
        message.stream, message.explain = message.stream or DEFAULT_STREAM, message.explain or False
        message.probe = message.probe is True
        if message.time:
            message.time = in_seconds(message.time)
        if message.context is not None:
            try:
                message.context = checked_context(message.context)
            except InvalidMessageError as error:
                self._ignore(message, "context", str(error))
        if message.visitor is not None:
            try:
                message.visitor = pseudonym(message.visitor)
            except InvalidMessageError as error:
                self._ignore(message, "visitor", str(error))
        if message.deadline_ms is not None:
            try:
                message.deadline_ms = msgspec.convert(message.deadline_ms, Deadline)
            except msgspec.ValidationError as error:
                self._ignore(message, "deadline_ms", str(error))
        if message.weights is not None and type(message.weights) is not dict:
            self._ignore(message, "weights", "it must map rankers to numbers")
        if message.collapse is not None and not is_field_name(message.collapse):
            self._ignore(message, "collapse", "it must be the name of a field of the items")

    def _ignore(self, message: Message, field: str, cause: str) -> None:
        """Senders may add fields, and may have used a name before this format gave it a meaning."""
        setattr(message, field, None)
        if self._ignored.is_worth_logging(field):
            log.warning(
                "request %r is read without its `%s` (%d such so far): %s",
                *(message.request_id, field, self._ignored[field], cause),
            )

    def _check_feedback(self, message: Message) -> None:
        fields = self._settings.fields_of(message.stream) if self._settings else {}
        of_a_visit = message.shown, message.clicks, message.actions
        seen = next((each for each in of_a_visit if each is not None), None)
        kinds = {"judgments": message.judgments, "scores": message.scores, "clicks": seen}
        if len(both := [name for name, labels in kinds.items() if labels is not None]) > 1:
            raise InvalidMessageError(f"send {both[0]} or {both[1]}, not both in one message")
        if message.second_look and not message.judgments:
            raise InvalidMessageError("`second_look` goes only with `judgments`")
        if message.scores is not None:
            labelled = label_ids("scores", message.scores, fields)
            message.scores = dict(zip(labelled, message.scores.values(), strict=True))
        elif message.judgments is not None:
            labelled = label_ids("judgments", message.judgments, fields)
            message.judgments = dict(zip(labelled, message.judgments.values(), strict=True))
        else:
            labelled, message.clicks = [], message.clicks or []
            for name in ("shown", "clicks", "actions", "places"):
                if given := getattr(message, name):
                    labelled += (ids := label_ids(name, given, fields))
                    is_map = isinstance(given, dict)
                    setattr(
                        message,
                        name,
                        dict(zip(ids, given.values(), strict=True)) if is_map else ids,
                    )
        if message.places and seen is None:
            raise InvalidMessageError("`places` goes with `clicks` or `actions`")
        if any(len(item.encode()) > self._max_id_bytes for item in labelled):
            raise InvalidMessageError(f"an id in the feedback is over {self._max_id_bytes} bytes")
