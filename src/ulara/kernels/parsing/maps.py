"""Reading lists whose items are maps, such as `{"id": "a", "score": 0.9, "text": "…"}`.

A request that has such a list gets a plain copy after the batch's text, with ids and scores in
place of the maps. The parser reads that copy, and it is all that is ever stored. The maps stay
where they are, and a table of words says where: the start of each one and the end of the last,
then the position of each one's id, and then that of each one's score.

Only maps that plainly hold their id and score are read here. `schemas.fields` knows the rest.
"""

from typing import Any

import numpy as np

from ulara.kernels import ids, wire
from ulara.kernels.buffers import (
    FIELDS,
    FLIPPED,
    HAS_DISTANCES,
    ITEMS,
    MAP_COUNT,
    MAPS,
    NAME,
    NAME_SIZE,
    SCORES,
    SCORES_IN_MAPS,
    Buffers,
)
from ulara.kernels.compiled import Indexes, inlined, signed, unsigned
from ulara.kernels.parsing import errors, lists, outline
from ulara.kernels.words import load, store
from ulara.schemas.fields import ROLES, SCORES_OF_MAPS

_ID, _SCORE, _DISTANCE = map(ROLES.index, ("id", "score", "distance"))
_ROLE_KEYS, _ROLE_COUNT = outline.key_table(ROLES), len(ROLES)
_USUAL_KEYS, _USUAL_ID = outline.key_table((*SCORES_OF_MAPS, "id")), len(SCORES_OF_MAPS)
_UNCLEAR = -1
_USUAL_ROLES = np.array(
    [ROLES.index(each) if each else _UNCLEAR for each in SCORES_OF_MAPS.values()]
)
_STACK = 2 * _ROLE_COUNT
"""In `indexes`, the start and size of each role's name come first, and then a stack."""
_DEEPEST, _LONGEST_NAME = 32, 128
_ROOM_FOR_A_KEY = 48


@inlined
def _read_names(text: bytearray, at: int, end: int, names: Indexes) -> bool:
    """Note the names that a `fields` map gives, and say whether each is one plain name."""
    count, at = wire.read_header(text, at, wire.MAP)
    while count > 0 and at < end:
        size, at = wire.read_header(text, at, wire.TEXT)
        if at + size >= end:
            return False
        role = outline.key_number(text, at, size, _ROLE_KEYS)
        size, at = wire.read_header(text, at + size, wire.TEXT)
        if role == _ROLE_COUNT or not 0 < size <= min(_LONGEST_NAME, end - at):
            return False
        if ids.characters(text, at, at + size) == 0:
            return False
        names[unsigned(2 * role)], names[unsigned(2 * role + 1)] = at, size
        at, count = at + size, count - 1
    return count == 0 and at <= end


@inlined
def _find_usual_names(text: bytearray, at: int, end: int, names: Indexes, is_scored: bool) -> bool:
    """Fill in the names that were not given from the first map's keys, if those settle them."""
    count, at = wire.read_header(text, at, wire.MAP)
    best, best_at, best_size = _USUAL_ID, 0, 0
    while count > 0 and at < end:
        size, at = wire.read_header(text, at, wire.TEXT)
        if at + size < end:
            key = outline.key_number(text, at, size, _USUAL_KEYS)
            if key == _USUAL_ID and not names[2 * _ID]:
                names[2 * _ID], names[2 * _ID + 1] = at, size
            elif key < best:
                best, best_at, best_size = key, at, size
        at, count = wire.skip(text, at + size, end), count - 1
    if best_at > 0 and not is_scored and names[2 * _SCORE] + names[2 * _DISTANCE] == 0:
        role = _USUAL_ROLES[unsigned(best)]
        if role == _UNCLEAR:
            return False
        names[unsigned(2 * role)], names[unsigned(2 * role + 1)] = best_at, best_size
    return True


@inlined
def _walk(text: bytearray, at: int, end: int, names: Indexes, role: int) -> tuple[int, int, int]:
    """Return a map's end, and where its id and the field of `role` are, or 0 for one it lacks.

    The map goes out again as it is, so its end is `WRONG` unless any decoder would take it: its
    text must be UTF-8, its keys text, and its nesting shallow.
    """
    count, at = wire.read_header(text, at, wire.MAP)
    left, in_map, depth, id_at, score_at = 2 * count, True, 0, 0, 0
    while at <= end and (left or depth):
        if not left:
            depth -= 1
            left, in_map = signed(names[_STACK + depth]) >> 1, names[_STACK + depth] & 1 == 1
            continue
        is_key, left = in_map and left & 1 == 0, left - 1
        size, start = wire.read_header(text, at, wire.TEXT)
        if start + size <= end and ids.is_utf8(text, start, size):
            at = start + size
            for each in range(2 if is_key and not depth else 0):
                name = 2 * (role if each else _ID)
                if size == names[name + 1] > 0 and ids.same(text, signed(names[name]), start, size):
                    id_at, score_at = (id_at, at) if each else (at, score_at)
            continue
        if is_key or start != wire.WRONG:
            return wire.WRONG, 0, 0
        count, start = wire.read_header(text, at, wire.MAP)
        is_map = start != wire.WRONG
        if not is_map:
            count, start = wire.read_header(text, at, wire.ARRAY)
        if start == wire.WRONG:
            at = wire.skip(text, at, end) if wire.is_plain_value(text, at) else wire.WRONG
        elif depth == _DEEPEST or left >= 2**30:
            return wire.WRONG, 0, 0
        else:
            names[_STACK + depth], depth = 2 * left + in_map, depth + 1
            left, in_map, at = 2 * count if is_map else count, is_map, start
    return at, id_at, score_at


@inlined
def _survey(
    buffers: Buffers, row: Any, end: int, request: Any, usual_names: tuple[int, int], most: int
) -> int:
    """If an outlined ranking's items are maps, make their table. Return an error code."""
    text, names = buffers.text, buffers.indexes
    count, at, packed_end = lists.open_list(text, signed(row[ITEMS]), end)
    if row[ITEMS] == 0 or at >= end or count == 0 or not wire.is_map(text, at):
        return errors.SOUND
    for place in range(_STACK):
        names[unsigned(place)] = 0
    for own in range(2 if row[FIELDS] and text[unsigned(row[FIELDS])] != wire.NIL else 1):
        start, stop = (signed(row[FIELDS]), end) if own else usual_names
        if not _read_names(text, start, stop, names):
            return errors.UNUSUAL_MAPS
    end = packed_end or end
    is_scored = row[SCORES] != 0 and text[unsigned(row[SCORES])] != wire.NIL
    if count > most or not _find_usual_names(text, at, end, names, is_scored):
        return errors.UNUSUAL_MAPS
    role = _DISTANCE if names[2 * _DISTANCE] else _SCORE
    row[SCORES_IN_MAPS] = not is_scored and names[2 * role] != 0
    row[HAS_DISTANCES] = row[SCORES_IN_MAPS] and role == _DISTANCE
    table = request.text_end // 8 + 1
    row[MAPS], row[MAP_COUNT], request.text_end = table, count, 8 * (table + 3 * count + 1)
    if request.text_end + _ROOM_FOR_A_KEY > len(text):
        return errors.NEEDS_TEXT
    for word in range(table, table + count):
        store(text, 8 * word, at)
        at, id_at, score_at = _walk(text, at, end, names, role)
        if at > end or not id_at or (row[SCORES_IN_MAPS] and not score_at):
            return errors.UNUSUAL_MAPS
        store(text, 8 * (word + count + 1), id_at)
        store(text, 8 * (word + 2 * count + 1), score_at)
    store(text, 8 * (table + count), at)
    return errors.UNUSUAL_MAPS if packed_end and at != packed_end else errors.SOUND


@inlined
def _write_ranking(text: bytearray, row: Any, end: int, to: int) -> int:
    """Write a plain copy of an outlined ranking, and point the outline at it.

    Returns where the copy ends, or `WRONG` if there is no room for it.
    """
    header, entries, count, to = to, 0, signed(row[MAP_COUNT]), to + 1
    for field in range(FIELDS):
        is_in_maps = count > 0 and (
            field == ITEMS or (field == SCORES and row[SCORES_IN_MAPS] != 0)
        )
        is_true = count > 0 and field == FLIPPED and row[HAS_DISTANCES] != 0
        at = signed(row[unsigned(field)])
        if at == 0 and not is_in_maps and not is_true:
            continue
        to, entries = outline.write_key(text, to, field), entries + 1
        row[unsigned(field)] = to
        if is_true:
            text[unsigned(to)], to = wire.TRUE, to + 1
            continue
        if field == NAME:
            row[NAME] = to = wire.write_header(text, to, signed(row[NAME_SIZE]), wire.TEXT)
        elif is_in_maps:
            to = wire.write_header(text, to, count, wire.ARRAY)
        first = signed(row[MAPS]) + 1 + (count if field == ITEMS else 2 * count)
        for word in range(first, first + (count if is_in_maps else 1)):
            at = load(text, 8 * word) if is_in_maps else at
            size = signed(row[NAME_SIZE]) if field == NAME else wire.skip(text, at, end) - at
            if to + size + _ROOM_FOR_A_KEY > len(text):
                return wire.WRONG
            to = wire.copy(text, to, text, at, size)
    text[unsigned(header)] = wire.FIXMAP + entries
    return to


@inlined
def make_plain(
    buffers: Buffers, end: int, request: Any, usual_names: tuple[int, int], max_items: int
) -> int:
    """Give an outlined request a plain copy if it has maps, and return an error code.

    `usual_names` is the span of the `fields` that the settings give.
    """
    count, has_maps = request.end_list - request.first_list, False
    for index in range(count):
        request.error_list, row = index, buffers.outline[unsigned(index)]
        row[MAPS] = row[MAP_COUNT] = 0
        error = _survey(buffers, row, end, request, usual_names, max_items)
        if error != errors.SOUND:
            return error
        has_maps |= row[MAPS] != 0
    if has_maps:
        request.plain_at = request.text_end
        to = wire.write_header(buffers.text, request.text_end, count, wire.ARRAY)
        for index in range(count):
            to = _write_ranking(buffers.text, buffers.outline[unsigned(index)], end, to)
            if to == wire.WRONG:
                return errors.NEEDS_TEXT
        request.plain_end = request.text_end = to
    return errors.SOUND
