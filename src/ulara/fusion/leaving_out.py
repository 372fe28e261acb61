"""Finding the lists to fuse without: those of a muted version or segment, and bad ones."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

from ulara.fusion.batch import Requests
from ulara.fusion.robust_worth import matched_end
from ulara.fusion.weights import Degraded, Weights
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Indexes, Kernel, Matrix, inlined
from ulara.kernels.overlap import overlap
from ulara.kernels.ranking import MUTED
from ulara.schemas.messages import Message
from ulara.schemas.scope import segment_hash
from ulara.schemas.versions import version_hash

LeaveOut = Callable[[Requests, Sequence[Message], Floats], None]
"""Lowers the weights of these requests' lists in place. A list that is left out gets `MUTED`."""

_RULE = np.dtype(
    [
        ("ranker", "i8"),
        ("version", "i8"),  # 0 for any
        ("field", "i8"),  # the number of the context's field, or `_NONE` for any segment
        ("value", "i8"),  # the number of that field's value
        ("weight", "f8"),  # what the list's weight is lowered to
        ("is_mute", "?"),
        ("is_unordered", "?"),
    ],
    align=True,
)
_Rules = Annotated[NDArray[Any], numba.from_dtype(_RULE)[::1]]
_NONE = -1
_NO_SEGMENTS = np.empty(0, np.int32)


@inlined
def _covers(rule: Any, ranker: int, row: Any, values: Indexes) -> bool:
    is_version = rule.version == 0 or rule.version == row.version
    is_segment = rule.field == _NONE or values[rule.field] == rule.value
    return bool(rule.ranker == ranker and is_version and is_segment)


@Kernel
def _apply_rules(
    buffers: Buffers,
    first: int,
    end: int,
    rules: _Rules,
    apart_below: Matrix,
    rankers: Indexes,
    segments: Indexes,
    weights: Floats,
) -> None:
    """`rankers` numbers each list's ranker, and `segments` the fields' values in each request."""
    lists, offset = buffers.lists, buffers.requests[first].first_list
    fields = len(segments) // (end - first)
    for position in range(end - first):
        request = buffers.requests[first + position]
        values = segments[position * fields : (position + 1) * fields]
        for index in range(request.first_list, request.end_list):
            row, at = lists[index], index - offset
            has_results = row.end > row.start and not row.matched_nothing
            row.is_trusted = has_results and weights[at] != MUTED
            row.is_unordered = False
            for number in range(len(rules)):
                if _covers(rules[number], rankers[at], row, values):
                    row.is_trusted = False
                    if rules[number].is_mute:
                        weights[at] = MUTED
        for index in range(request.first_list, request.end_list):
            row, at = lists[index], index - offset
            for number in range(len(rules)):
                if weights[at] == MUTED or not _covers(rules[number], rankers[at], row, values):
                    continue
                has_peer = is_near = False
                for peer in range(request.first_list, request.end_list):
                    if lists[peer].is_trusted and not is_near:
                        bound = apart_below[number, rankers[peer - offset]]
                        has_peer, is_near = True, overlap(buffers, row, lists[peer]) >= bound
                if has_peer and rules[number].is_unordered:
                    row.is_unordered = True
                elif has_peer and not is_near:
                    weights[at] = min(weights[at], rules[number].weight)


@Kernel
def level_unordered(buffers: Buffers, first: int, end: int) -> None:
    """Give the items of each list that the rules marked as unordered their mean worth."""
    for index in range(buffers.requests[first].first_list, buffers.requests[end - 1].end_list):
        row = buffers.lists[index]
        if row.is_unordered:
            total, last = 0.0, matched_end(buffers, row)
            for entry in range(row.start, last):
                total += buffers.worth[entry]
            for entry in range(row.start, last):
                buffers.worth[entry] = total / (last - row.start)


def leaving_out(requests: Requests, weights: Weights) -> LeaveOut | None:
    """Return what applies `muted_in` and `degraded` to requests with these rankers, if any does."""
    scopes = [
        each for each in (*weights.muted_in, *weights.degraded) if each.ranker in requests.rankers
    ]
    if not scopes:
        return None
    numbers = {ranker: number for number, ranker in enumerate(dict.fromkeys(requests.rankers))}
    rules, apart_below = np.empty(len(scopes), _RULE), np.full((len(scopes), len(numbers)), inf)
    fields: dict[str, dict[int, int]] = {}
    for number, scope in enumerate(scopes):
        field = value = _NONE
        if scope.segment:
            name, key = scope.segment.partition("=")[0], segment_hash(scope.segment)
            values = fields.setdefault(name, {})
            field, value = list(fields).index(name), values.setdefault(key, len(values))
        weight, is_mute, is_unordered = MUTED, True, False
        if isinstance(scope, Degraded):
            weight, is_mute, is_unordered = scope.kept_weight or MUTED, False, scope.is_unordered
            apart_below[number] = [scope.apart_below.get(peer, inf) for peer in numbers]
        ranker, version = numbers[scope.ranker], version_hash(scope.version)
        rules[number] = ranker, version, field, value, weight, is_mute, is_unordered
    rankers = requests.looked_up(numbers, _NONE, np.int32)

    def leave_out(own: Requests, messages: Sequence[Message], by_list: Floats) -> None:
        segments = _NO_SEGMENTS
        if fields:
            found = [
                values.get(segment_hash(f"{name}={message.context[name]}"), _NONE)
                if message.context and name in message.context
                else _NONE
                for message in messages
                for name, values in fields.items()
            ]
            segments = np.array(found or [_NONE] * len(own) * len(fields), np.int32)
        _apply_rules.run(
            own.buffers, own.first, own.end, rules, apart_below, rankers, segments, by_list
        )

    return leave_out
