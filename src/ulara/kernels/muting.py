"""Taking muted lists out of requests, so that no method has to know about mutes."""

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, unsigned
from ulara.kernels.ranking import MUTED


@Kernel
def copy_unmuted(source: Buffers, copy: Buffers, first: int, end: int, weights: Floats) -> None:
    """Copy requests as they would have been read if the muted rankers had failed.

    `weights` has one value for each list of these requests. The source stays whole, because a
    muted ranker is still learned from.
    """
    offset, kept = source.requests[first].first_list, 0
    for request_index in range(first, end):
        request, largest_rank = source.requests[unsigned(request_index)], 1.0
        for index in range(request.first_list, request.end_list):
            copy.lists[index] = source.lists[index]
            row, start = copy.lists[index], kept
            if weights[index - offset] == MUTED:
                row.failed, row.scored = True, False
            else:
                for entry in range(row.start, row.end):
                    copy.item[unsigned(kept)] = source.item[unsigned(entry)]
                    copy.rank[unsigned(kept)] = source.rank[unsigned(entry)]
                    copy.score[unsigned(kept)] = source.score[unsigned(entry)]
                    copy.position[unsigned(kept)] = source.position[unsigned(entry)]
                    kept += 1
            row.start, row.end = start, kept
            if kept > start:
                largest_rank = max(largest_rank, copy.rank[unsigned(kept - 1)])
        for index in range(request.first_list, request.end_list):
            if not copy.lists[index].has_depth:
                copy.lists[index].depth = largest_rank
