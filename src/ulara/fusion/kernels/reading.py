"""Turns encoded lists into flat arrays: checks them, numbers their ids and drops repeats.

The data is an array with one byte string for each request. That holds an array of rows, sorted by
ranker, each with the fields of `ROW`. A faulty request keeps its lists, but they are all empty.
"""

from math import inf, nan

from ulara.fusion.kernels import ids, wire
from ulara.fusion.kernels.compiled import Floats, Kernel, inlined, signed, unsigned
from ulara.fusion.kernels.space import Space
from ulara.fusion.kernels.words import bits_of, mixed
from ulara.schemas.messages import LARGEST_RANK

ROW = ("ranker", "failed", "lower_is_better", "depth", "latency_ms", "scores", "ranks", "items")

(
    SOUND,
    BAD_NAME,
    NAME_TWICE,
    BAD_FIELD,
    NO_ITEMS,
    FAILED_WITH_ITEMS,
    BAD_ITEMS,
    TOO_MANY_ITEMS,
    BAD_ID,
    LONG_ID,
    NOT_UTF8,
    BAD_SCORE,
    BAD_RANK,
    UNEVEN,
    TOO_MANY_RANKERS,
) = range(15)
NEEDS_ENTRIES, NEEDS_TEXT = -1, -2

_ABSENT = -1
# Squares and differences of scores stay finite below this. Only sentinels lie beyond it.
_LARGEST_SCORE = 1e150


@inlined
def _open_list(data: bytes, at: int, end: int) -> tuple[int, int, int]:
    """A plain or packed list's length, its first element, and its end if it is packed."""
    if at >= end:
        return 0, wire.WRONG, 0
    if data[at] == wire.NIL:
        return _ABSENT, at + 1, 0
    size, inside = wire.read_header(data, at, wire.BINARY)
    packed_end = 0
    if inside != wire.WRONG:
        at, packed_end = inside, inside + size
        if packed_end > end:
            return 0, wire.WRONG, 0
    count, at = wire.read_header(data, at, wire.ARRAY)
    return count, at if at + count <= (packed_end or end) else wire.WRONG, packed_end


@inlined
def _read_numbers(
    data: bytes, at: int, end: int, into: Floats, start: int, most: int
) -> tuple[int, int, int]:
    """Read scores or ranks. Returns how many were read, the next position, and any fault."""
    count, at, packed_end = _open_list(data, at, end)
    if at == wire.WRONG:
        return _ABSENT, at, BAD_SCORE
    if count > most:
        return _ABSENT, at, TOO_MANY_ITEMS
    if start + count >= into.size:
        return 0, at, NEEDS_ENTRIES
    end, place = packed_end or end, 0
    while place < count:
        number, at = wire.read_number(data, at)
        if at > end or not abs(number) < inf:
            return place, at, BAD_SCORE
        into[unsigned(start + place)] = number
        place += 1
    return count, at, BAD_SCORE if packed_end and at != packed_end else SOUND


@inlined
def _read_optional(data: bytes, at: int, end: int) -> tuple[float, int]:
    if at >= end:
        return nan, wire.WRONG
    if data[at] == wire.NIL:
        return nan, at + 1
    number, at = wire.read_number(data, at)
    return number, at if 0 <= number < inf else wire.WRONG


@inlined
def _settle_scores(score: Floats, start: int, end: int, given: bool, sign: float) -> bool:
    """Make higher better. The order is the ranking, so scores that contradict it are set aside."""
    entry, previous = start, inf
    while given and entry < end:
        value = sign * score[unsigned(entry)]
        if abs(value) > _LARGEST_SCORE:
            value = _LARGEST_SCORE if value > 0 else -_LARGEST_SCORE
        given = value <= previous
        score[unsigned(entry)] = previous = value
        entry += 1
    entry = start
    while not given and entry < end:
        score[unsigned(entry)] = end - entry
        entry += 1
    return given


@Kernel
def read(data: bytes, space: Space, max_lists: int, max_items: int, max_id_bytes: int) -> int:
    """Fill the space. Returns the number of faulty requests, or what room is lacking."""
    items, text, table = space.items, space.text, space.indexes
    faulty = list_count = entry = item_count = text_at = 0
    request_count, end = wire.read_header(data, 1, wire.ARRAY)
    for request_index in range(request_count):
        request = space.requests[request_index]
        size, at = wire.read_header(data, end, wire.BINARY)
        end = at + size
        rows, at = wire.read_header(data, at, wire.ARRAY)
        request.first_list, request.end_list = list_count, list_count + rows
        request.first_item, first_entry = item_count, entry
        fault = TOO_MANY_RANKERS if rows > max_lists else SOUND
        slots = previous_name = previous_size = 0
        place, largest_rank = _ABSENT, 1.0
        while fault == SOUND and list_count < request.end_list:
            request.fault_list, place = list_count, _ABSENT
            row = space.lists[list_count]
            size, at = wire.read_header(data, at + 1, wire.TEXT)
            if size == 0:
                fault = BAD_NAME
                break
            if text_at + size + 8 > text.size:
                return NEEDS_TEXT
            ids.copy_text(data, at, size, text, text_at)
            if ids.compare(text, text_at, size, previous_name, previous_size) == 0:
                fault = NAME_TWICE
                break
            digest = ids.digest_of(text, text_at, size)
            previous_name, previous_size = text_at, size
            text_at, at = text_at + ids.padded(size), at + size
            failed, flipped = data[at], data[at + 1]
            depth, at = _read_optional(data, at + 2, end)
            row.latency, at = _read_optional(data, at, end)
            flags_sound = failed | 1 == wire.TRUE and flipped | 1 == wire.TRUE
            if at > end or not flags_sound or depth < 1 or depth > LARGEST_RANK:
                fault = BAD_FIELD
                break
            scores, at, fault = _read_numbers(data, at, end, space.score, entry, max_items)
            if fault != SOUND:
                place = scores
                break
            ranks, at, fault = _read_numbers(data, at, end, space.rank, entry, max_items)
            if fault != SOUND:
                place, fault = ranks, BAD_RANK if fault == BAD_SCORE else fault
                break
            count, at, packed_end = _open_list(data, at, end)
            row.failed = failed == wire.TRUE
            if at == wire.WRONG:
                fault = BAD_ITEMS
            elif count > max_items:
                fault = TOO_MANY_ITEMS
            elif row.failed:
                fault = FAILED_WITH_ITEMS if count > 0 else SOUND
            elif count == _ABSENT:
                fault = NO_ITEMS
            elif (scores != _ABSENT and scores != count) or (ranks != _ABSENT and ranks != count):
                fault = UNEVEN
            if fault != SOUND:
                break
            if entry + count >= space.item.size:
                return NEEDS_ENTRIES
            needed = 2 * (item_count - request.first_item + count)
            if slots < needed:
                # A sparse table rarely makes the processor guess wrong, and rarely has to grow.
                slots = 64
                while slots < 4 * needed and slots < table.size:
                    slots *= 2
                ids.refill(table, slots, items, request.first_item, item_count)

            row.start, list_end, rank = entry, packed_end or end, 1.0
            for place in range(count):
                size, after = wire.read_header(data, at, wire.TEXT)
                if size > max_id_bytes:
                    fault = LONG_ID
                    break
                if text_at + size + ids.LONGEST_DECIMAL > text.size:
                    return NEEDS_TEXT
                if after + size <= list_end:
                    at = after + size
                    plain = ids.copy_text(data, after, size, text, text_at)
                    if not plain and not ids.is_utf8(data, after, at):
                        fault = NOT_UTF8
                        break
                else:
                    magnitude, negative, at = wire.read_integer(data, at)
                    if at > list_end:
                        fault = BAD_ID
                        break
                    size = ids.write_decimal(magnitude, negative, text, text_at)
                if ranks == _ABSENT:
                    rank = entry - row.start + 1.0
                elif rank <= space.rank[row.start + place] <= LARGEST_RANK:
                    rank = space.rank[row.start + place]
                else:
                    fault = BAD_RANK
                    break
                if rank > depth:
                    continue
                new = items[unsigned(item_count)]
                new.at, new.size, new.hits = text_at, size, _ABSENT
                new.digest = ids.digest_of(text, text_at, size)
                item = ids.number(table, slots, items, text, item_count)
                is_new = signed(item == item_count)
                item_count, text_at = item_count + is_new, text_at + is_new * ids.padded(size)
                if items[unsigned(item)].hits == list_count:
                    continue
                items[unsigned(item)].hits = list_count
                score = 0.0 if scores == _ABSENT else space.score[unsigned(row.start + place)]
                kept = unsigned(entry)
                space.item[kept], space.rank[kept], space.score[kept] = item, rank, score
                digest = mixed(digest, new.digest + bits_of(score) + 3 * bits_of(rank))
                entry += 1
            if fault == SOUND and packed_end and at != packed_end:
                place, fault = _ABSENT, BAD_ITEMS
            if entry > row.start and space.rank[entry - 1] > largest_rank:
                largest_rank = space.rank[entry - 1]
            sign = -1.0 if flipped == wire.TRUE else 1.0
            row.scored = _settle_scores(space.score, row.start, entry, scores != _ABSENT, sign)
            row.end, row.depth = entry, depth
            row.digest = mixed(digest, bits_of(depth) + failed + 2 * flipped)
            list_count += 1

        if fault < 0:
            return fault
        if fault != SOUND:
            faulty, entry, item_count = faulty + 1, first_entry, request.first_item
        request.fault, request.fault_place = fault, place
        request.end_item, request.digest, list_count = item_count, 0, request.end_list
        for list_index in range(request.first_list, request.end_list):
            row = space.lists[list_index]
            row.pool_size, row.gap = item_count - request.first_item, 0.0
            request.digest = mixed(request.digest, row.digest)
            if fault != SOUND:
                row.start, row.end, row.failed = entry, entry, True
            if not row.depth >= 1:
                row.depth = largest_rank
    return faulty
