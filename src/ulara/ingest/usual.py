"""The quick way to decode the usual message, which is a whole request that needs no mending."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw

from ulara.ingest.preparation import preparer
from ulara.kernels.json.converter import OPEN_MAP, converted
from ulara.kernels.json.reader import from_json
from ulara.schemas.codec import EMPTY_ARRAY_BYTES, RawRanking
from ulara.schemas.messages import DEFAULT_STREAM, FORMAT_VERSION, Message, Name
from ulara.schemas.settings import Settings

_UNUSUAL_FIELDS = ("expected", "judgments", "shown", "clicks", "scores")


class UsualDecoder:
    """Gives None for any other message, which a `Decoder` must then read or refuse.

    It makes no Python object for an id, in JSON either. Threads may share it.

    Args:
        settings: The limits. If a setting changes lists, each ranking is an object of its own.
        new_id: Names a request that has no `request_id`.
        opened: Whether each ranking must be an object of its own in any case.
    """

    def __init__(
        self, settings: Settings, new_id: Callable[[], str] | None = None, *, opened: bool = False
    ) -> None:
        opened = opened or preparer(settings) is not None
        request_id = Annotated[str, Meta(min_length=1, max_length=settings.max_id_bytes)]
        rankings = Annotated[list[RawRanking], Meta(max_length=settings.max_rankers)]
        default_id = msgspec.field(default_factory=new_id) if new_id else msgspec.NODEFAULT
        fields: list[Any] = [
            ("request_id", request_id, default_id),
            ("rankings", rankings if opened else Raw, ()),
            ("stream", Name, DEFAULT_STREAM),
            ("format_version", Literal[FORMAT_VERSION], FORMAT_VERSION),
            *((name, None, None) for name in _UNUSUAL_FIELDS),
        ]
        kind = msgspec.defstruct("Message", fields, bases=(Message,))
        self._decode: Callable[[bytes], Any] = msgspec.msgpack.Decoder(kind).decode
        self._empty, self._most = 0 if opened else EMPTY_ARRAY_BYTES, settings.max_message_bytes
        from_json.compile()

    def one(self, value: bytes, *, json: bool) -> Message | None:
        """Decode a message whose format is known."""
        if len(value) > self._most:
            return None
        return self._message(converted(from_json, [value])[0] if json else value)

    def many(self, values: Sequence[bytes | None]) -> list[Message | None]:
        """Decode messages in either format. No MessagePack map begins with a brace."""
        usable = [value if value and len(value) <= self._most else b"\0" for value in values]
        if texts := [value for value in usable if value[0] == OPEN_MAP]:
            packed = iter(converted(from_json, texts))
            usable = [next(packed) if each[0] == OPEN_MAP else each for each in usable]
        return list(map(self._message, usable))

    def _message(self, value: bytes) -> Message | None:
        try:
            message: Message = self._decode(value)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        return message if len(message.rankings) > self._empty else None
