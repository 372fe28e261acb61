"""Checking a message and encoding it with packed lists, on the caller's thread.

Workers check lists in a compiled kernel, which a service should not have to load. The same rules
are applied here a whole list at a time, and a property test checks that the two agree.
"""

from collections.abc import Callable
from math import isfinite
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ulara.schemas.codec import Decoder, as_list, encode
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.limits import Limits
from ulara.schemas.messages import ItemId, Message, Rank, Ranking

_DECODERS: dict[str, Callable[[bytes], list[Any]]] = {
    "items": msgspec.msgpack.Decoder(list[ItemId]).decode,
    "scores": msgspec.msgpack.Decoder(list[float]).decode,
    "ranks": msgspec.msgpack.Decoder(list[Rank]).decode,
}
# MessagePack begins text of more than 255 bytes with one of these.
_STR16, _STR32, _LONGEST_SHORT_TEXT = 0xDA, 0xDB, 255


class Packer:
    """Turns messages into records, or raises `InvalidMessageError` as a worker would."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._decode = Decoder(limits).decode

    def pack(self, message: Message) -> tuple[bytes, bytes]:
        """The record's key and value. They share nothing with the caller's lists."""
        rankings = []
        for ranking in message.rankings:
            if not isinstance(ranking, Ranking):
                raise InvalidMessageError("each of `rankings` must be a Ranking")
            try:
                rankings.append(self._packed(ranking))
            except (TypeError, ValueError) as error:
                raise InvalidMessageError(f"ranker {ranking.ranker!r:.260}: {error}") from None
        value = encode(replace(message, rankings=rankings))
        read = self._decode(value)
        rankers = [ranking.ranker for ranking in read.rankings]
        if len(set(rankers)) < len(rankers):
            twice = max(rankers, key=rankers.count)
            raise InvalidMessageError(f"ranker {twice!r}: it has two lists in one request")
        return read.request_id.encode(), value

    def _packed(self, ranking: Ranking) -> Ranking:
        if ranking.items is None and not ranking.failed:
            raise ValueError("it has no `items`; send an empty list, or set `failed`")
        lists: dict[str, Any] = {}
        length = 0
        if ranking.items is not None:
            items = self._listed("items", ranking.items)
            lists["items"], length = self._ids(items), len(items)
            if length and ranking.failed:
                raise ValueError("it is marked as failed, and yet has items")
        for name, given in (("scores", ranking.scores), ("ranks", ranking.ranks)):
            if given is not None:
                lists[name] = encode(self._listed(name, given))
                numbers = _typed(name, lists[name])
                if len(numbers) != length and not ranking.failed:
                    raise ValueError(f"it has {length} items and {len(numbers)} {name}")
                _check_numbers(name, numbers)
        return replace(ranking, **lists)

    def _listed(self, name: str, values: Any) -> Any:
        if isinstance(values, Raw | bytes):
            values = as_list(values)
        elif hasattr(values, "tolist"):
            values = values.tolist()
        if not isinstance(values, list | tuple):
            raise TypeError(f"`{name}` must be a list, not {type(values).__name__}")
        if len(values) > self._limits.max_items:
            raise ValueError(f"its list is longer than max_items, {self._limits.max_items}")
        return values

    def _ids(self, items: Any) -> bytes:
        data, most = encode(items), self._limits.max_id_bytes
        try:
            "".join(items)  # The quickest proof that all are text.
        except TypeError:
            _typed("items", data)
        if most < _LONGEST_SHORT_TEXT or _STR16 in data or _STR32 in data:
            for place, item in enumerate(_typed("items", data)):
                if isinstance(item, str) and len(item.encode()) > most:
                    raise ValueError(f"items[{place}] is longer than max_id_bytes, {most}")
        return data


def _typed(name: str, data: bytes) -> list[Any]:
    try:
        return _DECODERS[name](data)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$", f"`{name}")) from None


def _check_numbers(name: str, numbers: list[float]) -> None:
    if name == "ranks" and numbers != sorted(numbers):
        raise ValueError("ranks must never fall, since the best item comes first")
    # A sum is quicker than a look at each, but finite numbers too can overflow it.
    if not isfinite(sum(numbers)):
        for place, number in enumerate(numbers):
            if not isfinite(number):
                raise ValueError(f"{name}[{place}] is {number}, and must be finite")
