"""The paper's first algorithm as sums: each ranker's squared distance from the mean rank."""

import numpy as np

from ulara.fusion.weights import Weights
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Indexes, Kernel, unsigned
from ulara.learning.learner import Learned, Learner, Step, register
from ulara.learning.sums import Shape, Sums

SHAPE = Shape(totals=1, own=2)
_COUNTED = 0
_LOSS, _ANSWERED = range(2)
_ROUNDING = 1e-11


@Kernel
def _add_losses(
    buffers: Buffers, first: int, end: int, slots: Indexes, theta: int, sums: Sums
) -> None:
    items, lists = buffers.items, buffers.lists
    offset = buffers.requests[first].first_list
    for request_index in range(first, end):
        request = buffers.requests[request_index]
        for index in range(request.first_item, request.end_item):
            items[unsigned(index)].total, items[unsigned(index)].hits = 0.0, 0
        answered, kappa = 0, 1.0
        for list_index in range(request.first_list, request.end_list):
            row = lists[list_index]
            if not row.failed:
                answered, kappa = answered + 1, max(kappa, row.depth)
            for entry in range(row.start, row.end):
                item = items[unsigned(buffers.item[unsigned(entry)])]
                item.total += buffers.rank[unsigned(entry)]
                item.hits += 1
        needed, counted = theta or max(2, (answered + 1) // 2), 0
        for index in range(request.first_item, request.end_item):
            item = items[unsigned(index)]
            item.total /= max(item.hits, 1)
            item.hits = item.hits >= needed
            counted += item.hits
        if counted == 0:
            continue

        sums.totals[_COUNTED] += 1
        gap_rank = if_all_left_out = 0.0
        for list_index in range(request.first_list, request.end_list):
            row = lists[list_index]
            if row.failed:
                continue
            # Charging for every item as a gap, then refunding those returned, takes no pass over
            # all the items for each ranker.
            if gap_rank != row.depth + 1:
                gap_rank, if_all_left_out = row.depth + 1, 0.0
                for index in range(request.first_item, request.end_item):
                    item = items[unsigned(index)]
                    if_all_left_out += item.hits * (gap_rank - item.total) * (gap_rank - item.total)
            loss, refund, returned = 0.0, 0.0, 0
            for entry in range(row.start, row.end):
                item = items[unsigned(buffers.item[unsigned(entry)])]
                distance = buffers.rank[unsigned(entry)] - item.total
                loss += item.hits * distance * distance
                refund += item.hits * (gap_rank - item.total) * (gap_rank - item.total)
                returned += item.hits
            if returned < counted:
                loss += if_all_left_out - refund
            slot = slots[list_index - offset]
            sums.own[slot, _LOSS] += loss / (kappa * kappa)
            sums.own[slot, _ANSWERED] += 1


def learn(step: Step, sums: Sums) -> None:
    """Add every request's losses, divided by its largest κ², whether or not its query repeats."""
    requests, theta = step.requests, step.settings.theta or 0
    _add_losses.run(requests.buffers, requests.first, requests.end, step.slots, theta, sums)


def losses(sums: Sums) -> Floats:
    """Return each ranker's loss as if it had always answered, followed by a newcomer's."""
    answered = np.append(sums.own[:, _ANSWERED], 0)
    known = answered > 0
    if not known.any():
        return answered
    loss: Floats = np.append(sums.own[:, _LOSS], 0)
    loss[known] *= sums.totals[_COUNTED] / answered[known]
    loss[~known] = loss[known].mean()
    return loss


def additive(learned: Learned) -> Weights:
    """Weights in proportion to how far each loss is below the largest."""
    loss = losses(learned.sums)
    lead = loss.max() - loss
    lead[lead <= _ROUNDING * loss.max()] = 0
    if not lead.any():
        lead += 1
    return Weights.relative(learned.rankers, lead[:-1], float(lead[-1]))


def exponentiated(learned: Learned) -> Weights:
    """Return the softmax of the losses, which equals the paper's running product."""
    loss = losses(learned.sums)
    lag = loss - loss.min()
    lag[lag <= _ROUNDING * loss.max()] = 0
    weights = np.exp(-learned.settings.learning_rate * lag)
    return Weights.relative(learned.rankers, weights[:-1], float(weights[-1]))


register(
    Learner(
        "paper", SHAPE, learn, {"additive": additive, "exponentiated": exponentiated}, is_exact=True
    )
)
