"""Ids as spans of UTF-8, read a word at a time: checking, numbering and ordering them."""

from typing import Any

from ulara.fusion.kernels.compiled import Indexes, inlined, signed, unsigned
from ulara.fusion.kernels.words import load, mixed, swapped

DECIMAL_ROOM = 21
_HIGH_BITS = 0x8080808080808080 - 2**64
_FREE = -1


@inlined
def _last_word(text: bytearray, at: int, size: int) -> int:
    """Up to eight bytes, with zeros in place of whatever follows them."""
    return load(text, at) & ((1 << 4 * size << 4 * size) - 1)  # type: ignore[no-any-return]


@inlined
def digest_of(text: bytearray, at: int, size: int) -> tuple[int, bool]:
    """A hash of an id, and whether it is all ASCII."""
    digest, seen = size << 56, 0
    while size > 8:
        word = load(text, at)
        digest, seen, at, size = mixed(digest, word), seen | word, at + 8, size - 8
    word = _last_word(text, at, size)
    return mixed(digest, word), (seen | word) & _HIGH_BITS == 0


@inlined
def same(text: bytearray, a: int, b: int, size: int) -> bool:
    """Whether two spans hold the same bytes."""
    difference = 0
    while size > 8:
        difference |= load(text, a) ^ load(text, b)
        a, b, size = a + 8, b + 8, size - 8
    return difference | (_last_word(text, a, size) ^ _last_word(text, b, size)) == 0


@inlined
def greater(text: bytearray, first: Any, second: Any) -> bool:
    """Whether one item's id comes after another's, as strcmp has it."""
    a, b, size = signed(first.at), signed(second.at), signed(min(first.size, second.size))
    while size > 8 and load(text, a) == load(text, b):
        a, b, size = a + 8, b + 8, size - 8
    x, y = _last_word(text, a, min(size, 8)), _last_word(text, b, min(size, 8))
    return unsigned(swapped(x)) > unsigned(swapped(y)) if x != y else first.size > second.size


@inlined
def write_decimal(magnitude: int, negative: bool, text: bytearray, end: int) -> int:
    """Write an integer's text so that it stops at `end`, and return where it starts."""
    while True:
        end -= 1
        text[unsigned(end)] = unsigned(48) + magnitude % unsigned(10)
        magnitude //= unsigned(10)
        if not magnitude:
            text[unsigned(end - 1)] = 45
            return end - negative


@inlined
def is_utf8(text: bytearray, at: int, end: int) -> bool:
    """Whether Python would decode these bytes: no overlong form, no surrogate, none cut short."""
    while at < end:
        lead = text[unsigned(at)]
        at += 1
        if lead < 0x80:
            continue
        stop = at + (1 if lead < 0xE0 else 2 if lead < 0xF0 else 3)
        if lead < 0xC2 or lead > 0xF4 or stop > end:
            return False
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while at < stop:
            if not low <= text[unsigned(at)] <= high:
                return False
            at, low, high = at + 1, 0x80, 0xBF
    return True


@inlined
def refill(table: Indexes, slots: int, items: Any, text: bytearray, first: int, end: int) -> None:
    """Make a hash table of so many slots that holds the items from `first` to `end`."""
    for slot in range(slots):
        table[unsigned(slot)] = _FREE
    for index in range(first, end):
        item = items[unsigned(index)]
        slot = digest_of(text, signed(item.at), signed(item.size))[0]
        while table[unsigned(slot & (slots - 1))] != _FREE:
            slot += 1
        table[unsigned(slot & (slots - 1))] = index


@inlined
def number(table: Indexes, slots: int, items: Any, text: bytearray, new: int, digest: int) -> int:
    """The earlier item with the same id as item `new`; or else `new`, which joins the table."""
    at, size = signed(items[unsigned(new)].at), signed(items[unsigned(new)].size)
    while True:
        slot = unsigned(digest & (slots - 1))
        # A new item is compared with itself. That is cheaper than a branch that is a coin's toss.
        found = signed(min(unsigned(signed(table[slot])), unsigned(new)))
        known = items[unsigned(found)]
        if known.size == size and same(text, signed(known.at), at, size):
            table[slot] = found
            return found
        digest += 1
