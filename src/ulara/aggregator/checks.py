"""Checks of what a Python caller passes, by the rules that hold on the wire."""

import secrets
from typing import Annotated, Any

from msgspec import DecodeError, Meta, msgpack
from msgspec.structs import replace

from ulara.schemas.codec import Decoder, encode
from ulara.schemas.errors import InvalidMessageError, SettingsError
from ulara.schemas.messages import Message, Name, Ranking

Count = Annotated[int, Meta(ge=1, le=2**31)]
Offset = Annotated[int, Meta(ge=0, le=2**31)]
_ANY_LISTS = [Ranking("any")]


def argument(name: str, value: Any, kind: Any, error: type[Exception] = SettingsError) -> Any:
    """Return the value as `kind`, or raise an error that names the argument."""
    try:
        return msgpack.decode(encode(value), type=kind)
    except (DecodeError, InvalidMessageError) as cause:
        raise error(f"{name}: {cause}") from None


def stream_name(stream: Any) -> str:
    """Return the stream's name, or raise `InvalidMessageError` if it is unusable."""
    name: str = argument("stream", stream, Name, InvalidMessageError)
    return name


def envelope(message: Message, decoder: Decoder) -> Message:
    """Return the message with all but its `rankings` checked, and with an id if it had none."""
    outline = replace(
        message,
        request_id=secrets.token_hex(12) if message.request_id == "" else message.request_id,
        stream=message.stream or stream_name(message.stream),  # On the wire, None is the default.
        rankings=_ANY_LISTS if message.rankings else (),
    )
    checked = decoder.decode(encode(outline))
    checked.rankings = message.rankings
    return checked
