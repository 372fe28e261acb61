"""Fused messages in JSON, made from their MessagePack with no Python object for an item."""

from msgspec import msgpack

from ulara.kernels.json.writer import to_json
from ulara.schemas.codec import encode_json
from ulara.schemas.messages import Fused

_decode = msgpack.Decoder(Fused).decode


def fused_in_json(encoded: list[bytes]) -> list[bytes]:
    """Convert fused messages. The kernel declines hits that hold what JSON has no type for."""
    converted = to_json(encoded)
    if all(converted):
        return converted
    pairs = zip(converted, encoded, strict=True)
    return [text or encode_json(_decode(value)) for text, value in pairs]
