"""User Behavior Insights (UBI) queries and events, as feedback.

The fields are those of the schemas at github.com/o19s/ubi, versions 1.0 to 1.3. A `query_id` is the
`request_id` under which the search was fused.
"""

import logging
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from ulara.schemas.codec import encode
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import DEFAULT_STREAM, LATEST_TIME, ItemId, Message
from ulara.schemas.settings import Settings

_BULK_ACTIONS = {"index", "create"}
_MOST_NAMES_LOGGED = 20

log = logging.getLogger(__name__)


class _Object(Struct):
    object_id: ItemId | None = None


class _Position(Struct):
    ordinal: int | dict[str, int] | None = None
    """Version 1.0 has it as `{"index": 3}`."""


class _Attributes(Struct):
    object: _Object | None = None
    position: _Position | None = None


class _Record(Struct):
    """A query, or with `action_name` an event."""

    query_id: ItemId | None = None
    client_id: ItemId | None = None
    user_id: ItemId | None = None
    session_id: ItemId | None = None
    timestamp: str | float | None = None
    user_query: str | None = None
    query_response_hit_ids: list[ItemId] | None = None
    query_response_object_ids: list[ItemId] | None = None
    query_response_objects_ids: list[ItemId] | None = None
    action_name: str | None = None
    event_attributes: _Attributes | None = None

    @property
    def hits(self) -> list[ItemId] | None:
        """The page. Earlier versions, and OpenSearch's plug-in, have their own names for it."""
        older = self.query_response_object_ids or self.query_response_objects_ids
        return older if self.query_response_hit_ids is None else self.query_response_hit_ids


class UbiResult(Struct):
    """What became of some UBI records."""

    queries: int = 0
    events: int = 0
    skipped: int = 0
    refused: dict[int, str] = {}


def records_in(value: Any) -> Iterator[Any]:
    """The records in one JSON value: itself, an array's, or those of a search engine's export."""
    if isinstance(value, dict) and isinstance(value.get("hits"), dict):
        value = value["hits"].get("hits")
    for each in value if isinstance(value, list) else [value]:
        if not isinstance(each, dict):
            yield each
        elif not (len(each) == 1 and each.keys() <= _BULK_ACTIONS):
            yield each.get("_source", each)


def json_values(text: bytes) -> list[Any]:
    """Return the values in a body of JSON or of JSON Lines, or else raise `InvalidMessageError`."""
    try:
        return msgspec.json.Decoder().decode_lines(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidMessageError(str(error)[:300]) from None


class UbiReader:
    """Turns records into checked feedback, and counts them in `counts` by what they were."""

    def __init__(self, settings: Settings) -> None:
        self._values, self._decoder = settings.action_values, Decoder(settings)
        self._logged: set[str] = set()
        self.counts = OutcomeCounts(dict.fromkeys(("queries", "events", "skipped", "refused"), 0))

    def feedback(self, value: Any, stream: str = DEFAULT_STREAM) -> Message | None:
        """Return a record's feedback, or None if it says nothing of a search's results.

        Raises `InvalidMessageError` if it is not UBI.
        """
        try:
            message = self._message(msgspec.convert(value, _Record, strict=False), stream)
            message = message and self._decoder.decode(encode(message))
        except (msgspec.ValidationError, InvalidMessageError) as error:
            self.counts["refused"] += 1
            raise InvalidMessageError(f"unusable as UBI: {error!s:.300}") from None
        self.counts["skipped" if not message else "events" if message.actions else "queries"] += 1
        return message

    def _message(self, record: _Record, stream: str) -> Message | None:
        if record.action_name is None and record.user_query is None and record.hits is None:
            raise InvalidMessageError("a query needs `user_query`, and an event `action_name`")
        visitor: Any = record.client_id or record.user_id or record.session_id or None
        name: Any = record.query_id
        if name in (None, ""):
            if not (record.user_query and visitor):
                return None
            name = xxh3_128_hexdigest(encode([visitor, record.session_id, record.user_query]))
        time, query = _seconds(record.timestamp), record.user_query or None
        message = Message(name, stream=stream, time=time, query=query, visitor=visitor)
        if record.action_name is None:
            message.shown, message.clicks = record.hits, []
            return message
        attributes = record.event_attributes or _Attributes()
        item = attributes.object and attributes.object.object_id
        if item is None or item == "" or not self._has_value(action := record.action_name.strip()):
            return None
        message.actions = {str(item): action}
        place = attributes.position and attributes.position.ordinal
        if isinstance(place := place.get("index") if isinstance(place, Mapping) else place, int):
            message.places = {str(item): place} if place > 0 else None
        return message

    def _has_value(self, action: str) -> bool:
        """Sites log hovers and impressions too, so an action with no value is no error."""
        is_new = action not in self._values and action not in self._logged
        if is_new and len(self._logged) < _MOST_NAMES_LOGGED:
            self._logged.add(action)
            log.warning("UBI's %r events are skipped: `action_values` lacks it", action[:100])
        return bool(self._values.get(action))


def _seconds(timestamp: str | float | None) -> float | None:
    """A time with no zone is in UTC. OpenSearch also stores times as Unix milliseconds."""
    if not timestamp:
        return None
    try:
        if isinstance(timestamp, str) and not timestamp.isdecimal():
            moment = datetime.fromisoformat(timestamp)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise InvalidMessageError(f"`timestamp` is not ISO 8601: {timestamp!r:.60}") from None
    return number / 1000 if (number := float(timestamp)) > LATEST_TIME else number
