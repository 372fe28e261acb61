"""The kernel that turns encoded requests into flat arrays, and refuses those that it cannot read.

The text is an array of requests, each an array of rankings as they are on the wire. The
`fields` that the settings give follow it, or else nil if no maps are to be read.
"""

from math import inf, isnan, nan
from typing import Any

from ulara.kernels import ids, wire
from ulara.kernels.buffers import (
    DEPTH,
    FAILED,
    FIELDS,
    FLIPPED,
    ITEMS,
    LATENCY,
    MAP_COUNT,
    MAPS,
    MIN_SCORE,
    NAME,
    NAME_SIZE,
    OFF_TOPIC,
    RANKS,
    SCORES,
    SORTED,
    VERSION,
    Buffers,
)
from ulara.kernels.compiled import Kernel, inlined, signed, unsigned
from ulara.kernels.parsing import errors, lists, maps, outline, ranker_table
from ulara.kernels.words import bits_of, mixed
from ulara.schemas.messages import LARGEST_MEASURE, LARGEST_RANK, LONGEST_NAME, OTHER_TOPICS

_CRC32_POLYNOMIAL, _ALL_32_BITS = 0xEDB88320, 0xFFFFFFFF


@inlined
def _read_version(text: bytearray, at: int, end: int, request: Any, row: Any) -> int:
    """Note a list's version, with its CRC-32, and return an error code."""
    at, size, _end, error = lists.read_as_text(text, at, end, request)
    if size == 0:
        return errors.BAD_VERSION if error == errors.BAD_ID else error
    if not 0 < ids.characters(text, at, at + size) <= LONGEST_NAME:
        return errors.BAD_VERSION
    crc = _ALL_32_BITS
    for place in range(at, at + size):
        crc ^= signed(text[unsigned(place)])
        for _ in range(8):
            crc = (crc >> 1) ^ (_CRC32_POLYNOMIAL & -(crc & 1))
    row.version_at, row.version_size, row.version = at, size, max(crc ^ _ALL_32_BITS, 1)
    return errors.SOUND


@inlined
def _read_list(
    buffers: Buffers, at: int, end: int, request: Any, row: Any, field: int, limits: tuple[int, int]
) -> int:
    """Read `items`, `scores` or `ranks`, and return an error code."""
    max_items, max_id_bytes = limits
    unusable = errors.BAD_SCORE if field == SCORES else errors.BAD_RANK
    unusable = errors.BAD_ITEMS if field == ITEMS else unusable
    count, at, packed_end = lists.open_list(buffers.text, at, end)
    if at == wire.WRONG:
        return unusable
    if count > max_items:
        return errors.TOO_LONG
    if field == ITEMS:
        row.end = row.start + count
        # An id past its list's depth gives up its entry, but keeps its item.
        if max(row.end, request.end_item + count) >= buffers.item.size:
            return errors.NEEDS_ENTRIES
        at, error = lists.read_ids(buffers, at, packed_end or end, request, row, max_id_bytes)
    elif count != row.end - row.start:
        error = errors.UNEVEN
    else:
        into = buffers.score if field == SCORES else buffers.rank
        at, sound = lists.read_numbers(buffers.text, at, packed_end or end, request, row, into)
        if field == SCORES:
            row.scores_end = min(at, end)
        elif sound:
            request.error_place = lists.first_bad_rank(buffers, row)
        error = errors.SOUND if request.error_place < 0 else unusable
    return unusable if error == errors.SOUND and packed_end and at != packed_end else error


@inlined
def _read_ranking(
    buffers: Buffers, fields: Any, end: int, request: Any, row: Any, limits: tuple[int, int]
) -> int:
    """Read one outlined ranking into its row, and return an error code."""
    text = buffers.text
    row.depth, row.latency, row.gap, row.failed, row.scored = nan, nan, 0.0, False, False
    row.version_at, row.version_size, row.version, row.off_topic = 0, 0, 0, -1
    row.maps, row.map_count, row.fields_at = fields[MAPS], fields[MAP_COUNT], fields[FIELDS]
    if row.maps and row.fields_at:
        row.fields_end = wire.skip(text, signed(row.fields_at), end)
    has_items, has_ranks, sign, min_score = False, False, 1.0, nan
    for field in range(ITEMS, FIELDS):
        at = signed(fields[unsigned(field)])
        tag = text[unsigned(at)]
        if at == 0 or tag == wire.NIL:
            has_items |= at != 0 and field == ITEMS  # Go writes null for an empty list.
            continue
        if field <= RANKS:
            error = _read_list(buffers, at, end, request, row, field, limits)
            if error != errors.SOUND:
                return error
            has_items, has_ranks = has_items or field == ITEMS, has_ranks or field == RANKS
            row.scored |= field == SCORES
        elif field < FAILED:
            number, at = wire.read_number(text, at)
            if field == DEPTH and 1 <= number <= LARGEST_RANK:
                row.depth = number
            elif field == LATENCY and 0 <= number <= LARGEST_MEASURE and at <= end:
                row.latency = number
            elif field == MIN_SCORE and abs(number) < inf and at <= end:
                min_score = number
            else:
                return errors.BAD_MIN_SCORE if field == MIN_SCORE else errors.BAD_FIELD
        elif field == VERSION:
            error = _read_version(text, at, end, request, row)
            if error != errors.SOUND:
                return error
        elif field == OFF_TOPIC:
            row.off_topic = tag if tag <= OTHER_TOPICS else -1
        elif tag == wire.TRUE:
            row.failed |= field == FAILED
            sign = -1.0 if field == FLIPPED else sign
        elif tag != wire.FALSE:
            return errors.BAD_FIELD
    if row.end > row.start if row.failed else not has_items:
        return errors.FAILED_WITH_ITEMS if row.failed else errors.NO_ITEMS
    row.digest = mixed(row.digest, bits_of(sign * row.depth) + bits_of(sign) + row.failed)
    row.scores_at, least = fields[SCORES] if row.scored else 0, -inf
    if not isnan(min_score):
        if row.end > row.start and not row.scored:
            return errors.BAD_MIN_SCORE
        row.digest, least = mixed(row.digest, bits_of(min_score)), sign * min_score
    lists.settle(buffers, row, has_ranks, sign, least)
    return errors.SOUND


@inlined
def _read_request(
    buffers: Buffers,
    at: int,
    end: int,
    request: Any,
    limits: tuple[int, int],
    names: tuple[int, int],
) -> tuple[int, int]:
    """Read the rankings in the order of their rankers, then what depends on all of them."""
    at, error = outline.trace(buffers, at, end, request)
    request.plain_end = at
    if error == errors.SOUND:
        error = maps.make_plain(buffers, at, request, names, limits[0])
    largest_rank, index = 1.0, request.first_list
    while index < request.end_list and error == errors.SOUND:
        request.error_list = buffers.outline[unsigned(index - request.first_list), SORTED]
        fields, row = buffers.outline[unsigned(request.error_list)], buffers.lists[unsigned(index)]
        row.start = row.end = request.end_entry
        row.name_at, row.name_size = fields[NAME], fields[NAME_SIZE]
        row.digest = ids.digest_of(buffers.text, signed(row.name_at), signed(row.name_size))[0]
        ranker_table.enter(buffers, request, index, row)
        error, index = (
            _read_ranking(buffers, fields, request.plain_end, request, row, limits),
            index + 1,
        )
        request.digest, request.end_entry = mixed(request.digest, row.digest), row.end
        if error == errors.SOUND and row.end > row.start:
            largest_rank = max(largest_rank, buffers.rank[unsigned(row.end - 1)])
    for index in range(request.first_list, request.end_list):
        row = buffers.lists[unsigned(index)]
        row.has_depth = row.depth >= 1
        row.depth = row.depth if row.has_depth else largest_rank
    return at, error


@Kernel
def read(
    buffers: Buffers,
    first: int,
    at: int,
    end: int,
    max_lists: int,
    max_items: int,
    max_id_bytes: int,
) -> int:
    """Read from request `first`, which starts at `at`, up to any unusable request.

    Once all are read, `output` holds the ranker table, and the result is its size. Otherwise the
    result says which buffer is too small, or is `REFUSED` minus the position of a request that was
    refused. That request is left with no lists.
    """
    list_count, item_count, entry = 0, 0, 0
    fields = end, wire.skip(buffers.text, end, len(buffers.text))
    text_end, names, names_end = fields[1] + wire.LOOKAHEAD, 0, ranker_table.BEFORE_NAMES
    if first:
        before = buffers.requests[unsigned(first - 1)]
        list_count, item_count = before.end_list, before.end_item
        entry, text_end = before.end_entry, before.text_end
        names, names_end = before.names, before.names_end
    request_count, start = wire.read_header(buffers.text, 0, wire.ARRAY)
    at = min(max(at, start), end)
    while first < request_count:
        request = buffers.requests[unsigned(first)]
        request.at = request.plain_at = request.plain_end = at
        count, at = wire.read_header(buffers.text, at, wire.ARRAY)
        request.first_list, request.end_list = list_count, list_count + count
        request.first_item, request.end_item, request.end_entry = item_count, item_count, entry
        request.slots, request.digest, request.error_list, request.error_place = 0, 0, 0, -1
        request.text_end, request.names, request.names_end = text_end, names, names_end
        if at > end or count > max_lists:
            request.error = errors.BAD_RANKINGS if at > end else errors.TOO_MANY_LISTS
        elif request.end_list > buffers.lists.size:
            request.error = errors.NEEDS_LISTS
        else:
            at, request.error = _read_request(
                buffers, at, end, request, (max_items, max_id_bytes), fields
            )
        if request.error != errors.SOUND:
            request.end_list, request.end_item = list_count, item_count
            request.end_entry, request.names, request.names_end = entry, names, names_end
            return signed(request.error) if request.error < 0 else errors.REFUSED - first
        list_count, item_count = request.end_list, request.end_item
        names, names_end = request.names, request.names_end
        entry, text_end, first = request.end_entry, request.text_end, first + 1
    return ranker_table.finish(buffers, list_count, names, names_end)
