"""Fused messages in JSON, made from their MessagePack."""

from msgspec import msgpack

from ulara.schemas.codec import encode_json
from ulara.schemas.messages import Fused

_decode = msgpack.Decoder(Fused).decode


def fused_in_json(encoded: list[bytes]) -> list[bytes]:
    """Convert fused messages."""
    return list(map(encode_json, map(_decode, encoded)))
