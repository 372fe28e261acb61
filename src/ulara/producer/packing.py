"""Checking a message and encoding it with packed lists, on the caller's thread.

A worker's parsing kernel would find bad lists too, but a service should not have to load it, and
its own log is where its developers will look. So the lists are repaired here.
"""

from typing import Any

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from ulara.schemas.codec import encode, encode_own
from ulara.schemas.context import checked_context
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.hits import Hits, as_published, hits_of
from ulara.schemas.messages import Deadline, Message, Ranking
from ulara.schemas.options import check_collapse, checked_weights
from ulara.schemas.repair import count_losses, repaired
from ulara.schemas.settings import Settings


class Packer:
    """Turns messages into records, or raises `InvalidMessageError` as a worker would."""

    def __init__(self, settings: Settings) -> None:
        self.losses = OutcomeCounts()
        self._settings = settings
        self._decode = Decoder(settings).decode

    def pack(self, message: Message) -> tuple[bytes, bytes]:
        """Return the record's key and value. They share nothing with the caller's lists."""
        fields, is_part = self._settings.fields_of(message.stream), bool(message.expected)
        rankings, losses = repaired(message.rankings, self._settings, fields, is_part=is_part)
        hits = hits_of(rankings)
        message = replace(message, rankings=rankings)
        _check_fields(message)
        message.rankings = [_packed(each, hits) for each in rankings]
        read = self._decode(value := encode(message))
        if len({ranking.ranker for ranking in rankings}) < len(rankings):
            rankers = [ranking.ranker for ranking in rankings]
            twice = max(rankers, key=rankers.count)
            raise InvalidMessageError(f"ranker {twice!r}: it has two lists in one request")
        if losses:
            count_losses(losses, self.losses)
        return read.request_id.encode(), value


def _check_fields(message: Message) -> None:
    """Refuse what a worker would refuse, or would take for a field of the sender's own."""
    if message.context is not None:
        message.context = checked_context(message.context)
    if message.deadline_ms is not None:
        try:
            msgpack.decode(encode(message.deadline_ms), type=Deadline)
        except DecodeError as error:
            raise InvalidMessageError(f"`deadline_ms`: {error}") from None
    if message.weights is not None:
        rankers = [*(each.ranker for each in message.rankings), *(message.expected or ())]
        message.weights = checked_weights(message.weights, rankers)
    if message.collapse is not None:
        is_whole = not message.expected and any(each.items for each in message.rankings)
        check_collapse(message.collapse, hits_of(message.rankings) if is_whole else None)


def _packed(ranking: Ranking, hits: Hits) -> Ranking:
    """Encode each list of a ranking that `repaired` has copied. The bytes then travel as a bin."""
    packed: Any = as_published(ranking, hits) if hits else ranking
    if packed.items is not None:
        packed.items = encode_own(packed.items)
    if packed.scores is not None:
        packed.scores = encode(packed.scores)
    if packed.ranks is not None:
        packed.ranks = encode(packed.ranks)
    return packed  # type: ignore[no-any-return]
