"""Ids as spans of UTF-8, read a word at a time: checking, numbering and ordering them."""

from typing import Any

from ulara.kernels.compiled import Indexes, inlined, signed, unsigned
from ulara.kernels.words import BLOCK, load, mixed, mixed_pair, same_block, swapped

DECIMAL_ROOM = 21
_HIGH_BITS = 0x8080808080808080 - 2**64
_FREE = -1


@inlined
def word_at(text: bytearray, at: int, size: int) -> int:
    """Read a span's first eight bytes as a word. A shorter span is padded with zeros."""
    size = min(size, 8)
    return load(text, at) & ((1 << 4 * size << 4 * size) - 1)  # type: ignore[no-any-return]


@inlined
def digest_of(text: bytearray, at: int, size: int) -> tuple[int, bool]:
    """Hash an id, and say whether it is all ASCII. The last words read may overlap earlier ones."""
    digest, seen, end = size << 56, 0, at + size
    if size > BLOCK:
        while at < end - BLOCK:
            first, second = load(text, at), load(text, at + 8)
            digest, seen, at = mixed_pair(digest, first, second), seen | first | second, at + BLOCK
        first, second = load(text, end - BLOCK), load(text, end - 8)
    else:
        first, second = word_at(text, at, size), load(text, end - 8) if size > 8 else 0
    return mixed(0, mixed_pair(digest, first, second)), (seen | first | second) & _HIGH_BITS == 0


@inlined
def same(text: bytearray, a: int, b: int, size: int) -> bool:
    """Whether two spans hold the same bytes."""
    if size <= 8:
        return word_at(text, a, size) == word_at(text, b, size)
    if size <= BLOCK:
        ends = load(text, a + size - 8) ^ load(text, b + size - 8)
        return (load(text, a) ^ load(text, b)) | ends == 0  # type: ignore[no-any-return]
    at = size - BLOCK
    while at > 0 and same_block(text, a + at, b + at):
        at -= BLOCK
    return at <= 0 and same_block(text, a, b)


@inlined
def compare(text: bytearray, a: int, a_size: int, b: int, b_size: int) -> int:
    """Compare two spans as strcmp does: the result is above 0 if the first sorts later."""
    size = min(a_size, b_size)
    while size > 8 and load(text, a) == load(text, b):
        a, b, size = a + 8, b + 8, size - 8
    x, y = word_at(text, a, size), word_at(text, b, size)
    return 2 * (unsigned(swapped(x)) > unsigned(swapped(y))) - 1 if x != y else a_size - b_size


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
def characters(text: bytearray, at: int, end: int) -> int:
    """Count a span's characters, or return 0 if Python would refuse it as UTF-8."""
    count = 0
    while at < end:
        lead = text[unsigned(at)]
        at, count = at + 1, count + 1
        if lead < 0x80:
            continue
        stop = at + (1 if lead < 0xE0 else 2 if lead < 0xF0 else 3)
        if lead < 0xC2 or lead > 0xF4 or stop > end:
            return 0
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while at < stop:
            if not low <= text[unsigned(at)] <= high:
                return 0
            at, low, high = at + 1, 0x80, 0xBF
    return count


@inlined
def _bits_in_32(text: bytearray, at: int) -> int:
    return load(text, at) | load(text, at + 8) | load(text, at + 16) | load(text, at + 24)  # type: ignore[no-any-return]


@inlined
def is_utf8(text: bytearray, at: int, size: int) -> bool:
    """Whether Python would take a span as UTF-8. A start in ASCII is passed over quickly."""
    end = at + size
    while end - at > 32 and _bits_in_32(text, at) & _HIGH_BITS == 0:
        at += 32
    while end - at > 8 and load(text, at) & _HIGH_BITS == 0:
        at += 8
    is_ascii = end - at <= 8 and word_at(text, at, end - at) & _HIGH_BITS == 0
    return is_ascii or characters(text, at, end) > 0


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
    """Return the earlier item that has item `new`'s id. If none has, add and return `new`."""
    at, size = signed(items[unsigned(new)].at), signed(items[unsigned(new)].size)
    while True:
        slot = unsigned(digest & (slots - 1))
        # At a free slot the item is compared with itself, which beats an unpredictable branch.
        found = signed(min(unsigned(signed(table[slot])), unsigned(new)))
        known = items[unsigned(found)]
        if known.size == size and same(text, signed(known.at), at, size):
            table[slot] = found
            return found
        digest += 1
