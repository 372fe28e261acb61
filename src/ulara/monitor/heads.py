"""The first ten items of a list as short hashes, by which lists of different requests compare."""

from math import sqrt
from typing import Any

import numpy as np

from ulara.kernels import ids
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import inlined, signed, unsigned
from ulara.monitor.tables import record

TOP = 10
HEAD = record(hashes=("u2", TOP), length="u1", bits="i8", first_bits="i8")
"""`bits` is a Bloom filter of the hashes, and `first_bits` one of the first three."""
SAME = 0.75
"""Two heads whose cosine reaches this are the same answer, give or take a few swaps."""

# The votes are those of `learning.agreement` for a list of ten, as integers, which add faster.
_VOTES = np.round(256 * np.log((TOP + 1) / np.arange(1, TOP + 1))).astype(np.int32)
_SQUARES = np.array([(_VOTES[:n] ** 2.0).sum() for n in range(TOP + 1)])
_MEANS = np.array([_VOTES[:n].sum() / max(n, 1) for n in range(TOP + 1)])


@inlined
def fill(head: Any, buffers: Buffers, row: Any) -> None:
    """Make `head` that of a list in a batch."""
    length, bits, first_bits = min(row.end - row.start, TOP), 0, 0
    for place in range(TOP):
        short = 0
        if place < length:
            item = buffers.items[unsigned(buffers.item[unsigned(row.start + place)])]
            digest = ids.digest_of(buffers.text, signed(item.at), signed(item.size))[0]
            short = max(digest & 0xFFFF, 1)
            bits |= 1 << (short & 63)
        head.hashes[place] = short
        first_bits = bits if place < 3 else first_bits
    head.length, head.bits, head.first_bits = length, bits, first_bits


@inlined
def copy(head: Any, source: Any) -> None:
    """Make `head` equal to another."""
    for place in range(TOP):
        head.hashes[place] = source.hashes[place]
    head.length, head.bits, head.first_bits = source.length, source.bits, source.first_bits


@inlined
def compare(new: Any, old: Any) -> tuple[float, float]:
    """The cosine of two heads, and how far the new one puts first what the old one had first.

    Both are 1 for equal heads and 0 for unrelated ones. The second is also 0 on average for a
    shuffled head, and negative for a reversed one. Neither head may be empty.
    """
    product = total = 0
    for place in range(new.length):
        wanted, vote = new.hashes[unsigned(place)], 0
        for other in range(TOP):
            vote |= _VOTES[other] if old.hashes[other] == wanted else 0
        product, total = product + _VOTES[unsigned(place)] * vote, total + vote
    mean, squares = _MEANS[new.length], _SQUARES[new.length]
    cosine, spread = product / sqrt(squares * _SQUARES[old.length]), squares - new.length * mean**2
    return cosine, (product - mean * total) / spread if new.length > 1 else cosine


@inlined
def same(new: Any, old: Any) -> bool:
    """Whether two heads are the same answer. Two empty ones are."""
    if new.length == 0 or old.length == 0:
        return bool(new.length == old.length)
    # Most heads differ, and the filters show that without a comparison.
    shared = new.first_bits & old.bits
    if shared != new.first_bits and shared & (shared - 1) == 0:
        return False
    return compare(new, old)[0] >= SAME
