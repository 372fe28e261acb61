"""Fused messages in JSON, made from their MessagePack with no Python object for an item."""

from msgspec import msgpack

from ulara.kernels.json.converter import converted
from ulara.kernels.json.writer import to_json
from ulara.schemas.codec import encode_json
from ulara.schemas.messages import Fused

_decode = msgpack.Decoder(Fused).decode


def fused_in_json(encoded: list[bytes]) -> list[bytes]:
    """Convert fused messages. The kernel declines hits that hold what JSON has no type for."""
    texts = converted(to_json, encoded)
    if all(texts):
        return texts
    return [text or encode_json(_decode(value)) for text, value in zip(texts, encoded, strict=True)]
