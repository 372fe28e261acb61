"""A batch's ranker table, which tells Python the rankers' names, failures and use of maps.

Most requests have the same few rankers, so a name is written once and its lists share its number.
"""

from typing import Any

from ulara.kernels import ids, wire
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import inlined, signed, unsigned

BEFORE_NAMES = 1 + wire.WIDE
_ARRAY_OF_THREE = 0x93


@inlined
def enter(buffers: Buffers, request: Any, index: int, row: Any) -> None:
    """Number a list's ranker. If another has taken its slot, its name is just written again."""
    slot = unsigned(row.digest & (buffers.latest.size - 1))
    earlier, buffers.latest[slot] = signed(buffers.latest[slot]), index
    at, size = signed(row.name_at), signed(row.name_size)
    # A slot may be left from any earlier batch, so it is only a hint.
    if earlier < index:
        other = buffers.lists[unsigned(earlier)]
        if other.name_size == size and ids.same(buffers.text, signed(other.name_at), at, size):
            buffers.ranker[unsigned(index)] = buffers.ranker[unsigned(earlier)]
            return
    buffers.ranker[unsigned(index)], request.names = request.names, request.names + 1
    request.names_end = wire.write_text(buffers.output, request.names_end, buffers.text, at, size)


@inlined
def finish(buffers: Buffers, list_count: int, names: int, names_end: int) -> int:
    """Close the table's MessagePack, and return its size."""
    output, failures, has_maps = buffers.output, 0, False
    output[0] = _ARRAY_OF_THREE
    wire.write_wide(output, 1, wire.ARRAY32, names)
    at = names_end + wire.WIDE
    for index in range(list_count):
        has_maps |= buffers.lists[unsigned(index)].maps != 0
        if buffers.lists[unsigned(index)].failed:
            at, failures = wire.write_wide(output, at, wire.UINT32, index), failures + 1
    wire.write_wide(output, names_end, wire.ARRAY32, failures)
    output[unsigned(at)] = wire.TRUE if has_maps else wire.FALSE
    return at + 1
