"""When each ranker was last seen, by which those that have gone lose their share and retire."""

from ulara.fusion.batch import Requests
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Indexes, Kernel, Matrices, unsigned

LISTED, WORKING = range(2)
"""A ranker is listed in a request that names it, and working if it is not marked as failed."""
COUNT, TIME = range(2)
"""`last_seen[slot, LISTED, COUNT]` is the stream's count of requests when it was last listed."""
ABSENT_AFTER = 64
RETIRED_AFTER = 1024
"""A ranker is absent, and later retired, after missing this many requests in a row."""


@Kernel
def _note(
    buffers: Buffers, first: int, slots: Indexes, times: Floats, count: int, last_seen: Matrices
) -> None:
    base = buffers.requests[first].first_list
    for position in range(len(times)):
        request = buffers.requests[first + position]
        for index in range(request.first_list, request.end_list):
            slot = unsigned(slots[unsigned(index - base)])
            for kind in range(WORKING if buffers.lists[unsigned(index)].failed else WORKING + 1):
                last_seen[slot, kind, COUNT] = count + position + 1
                last_seen[slot, kind, TIME] = times[position]


def note(requests: Requests, slots: Indexes, times: Floats, count: int, seen: Matrices) -> None:
    """Record the rankers of these requests, which follow `count` earlier ones."""
    _note.run(requests.buffers, requests.first, slots, times, count, seen)
