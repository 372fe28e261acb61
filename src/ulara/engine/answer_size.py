"""How large a request's answer would be, worked out before any of it is built.

An explanation has an entry for every ranker at every item, so a request of one megabyte can ask
for an answer of a gigabyte.
"""

import numpy as np

from ulara.engine.planner import Plan
from ulara.fusion.batch import Requests
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message

# These are the most bytes that MessagePack adds to the names and ids.
_PER_ANSWER = 256
_PER_ITEM = 16
_PER_RANKER = 3
_PER_CONTRIBUTION = 37
_PER_SCORE = 15
# An item takes at least one byte of its request, so this bounds an answer with no explanation.
MOST_GROWTH = 1 + _PER_ITEM


def answer_bytes(request: Requests, message: Message, plan: Plan) -> int:
    """Return an upper bound on a single request's fused message, in MessagePack.

    Items' other fields are not counted, since the request's own size bounds them. Building the
    answer takes about six times this much memory.
    """
    buffers = request.buffers
    row = buffers.requests[request.first]
    id_sizes = buffers.items["size"][row["first_item"] : row["end_item"]]
    # The items that an offset skips are built too.
    count = min(len(id_sizes), (message.top or plan.top or len(id_sizes)) + (message.offset or 0))
    longest_ids = int(np.sort(id_sizes)[len(id_sizes) - count :].sum())
    names = len("".join(request.rankers).encode()) + _PER_RANKER * len(request.rankers)
    own = len(f"{message.request_id}{message.stream}{plan.fuser.method.name}".encode())
    size = _PER_ANSWER + own + names + longest_ids + _PER_ITEM * count
    if message.explain or plan.explain:
        size += count * (names + _PER_CONTRIBUTION * len(request.rankers))
        size += _PER_SCORE * int(
            request.lengths[request.lists["scores_at"] > 0].clip(0, count).sum()
        )
    return size


def check_answer_size(request: Requests, message: Message, plan: Plan) -> None:
    """Raise `InvalidMessageError` if a single request's answer may pass `max_answer_bytes`."""
    most = request.batch.limits.max_answer_bytes
    if not (message.explain or plan.explain) and MOST_GROWTH * request.batch.size < most:
        return
    if (size := answer_bytes(request, message, plan)) > most:
        raise InvalidMessageError(
            f"its answer would have up to {size} bytes, and max_answer_bytes is {most}: "
            "set `top`, or leave out `explain`"
        )
