"""Reading one list's ids, scores and ranks, and making them fit to fuse.

Each reader takes a position and the end of its request, and returns the next position. After an
error, `request.error_place` says which element it had reached.
"""

from math import inf
from typing import Any

from ulara.kernels import ids, wire
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, inlined, signed, unsigned
from ulara.kernels.parsing import errors
from ulara.kernels.words import bits_of, extended
from ulara.schemas.messages import LARGEST_RANK, PADDING_ID, PADDING_SCORE

# Squares and differences of scores stay finite below this. Only sentinels lie beyond it.
_LARGEST_SCORE = 1e150
_LISTS_FORESEEN = 8
_PADDING_SIZE = len(str(PADDING_ID))
_PADDING_WORD = int.from_bytes(str(PADDING_ID).encode(), "little")


@inlined
def open_list(text: bytearray, at: int, end: int) -> tuple[int, int, int]:
    """Return a list's length, where its elements start, and its end if it is packed, or else 0."""
    size, inside = wire.read_header(text, at, wire.BINARY)
    packed_end = 0
    if inside != wire.WRONG:
        at, packed_end = inside, inside + size
    count, at = wire.read_header(text, at, wire.ARRAY)
    fits = packed_end <= end and at + count <= (packed_end or end)
    return count, at if fits else wire.WRONG, packed_end


@inlined
def read_numbers(
    text: bytearray, at: int, end: int, request: Any, row: Any, into: Floats
) -> tuple[int, bool]:
    """Read a list's scores or its ranks, and say whether all are finite numbers."""
    digest = row.digest
    for entry in range(row.start, row.end):
        number, at = wire.read_number(text, at)
        if at > end or not abs(number) < inf:
            request.error_place = entry - row.start
            return at, False
        into[unsigned(entry)] = number
        digest = extended(digest, bits_of(number))
    row.digest = digest
    return at, True


@inlined
def _make_room_in_table(buffers: Buffers, request: Any, count: int) -> None:
    """Keep the table sparse, so that the first slot tried is nearly always the right one."""
    known = request.end_item - request.first_item
    if request.slots <= 3 * (known + count):
        foreseen = 2 * known + count * min(request.end_list - request.first_list, _LISTS_FORESEEN)
        slots = 16
        while slots < 4 * foreseen and slots < buffers.indexes.size:
            slots *= 2
        ids.refill(
            buffers.indexes,
            slots,
            buffers.items,
            buffers.text,
            request.first_item,
            request.end_item,
        )
        request.slots = slots


@inlined
def read_as_text(text: bytearray, at: int, end: int, request: Any) -> tuple[int, int, int, int]:
    """Read text or an integer. Return its text's start and size, its end, and an error code."""
    size, start = wire.read_header(text, at, wire.TEXT)
    if start + size <= end:
        return start, size, start + size, errors.SOUND
    magnitude, negative, at = wire.read_integer(text, at)
    request.text_end += ids.DECIMAL_ROOM
    if at > end or request.text_end + 8 > len(text):
        return 0, 0, at, errors.BAD_ID if at > end else errors.NEEDS_TEXT
    start = ids.write_decimal(magnitude, negative, text, request.text_end)
    return start, request.text_end - start, at, errors.SOUND


@inlined
def read_ids(
    buffers: Buffers, at: int, end: int, request: Any, row: Any, max_id_bytes: int
) -> tuple[int, int]:
    """Give each entry its item's number."""
    _make_room_in_table(buffers, request, row.end - row.start)
    items, text, slots = buffers.items, buffers.text, request.slots
    item_count, list_digest, error = request.end_item, row.digest, errors.SOUND
    entry = row.start
    while entry < row.end:
        start, size, at, error = read_as_text(text, at, end, request)
        if error != errors.SOUND:
            break
        digest, is_ascii = ids.digest_of(text, start, size)
        if not 0 < size <= max_id_bytes or not (
            is_ascii or ids.characters(text, start, start + size)
        ):
            error = errors.NOT_UTF8 if size else errors.BAD_ID
            error = errors.LONG_ID if size > max_id_bytes else error
            break
        new = items[unsigned(item_count)]
        new.at, new.size, new.hits = start, size, -1
        item = ids.number(buffers.indexes, slots, items, text, item_count, digest)
        buffers.item[unsigned(entry)] = item
        item_count += signed(item == item_count)
        list_digest, entry = extended(list_digest, digest), entry + 1
    request.end_item, row.digest = item_count, list_digest
    if error != errors.SOUND:
        request.error_place = entry - row.start
    return at, error


@inlined
def first_bad_rank(buffers: Buffers, row: Any) -> int:
    """Return the place of a rank that is out of range or falls, or -1 if there is none."""
    least = 1.0
    for entry in range(row.start, row.end):
        if not least <= buffers.rank[unsigned(entry)] <= LARGEST_RANK:
            return entry - row.start  # type: ignore[no-any-return]
        least = buffers.rank[unsigned(entry)]
    return -1


@inlined
def _is_padding(buffers: Buffers, row: Any, entry: int) -> bool:
    """FAISS fills a list that is too short with the id -1 and the largest score that it can hold.

    In a list without scores, that id is padding only if the list ends with it at least twice.
    """
    item = buffers.items[unsigned(buffers.item[unsigned(entry)])]
    if item.size != _PADDING_SIZE or (
        ids.word_at(buffers.text, signed(item.at), _PADDING_SIZE) != _PADDING_WORD
    ):
        return False
    if row.scored:
        return abs(buffers.score[unsigned(entry)]) >= PADDING_SCORE  # type: ignore[no-any-return]
    last, before = unsigned(row.end - 1), unsigned(max(row.end - 2, row.start))
    return last != before and buffers.item[last] == buffers.item[before]


@inlined
def settle(buffers: Buffers, row: Any, has_ranks: bool, sign: float, least: float) -> None:
    """Drop padding, repeats and what lies past the depth, and make the scores fall along the list.

    An entry whose score times `sign` is under `least` goes too. The order is the ranking, so scores
    that contradict it are set aside.
    """
    start, depth, scored, has_floor = row.start, row.depth, row.scored, least > -inf
    kept, place, previous = start, 1.0, inf
    first, last = start, row.end
    while last > first and _is_padding(buffers, row, last - 1):
        last -= 1
    while scored and first < last and _is_padding(buffers, row, first):
        first += 1
    for entry in range(first, last):
        number = buffers.item[unsigned(entry)]
        item = buffers.items[unsigned(number)]
        rank = buffers.rank[unsigned(entry)] if has_ranks else place
        if item.hits == start or rank > depth:
            continue
        if has_floor and sign * buffers.score[unsigned(entry)] < least:
            continue
        item.hits = start
        if scored:
            score = sign * buffers.score[unsigned(entry)]
            if abs(score) > _LARGEST_SCORE:
                score = _LARGEST_SCORE if score > 0 else -_LARGEST_SCORE
            buffers.score[unsigned(kept)], scored, previous = score, score <= previous, score
        buffers.item[unsigned(kept)], buffers.rank[unsigned(kept)] = number, rank
        buffers.position[unsigned(kept)] = entry - start
        kept, place = kept + 1, place + 1
    row.end, row.scored = kept, scored
    row.matched_nothing = (
        scored and sign > 0 and kept > start and buffers.score[unsigned(start)] == previous == 0
    )
    if not scored:
        for entry in range(start, kept):
            buffers.score[unsigned(entry)] = kept - entry
