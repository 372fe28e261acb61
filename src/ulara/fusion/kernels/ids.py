"""Ids as padded words of UTF-8: copying, checking, numbering and ordering them."""

from typing import Any

from ulara.fusion.kernels.compiled import Bytes, Indexes, inlined, signed, unsigned
from ulara.fusion.kernels.words import load, mixed, store, swapped

LONGEST_DECIMAL = 24
_HIGH_BITS = 0x8080808080808080 - 2**64
_FREE = -1


@inlined
def padded(size: int) -> int:
    """The bytes that an id of this size takes in the text."""
    return (size + 7) & -8


@inlined
def copy_text(data: bytes, start: int, size: int, text: Bytes, at: int) -> bool:
    """Copy an id, and say whether it is all ASCII."""
    seen = done = 0
    while done < size:
        word = load(data, start + done)
        if size - done < 8:
            word &= (1 << 8 * (size - done)) - 1
        store(text, at + done, word)
        seen |= word
        done += 8
    return seen & _HIGH_BITS == 0


@inlined
def write_decimal(magnitude: int, negative: bool, text: Bytes, at: int) -> int:
    """Write an integer as an id, and return its size."""
    ten = unsigned(10)
    size, rest = 2 if negative else 1, magnitude
    while rest >= ten:
        size, rest = size + 1, rest // ten
    store(text, at + padded(size) - 8, 0)
    place = at + size
    while place > at:
        place -= 1
        text[place] = unsigned(48) + magnitude % ten
        magnitude //= ten
    if negative:
        text[at] = 45
    return size


@inlined
def is_utf8(data: bytes, at: int, end: int) -> bool:
    """Whether Python would decode these bytes: no overlong form, no surrogate, none cut short."""
    while at < end:
        lead = data[at]
        at += 1
        if lead < 0x80:
            continue
        stop = at + (1 if lead < 0xE0 else 2 if lead < 0xF0 else 3)
        if lead < 0xC2 or lead > 0xF4 or stop > end:
            return False
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while at < stop:
            if data[at] < low or data[at] > high:
                return False
            at, low, high = at + 1, 0x80, 0xBF
    return True


@inlined
def digest_of(text: Bytes, at: int, size: int) -> int:
    """A hash of an id."""
    digest, done = size << 56, 0
    while done < size:
        digest = mixed(digest, load(text, at + done))
        done += 8
    return digest


@inlined
def compare(text: Bytes, a: int, a_size: int, b: int, b_size: int) -> int:
    """Positive if the id at `a` is the greater, as strcmp has it; zero if they are the same."""
    done = 0
    while done < a_size and done < b_size:
        x, y = load(text, a + done), load(text, b + done)
        if x != y:
            return 1 if unsigned(swapped(x)) > unsigned(swapped(y)) else -1
        done += 8
    return a_size - b_size


@inlined
def refill(table: Indexes, size: int, items: Any, first: int, end: int) -> None:
    """Make a hash table of `size` slots that holds the items from `first` to `end`."""
    slot = 0
    while slot < size:
        table[unsigned(slot)] = _FREE
        slot += 1
    while first < end:
        slot = items[first].digest & (size - 1)
        while table[slot] != _FREE:
            slot = (slot + 1) & (size - 1)
        table[slot] = first
        first += 1


@inlined
def number(table: Indexes, slots: int, items: Any, text: Bytes, new: int) -> int:
    """The earlier item with the same id as item `new`; or else `new`, which joins the table."""
    wanted = items[unsigned(new)]
    slot = wanted.digest
    while True:
        slot &= slots - 1
        found = table[unsigned(slot)]
        if found == _FREE:
            table[unsigned(slot)] = new
            return new
        known = items[unsigned(found)]
        if (
            known.digest == wanted.digest
            and compare(text, known.at, known.size, wanted.at, wanted.size) == 0
        ):
            return signed(found)
        slot += 1
