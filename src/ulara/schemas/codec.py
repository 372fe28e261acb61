"""Encoding messages, and decoding them within the limits.

The decoder checks a message's own fields, and leaves the inside of its lists to the parsing kernel.
That way no Python object is made for an id that came in MessagePack.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw
from msgspec.structs import replace

from ulara.schemas.context import MOST_FIELDS, checked_context
from ulara.schemas.counts import Counts
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.hits import portable
from ulara.schemas.ids import label_ids
from ulara.schemas.limits import Limits
from ulara.schemas.messages import (
    DEFAULT_STREAM,
    FORMAT_VERSION,
    LONGEST_NAME,
    NULL_LIST,
    Fused,
    Grade,
    ItemId,
    Message,
    Name,
    Ranking,
    Score,
)
from ulara.schemas.settings import Settings

JSON_CONTENT_TYPE = "application/json"
_LISTS = ("items", "scores", "ranks")
_LONGEST_CAUSE = 300
_SmallId = str | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]

log = logging.getLogger(__name__)


def _as_builtin(value: Any) -> Any:
    """Convert a NumPy array or scalar, which is what vector stores answer with."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not a type that a message can hold")


_encoder = msgspec.msgpack.Encoder(enc_hook=_as_builtin, decimal_format="number")
_UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError)
_json_encoder = msgspec.json.Encoder(enc_hook=_as_builtin, decimal_format="number")


def encode_json(value: Any) -> bytes:
    """Return the JSON for any message. A field of a hit that JSON cannot hold becomes text."""
    try:
        return _json_encoder.encode(value)
    except _UNENCODABLE:
        if not isinstance(value, Fused):
            raise
        return _json_encoder.encode(_portable(value))


def encode_own(value: Fused | Sequence[Any]) -> bytes:
    """Return the MessagePack for a caller's own items, or for a fused message that holds some."""
    try:
        return _encoder.encode(value)
    except _UNENCODABLE:
        return encode(_portable(value))


def _portable(value: Any) -> Any:
    return (
        replace(value, hits=portable(value.hits)) if isinstance(value, Fused) else portable(value)
    )


def encode(value: Any) -> bytes:
    """Return the MessagePack for any message."""
    try:
        return _encoder.encode(value)
    except _UNENCODABLE as error:
        raise InvalidMessageError(f"cannot be encoded: {error}") from None


def encode_into(value: Any, buffer: bytearray) -> None:
    """Encode as `encode` does, in place of what the buffer held."""
    try:
        _encoder.encode_into(value, buffer)
    except _UNENCODABLE as error:
        raise InvalidMessageError(f"cannot be encoded: {error}") from None


def packed(ranking: Ranking) -> Ranking:
    """Return the ranking with each list in a byte string, which a decoder steps over at once."""
    lists = {name: getattr(ranking, name) for name in _LISTS}
    return replace(
        ranking,
        **{
            name: Raw(encode(encode(values)))
            for name, values in lists.items()
            if values is not None and not isinstance(values, Raw)
        },
    )


def unpacked(ranking: Ranking) -> Ranking:
    """Return a ranking that has been checked, with Python lists and its ids as text."""
    items, scores, ranks = (as_list(getattr(ranking, name)) for name in _LISTS)
    return replace(ranking, items=items and list(map(str, items)), scores=scores, ranks=ranks)


def as_list(values: Any) -> Any:
    """Return a plain, packed or Python list as a Python list; None stays None."""
    if isinstance(values, Raw):
        values = msgspec.msgpack.decode(values)
    if isinstance(values, bytes):
        values = msgspec.msgpack.decode(values)
    if isinstance(values, str | bytes | dict):
        raise TypeError("expected a list")
    return values if values is None else list(values)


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


class _LooseRanking(RawRanking):
    """A ranking from JSON that may hold anything. What is wrong in it costs only that ranker."""

    items: Any = msgspec.UNSET
    scores: Any = None
    ranks: Any = None

    def settled(self) -> Ranking:
        """Return it with values that MessagePack holds, since the kernel reads lists in that."""
        self.items = (
            None if self.items is msgspec.UNSET else [] if self.items is None else self.items
        )
        values = msgspec.structs.astuple(self)
        try:
            encode(values)
        except InvalidMessageError:
            values = portable(values)
        ranking = Ranking(*values)
        for name in _LISTS:
            if not isinstance(given := getattr(ranking, name), list | None):
                setattr(ranking, name, Raw(encode(given)))
        return ranking


def message_type(
    limits: Limits,
    new_id: Callable[[], str] | None = None,
    *,
    raw_lists: bool = False,
    accepts: Literal["documented", "plain", "anything"] = "documented",
) -> type[Message]:
    """Return `Message` with the limits in its types, so that they hold while it is decoded.

    Unless the lists stay raw, `accepts` says what they may hold: what the manual describes, only
    what the kernel reads as it is, or anything.
    """

    def at_most(kind: Any, length: int) -> Any:
        return Annotated[kind, Meta(max_length=length)]

    def listed(kind: Any) -> Any:
        return at_most(list[kind], limits.max_items)

    is_documented = accepts == "documented" and not raw_lists
    # Some encoders write a large integer as a float.
    whole: Any = int if is_documented else int | float
    ids = listed(str | whole | dict[str, Any]) | None
    items = listed(ItemId | dict[str, Any] | None) | None if is_documented else listed(_SmallId)
    scores, ranks = listed(float | None if is_documented else float) | None, listed(float) | None
    flags = [(name, bool | None, False) for name in ("lower_is_better", "failed")]
    lists = [("items", items, None), ("scores", scores, None), ("ranks", ranks, None)]
    version = at_most(str, LONGEST_NAME) | float | None if is_documented else str | None
    plain_ranking = msgspec.defstruct(
        "Ranking",
        [*lists, *flags, ("version", version, None)],
        bases=(Ranking,),
        namespace={"__doc__": "One ranker's answer to one request, best item first."},
    )
    ranking: Any = RawRanking | None if raw_lists else plain_ranking
    ranking = _LooseRanking | None if accepts == "anything" else ranking
    request_id: Any = Annotated[str, Meta(min_length=1, max_length=limits.max_id_bytes)]
    judged: Any = Mapping[str | whole, Grade] if raw_lists else Mapping[str, Grade]
    scored: Any = Mapping[str | whole, Score] if raw_lists else Mapping[str, Score]
    default_id = msgspec.field(default_factory=new_id) if new_id else msgspec.NODEFAULT
    fields: list[Any] = [
        ("request_id", request_id | whole, default_id),
        ("rankings", at_most(Sequence[ranking], limits.max_rankers) | None, ()),
        ("stream", Name | None, DEFAULT_STREAM),
        ("explain", bool | None, False),
        ("expected", at_most(list[Name], limits.max_rankers) | None, None),
        ("judgments", at_most(judged, limits.max_items) | None, None),
        ("shown", ids, None),
        ("clicks", ids, None),
        ("scores", at_most(scored, limits.max_items) | None, None),
        ("context", at_most(dict[str, Any], MOST_FIELDS) | None if is_documented else Any, None),
        ("probe", bool | None if is_documented else Any, False),
    ]
    namespace = {"__doc__": Message.__doc__}
    return msgspec.defstruct("Message", fields, bases=(Message,), namespace=namespace)  # type: ignore[return-value]


def _cause(error: Exception) -> str:
    cause = str(error)[:_LONGEST_CAUSE]
    return f"{cause}, which is in Unix seconds" if cause.endswith("`$.time`") else cause


def unknown_fields(value: bytes, *, json: bool) -> list[str]:
    """Return the names that a valid message holds beside its own fields, which decoding ignores."""
    fields = (msgspec.json if json else msgspec.msgpack).decode(value, type=dict[str, Raw])
    return [name[:LONGEST_NAME] for name in fields if name not in Message.__struct_fields__]


def _refuse_misspelt_clicks(unknown: list[str]) -> None:
    """Ignoring `clicked` would turn every visit into one without clicks."""
    if meant := get_close_matches("clicks", unknown, 1, 0.75):
        raise InvalidMessageError(f"there is no field `{meant[0]}`; did you mean `clicks`?")


class Decoder:
    """Reads messages within one set of limits. With `new_id`, `request_id` is optional."""

    def __init__(self, limits: Limits, new_id: Callable[[], str] | None = None) -> None:
        self.max_bytes, self._max_id_bytes = limits.max_message_bytes, limits.max_id_bytes
        self._msgpack = msgspec.msgpack.Decoder(message_type(limits, new_id, raw_lists=True)).decode
        self._plain_json, self._any_json = (
            msgspec.json.Decoder(message_type(limits, new_id, accepts=each)).decode
            for each in ("plain", "anything")
        )
        self._settings = limits if isinstance(limits, Settings) else None
        self._ignored = Counts()

    def decode(self, value: bytes, *, json: bool = False) -> Message:
        """Return one message, or raise `InvalidMessageError` with the cause and the field."""
        if len(value) > self.max_bytes:
            raise InvalidMessageError(
                f"the message has {len(value)} bytes, and max_message_bytes is {self.max_bytes}"
            )
        try:
            message = self._json(value) if json else self._msgpack(value)
        except RecursionError:
            raise InvalidMessageError("the message is nested too deeply") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if not json and value[:1] == b"{":
                cause = f"JSON needs the header content-type: {JSON_CONTENT_TYPE}"
                raise InvalidMessageError(f"the message is not MessagePack; {cause}") from None
            raise InvalidMessageError(_cause(error)) from None
        if type(rankings := message.rankings) is list and not all(rankings):
            message.rankings = [ranking or NULL_LIST for ranking in rankings]
        self._fill_in(message)
        if message.format_version != FORMAT_VERSION:
            raise InvalidMessageError(
                f"format_version is {message.format_version}; this release reads {FORMAT_VERSION}"
            )
        if message.is_feedback or message.clicks is not None:
            message.rankings = message.rankings or ()
            if message.shown is not None and message.clicks is None:
                _refuse_misspelt_clicks(unknown_fields(value, json=json))
            self._check_feedback(message)
        elif not message.rankings:
            raise InvalidMessageError("the message has no rankings, judgments, scores or clicks")
        return message

    def _fill_in(self, message: Message) -> None:
        """Make a numeric request id and the context text, and give a null field its default."""
        if type(message.request_id) is not str:
            message.request_id = label_ids("request_id", [message.request_id], {})[0]
        message.stream, message.explain = message.stream or DEFAULT_STREAM, message.explain or False
        message.probe = message.probe is True
        if message.context is not None:
            try:
                message.context = checked_context(message.context)
            except InvalidMessageError as error:
                self._ignore(message, "context", str(error))

    def _ignore(self, message: Message, field: str, cause: str) -> None:
        """Senders may add fields, and may have used a name before this format gave it a meaning."""
        setattr(message, field, None)
        if self._ignored.is_worth_logging(field):
            log.warning(
                "request %r is read without its `%s` (%d such so far): %s",
                *(message.request_id, field, self._ignored[field], cause),
            )

    def _json(self, value: bytes) -> Message:
        """Most lists are plain ids, so that type is tried first."""
        try:
            return self._plain_json(value)
        except msgspec.ValidationError:
            message = self._any_json(value)
            loose: Any = message.rankings or ()
            message.rankings = [ranking.settled() if ranking else NULL_LIST for ranking in loose]
            return message

    def _check_feedback(self, message: Message) -> None:
        fields = self._settings.fields_of(message.stream) if self._settings else {}
        seen = message.clicks if message.shown is None else message.shown
        kinds = {"judgments": message.judgments, "scores": message.scores, "clicks": seen}
        if len(given := [name for name, labels in kinds.items() if labels is not None]) > 1:
            raise InvalidMessageError(f"send {given[0]} or {given[1]}, not both in one message")
        if message.scores is not None:
            labelled = label_ids("scores", message.scores, fields)
            message.scores = dict(zip(labelled, message.scores.values(), strict=True))
        elif message.judgments is not None:
            labelled = label_ids("judgments", message.judgments, fields)
            message.judgments = dict(zip(labelled, message.judgments.values(), strict=True))
        elif message.shown is None:
            raise InvalidMessageError("clicks need `shown`, the items in the order they were seen")
        else:
            message.shown = labelled = label_ids("shown", message.shown, fields)
            message.clicks = label_ids("clicks", message.clicks or (), fields)
            if unseen := set(map(str, message.clicks)).difference(labelled):
                raise InvalidMessageError(
                    f"{min(unseen)[:80]!r} was clicked, but is not in `shown`"
                )
        if any(len(item.encode()) > self._max_id_bytes for item in labelled):
            raise InvalidMessageError(f"an id in the feedback is over {self._max_id_bytes} bytes")
