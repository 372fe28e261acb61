"""The quick way to decode the usual message, which is a whole request."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw

from ulara.ingest.preparation import preparer
from ulara.kernels.json.converter import OPEN_MAP, converted
from ulara.kernels.json.reader import from_json
from ulara.schemas.codec import Decoder, RawRanking, message_type
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import FORMAT_VERSION, Message
from ulara.schemas.settings import Settings

_UNUSUAL_FIELDS = ("expected", "judgments", "shown", "clicks", "scores")
_EMPTY_ARRAY_BYTES = 5


class QuickDecoder(Decoder):
    """Leaves a whole request's `rankings` as one `Raw` in MessagePack, even if they came in JSON.

    Only a batch can read that, but it spares a Python object for each list and each id. Threads
    may share a decoder.

    Args:
        settings: The limits. If a setting changes lists, each ranking is an object of its own.
        new_id: Names a request that has no `request_id`.
        opened: Whether each ranking must be an object of its own in any case.
    """

    def __init__(
        self, settings: Settings, new_id: Callable[[], str] | None = None, *, opened: bool = False
    ) -> None:
        super().__init__(settings, new_id)
        opened = opened or preparer(settings) is not None
        rankings = Annotated[list[RawRanking], Meta(max_length=settings.max_rankers)]
        fields: list[Any] = [
            ("rankings", rankings if opened else Raw, ()),
            ("format_version", Literal[FORMAT_VERSION], FORMAT_VERSION),
            *((name, None, None) for name in _UNUSUAL_FIELDS),
        ]
        lenient = message_type(settings, new_id, raw_lists=True)
        kind = msgspec.defstruct("Message", fields, bases=(lenient,))
        self._whole: Callable[[bytes], Any] = msgspec.msgpack.Decoder(kind).decode
        self._empty = 0 if opened else _EMPTY_ARRAY_BYTES

    def decode(self, value: bytes, *, json: bool = False) -> Message:
        """Return one message, or raise `InvalidMessageError` with the cause and the field."""
        if len(value) <= self.max_bytes and (
            message := self._request(converted(from_json, [value])[0] if json else value)
        ):
            return message
        return super().decode(value, json=json)

    def whole_requests(self, values: Sequence[bytes | None]) -> list[Message | None]:
        """Decode those that are whole requests, in either format. The others give None."""
        usable = [value if value and len(value) <= self.max_bytes else b"\0" for value in values]
        # No MessagePack map begins with a brace.
        if texts := [value for value in usable if value[0] == OPEN_MAP]:
            packed = iter(converted(from_json, texts))
            usable = [next(packed) if each[0] == OPEN_MAP else each for each in usable]
        return list(map(self._request, usable))

    def _request(self, value: bytes) -> Message | None:
        try:
            message: Message = self._whole(value)
            if (
                type(message.request_id) is not str
                or not message.stream
                or message.explain is None
                or message.context is not None
                or message.probe is not False
            ):
                self._fill_in(message)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InvalidMessageError):
            return None
        return message if len(message.rankings) > self._empty else None
