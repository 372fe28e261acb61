"""Checks of what a Python caller passes, by the rules that hold on the wire."""

import os
import secrets
from typing import Any

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from ulara.schemas.codec import encode
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError, SettingsError
from ulara.schemas.limits import LONGEST_CHARACTER, Limits
from ulara.schemas.messages import Message, Name, Ranking

_ID_BYTES, _IDS_AT_ONCE = 12, 128
_unused_ids: list[str] = []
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


def new_request_id() -> str:
    """Return an id that cannot be guessed. Asking the system for each one would be slow."""
    while True:
        try:
            return _unused_ids.pop()
        except IndexError:
            _unused_ids.extend(
                secrets.token_bytes(_ID_BYTES * _IDS_AT_ONCE).hex(" ", _ID_BYTES).split()
            )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unused_ids.clear)


def checked_request(message: Message, decoder: Decoder, limits: Limits) -> Message:
    """Do as `envelope` for a request of `fuse`. If its texts are short and plain, that is quick.

    The stream's name is left to be checked when its plan is looked up.
    """
    name, query = message.request_id or new_request_id(), message.query
    size = len(name) + len(message.stream)
    if type(query) is str and (query.isascii() or query.isprintable()):
        size += len(query)
    elif query is not None:
        return envelope(message, decoder)
    if (
        message.rankings
        and message.stream
        and type(message.explain) is bool
        and name.isascii()
        and len(name) <= limits.max_id_bytes
        and size * 2 * LONGEST_CHARACTER <= limits.max_message_bytes
    ):
        message.request_id = name
        return message
    return envelope(message, decoder)


def envelope(message: Message, decoder: Decoder) -> Message:
    """Return the message with all but its `rankings` checked, and with an id if it had none."""
    outline = replace(
        message,
        request_id=new_request_id() if message.request_id == "" else message.request_id,
        stream=message.stream or stream_name(message.stream),  # On the wire, None is the default.
        rankings=_ANY_LISTS if message.rankings else (),
    )
    checked = decoder.decode(encode(outline))
    checked.rankings = message.rankings
    return checked
