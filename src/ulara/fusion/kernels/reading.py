"""Turns encoded requests into flat arrays, and finds those that are unusable.

The text is an array of requests, each an array of `Ranking`s sorted by ranker. Our own encoder
wrote it, so the fields come in their declared order, and there are no others.
"""

from math import inf, nan
from typing import Any

from ulara.fusion.kernels import faults, ids, lists, wire
from ulara.fusion.kernels.compiled import Kernel, inlined, signed, unsigned
from ulara.fusion.kernels.space import Space
from ulara.fusion.kernels.words import bits_of, load, mixed
from ulara.schemas.codec import encode
from ulara.schemas.messages import LARGEST_RANK, LONGEST_NAME

_BEFORE_NAME = 1 + len(encode("ranker"))
# A field is known by the first four bytes of its encoded name.
_ITEMS, _SCORES, _RANKS, _DEPTH, _LATENCY, _FAILED, _FLIPPED = (
    int.from_bytes(encode(name)[:4], "little")
    for name in ("items", "scores", "ranks", "depth", "latency_ms", "failed", "lower_is_better")
)


@inlined
def _read_list(
    space: Space, at: int, end: int, request: Any, row: Any, key: int, limits: tuple[int, int]
) -> tuple[int, int]:
    """Read `items`, `scores` or `ranks`."""
    max_items, max_id_bytes = limits
    unusable = faults.BAD_SCORE if key == _SCORES else faults.BAD_RANK
    unusable = faults.BAD_ITEMS if key == _ITEMS else unusable
    count, at, packed_end = lists.open_list(space.text, at, end)
    if at == wire.WRONG:
        return at, unusable
    if count > max_items:
        return at, faults.TOO_LONG
    if key == _ITEMS:
        row.end = row.start + count
        if row.end >= space.item.size:
            return at, faults.NEEDS_ENTRIES
        at, fault = lists.read_ids(space, at, packed_end or end, request, row, max_id_bytes)
    elif count != row.end - row.start:
        fault = faults.UNEVEN
    else:
        into = space.score if key == _SCORES else space.rank
        at, sound = lists.read_numbers(space.text, at, packed_end or end, request, row, into)
        if sound and key == _RANKS:
            request.fault_place = lists.first_bad_rank(space, row)
        fault = faults.SOUND if request.fault_place < 0 else unusable
    return at, unusable if fault == faults.SOUND and packed_end and at != packed_end else fault


@inlined
def _read_ranking(
    space: Space, at: int, end: int, request: Any, row: Any, limits: tuple[int, int]
) -> tuple[int, int]:
    """Read one ranking into its row. Returns the next position and a fault."""
    text = space.text
    fields = signed(text[unsigned(at)]) & 15
    size, at = wire.read_header(text, at + _BEFORE_NAME, wire.TEXT)
    if not 0 < size <= 4 * LONGEST_NAME:
        return at, faults.BAD_NAME
    if size == request.name_size and ids.same(text, at, request.name_at, size):
        return at, faults.NAME_TWICE
    request.name_at, request.name_size = at, size
    row.digest, at = ids.digest_of(text, at, size)[0], at + size
    row.depth, row.latency, row.gap, row.failed, row.scored = nan, nan, 0.0, False, False
    has_items, has_ranks, sign = False, False, 1.0
    for _ in range(fields - 1):
        key = load(text, at) & 0xFFFFFFFF
        at += 1 + (key & 31)
        fault = faults.SOUND
        if text[unsigned(at)] == wire.NIL:
            at += 1
            continue
        if key == _DEPTH or key == _LATENCY:
            number, at = wire.read_number(text, at)
            if key == _DEPTH and 1 <= number <= LARGEST_RANK:
                row.depth = number
            elif key == _LATENCY and 0 <= number < inf and at <= end:
                row.latency = number
            else:
                fault = faults.BAD_FIELD
        elif key == _FAILED or key == _FLIPPED:
            is_set = text[unsigned(at)] == wire.TRUE
            row.failed |= is_set and key == _FAILED
            sign = -1.0 if is_set and key == _FLIPPED else sign
            fault = faults.SOUND if is_set or text[unsigned(at)] == wire.FALSE else faults.BAD_FIELD
            at += 1
        else:
            at, fault = _read_list(space, at, end, request, row, key, limits)
            has_items, has_ranks = has_items or key == _ITEMS, has_ranks or key == _RANKS
            row.scored |= key == _SCORES
        if fault != faults.SOUND:
            return at, fault
    if row.end > row.start if row.failed else not has_items:
        return at, faults.FAILED_WITH_ITEMS if row.failed else faults.NO_ITEMS
    row.digest = mixed(row.digest, bits_of(sign * row.depth) + bits_of(sign) + row.failed)
    lists.settle(space, row, has_ranks, sign)
    return at, faults.SOUND


@inlined
def _read_request(
    space: Space, at: int, end: int, request: Any, limits: tuple[int, int]
) -> tuple[int, int]:
    """Read a request's rankings, then fill in what depends on all of them."""
    largest_rank = 1.0
    for index in range(request.first_list, request.end_list):
        request.fault_list, row = index, space.lists[unsigned(index)]
        row.start = row.end = request.end_entry
        at, fault = _read_ranking(space, at, end, request, row, limits)
        if fault != faults.SOUND:
            return at, fault
        request.digest, request.end_entry = mixed(request.digest, row.digest), row.end
        if row.end > row.start and space.rank[unsigned(row.end - 1)] > largest_rank:
            largest_rank = space.rank[unsigned(row.end - 1)]
    for index in range(request.first_list, request.end_list):
        row = space.lists[unsigned(index)]
        row.depth = row.depth if row.depth >= 1 else largest_rank
    return at, faults.SOUND


@Kernel
def read(
    space: Space, first: int, at: int, end: int, max_lists: int, max_items: int, max_id_bytes: int
) -> int:
    """Read from request `first`, which starts at `at`, until `end` or an unusable request.

    Returns `DONE`, what room is lacking, or that request's position. It is left with no entries.
    """
    list_count, item_count, entry, text_end = 0, 0, 0, end + wire.LOOKAHEAD
    if first:
        before = space.requests[unsigned(first - 1)]
        list_count, item_count = before.end_list, before.end_item
        entry, text_end = before.end_entry, before.text_end
    else:
        at = wire.read_header(space.text, at, wire.ARRAY)[1]
    while at < end:
        request = space.requests[unsigned(first)]
        request.at = at
        count, at = wire.read_header(space.text, at, wire.ARRAY)
        request.first_list, request.end_list = list_count, list_count + count
        request.first_item, request.end_item, request.end_entry = item_count, item_count, entry
        request.slots, request.name_size, request.text_end, request.digest = 0, 0, text_end, 0
        request.fault, request.fault_list, request.fault_place = faults.TOO_MANY_LISTS, 0, -1
        if count <= max_lists:
            at, request.fault = _read_request(space, at, end, request, (max_items, max_id_bytes))
        if request.fault != faults.SOUND:
            request.end_item, request.end_entry = item_count, entry
            return signed(request.fault) if request.fault < 0 else first
        list_count, item_count = request.end_list, request.end_item
        entry, text_end, first = request.end_entry, request.text_end, first + 1
    return faults.DONE
