"""From measurements to yes or no: whether a list is apart from its peers', and has each symptom.

Each of these events has a number. `APART` is the first, then come the symptoms, and then each
symptom again for the lists that have it *alone*: apart from a peer's list that lacks it.
`APART_FROM_ANY` is the last.
"""

from math import nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from ulara.kernels.compiled import Flags, Indexes, Kernel, inlined
from ulara.learning.distinct import Keys
from ulara.monitor.rows import Column, Columns, Mask, Rows
from ulara.monitor.seen import RECENT_QUERIES, admit
from ulara.monitor.symptoms import SYMPTOMS, another_answer, stuck

APART, APART_NAME = 0, "apart"
APART_FROM_ANY = -1
"""Rankers that break together stay near one another, so each is apart from only some peers."""
APART_UNDER = 0.4
"""Two lists are apart if their overlap is under this part of their rankers' usual overlap."""
APART_WITHOUT_PAST = 0.2
"""Where nothing is usual yet, two lists are apart if their overlap is under this."""
_NEAR_FROM = 0.8
"""Lists that keep this part of their usual overlap hold the right items, whatever their order."""
_LEAST_USUAL_OVERLAP = 0.05
"""Rankers that usually share less, such as one with its own corpus, are not each other's peers."""
LONGEST_WINDOW = 256
"""At most so many of the latest requests are held against the past."""
_FEWEST_FOR_USUAL = 8
"""Fewer values give no usable mean and deviation."""


class Usual(NamedTuple):
    """What each ranker's past makes of a measurement. NaN stands for no past."""

    limits: Column
    """By ranker and symptom, the value above which a list has the symptom."""
    apart_below: Column
    """By ranker and peer, the overlap under which their lists are apart."""


class Layout(NamedTuple):
    """What kernels need to know of the symptoms, and of where the peers stand among the rankers."""

    sets_apart: Flags
    counts_repeats: Flags
    peers: Indexes
    another_answer: int
    stuck: int

    @classmethod
    def of(cls, rankers: list[str], peers: list[str]) -> "Layout":
        """Return the layout for rows with these rankers and peers."""
        return cls(
            np.array([each.sets_apart for each in SYMPTOMS.values()]),
            np.array([each.counts_repeats for each in SYMPTOMS.values()]),
            np.array([rankers.index(peer) for peer in peers], np.int32),
            *map(list(SYMPTOMS).index, (another_answer.NAME, stuck.NAME)),
        )


def event_names() -> list[str]:
    """Return the events' names, by their numbers."""
    return [APART_NAME, *SYMPTOMS, *(f"{name} alone" for name in SYMPTOMS), "apart from any"]


@Kernel
def _moments(values: Columns, is_past: Mask, means: Column, deviations: Column) -> None:
    """Leave out up to two thirds of the values, the latest, in case a fault has begun there."""
    for ranker in range(values.shape[2]):
        for column in range(means.shape[1]):
            own, count = values[column, :, ranker], 0
            for row in range(len(own)):
                count += is_past[row, ranker] and own[row] == own[row]
            count -= min(2 * count // 3, LONGEST_WINDOW)
            left, total, squares = count, 0.0, 0.0
            for row in range(len(own) if count else 0):
                if left and is_past[row, ranker] and own[row] == own[row]:
                    left, total, squares = left - 1, total + own[row], squares + 1.0 * own[row] ** 2
            means[ranker, column] = mean = total / count if count >= _FEWEST_FOR_USUAL else nan
            deviations[ranker, column] = sqrt(abs(squares / count - mean * mean))


def usual_of(rows: Rows, is_past: Mask) -> Usual:
    """Work out what is usual from these lists. The rows' first columns must be the symptoms'."""
    means, deviations, limits = np.empty((3, len(rows.rankers), len(SYMPTOMS)), np.float32)
    _moments.run(rows.values, is_past, means, deviations)
    for place, symptom in enumerate(SYMPTOMS.values()):
        limits[:, place] = symptom.limit(means[:, place], deviations[:, place])
    overlaps, spreads = np.empty((2, len(rows.rankers), len(rows.peers)), np.float32)
    _moments.run(rows.overlaps, is_past, overlaps, spreads)
    overlaps[overlaps < _LEAST_USUAL_OVERLAP] = nan
    return Usual(limits, overlaps * np.float32(APART_UNDER))


@inlined
def events_of_row(
    measured: Any, row: int, is_new: bool, is_peer: Flags, usual: Usual, layout: Layout, out: Column
) -> None:
    """Write each ranker's events: 1 for yes, 0 for no, and NaN for no evidence.

    `APART` is the share of the peers from which the list is apart.
    """
    (values, overlaps), symptoms = measured, len(layout.sets_apart)
    has_peers = False
    for ranker in range(len(out)):
        has_peers |= is_peer[ranker]
        for symptom in range(symptoms):
            excess = values[symptom, row, ranker] - usual.limits[ranker, symptom]
            counts = excess == excess and (is_new or layout.counts_repeats[symptom])
            out[ranker, 1 + symptom] = excess > 0 if counts else nan
            out[ranker, 1 + symptoms + symptom] = 0 if counts else nan
    for ranker in range(len(out)):
        peers, apart, kept, has_far_peer = 0, 0, 0.0, False
        # A list that is the ranker's usual answer to its query is not the one that has moved.
        may_be_alone = False
        for symptom in range(symptoms if out[ranker, 1 + layout.another_answer] != 0 else 0):
            may_be_alone |= out[ranker, 1 + symptom] == 1
        for place in range(len(layout.peers) if is_new else 0):
            peer = layout.peers[place]
            ratio = overlaps[place, row, ranker] / usual.apart_below[ranker, place]
            has_far_peer |= ratio < 1
            # To be apart from a degraded ranker means nothing, unless no other is left.
            if ratio >= 1 or (ratio < 1 and (is_peer[peer] or not has_peers)):
                peers, apart, kept = peers + 1, apart + (ratio < 1), kept + ratio * APART_UNDER
                for symptom in range(symptoms if may_be_alone else 0):
                    is_alone = out[ranker, 1 + symptom] == 1 and out[peer, 1 + symptom] != 1
                    if is_alone and (ratio < 1 or not layout.sets_apart[symptom]):
                        out[ranker, 1 + symptoms + symptom] = 1
        out[ranker, APART] = apart / peers
        out[ranker, APART_FROM_ANY] = apart > 0 if peers else nan
        # A list's order is evidence only if the list is new, and holds the items that it should.
        is_near = not has_far_peer and kept > _NEAR_FROM * peers
        shows_order = is_near and out[ranker, 1 + layout.stuck] != 1
        for symptom in range(symptoms):
            if not (layout.sets_apart[symptom] or shows_order):
                out[ranker, 1 + symptoms + symptom] = nan
    for ranker in range(len(out)):
        for symptom in range(symptoms):
            if out[ranker, 1 + symptoms + symptom] != out[ranker, 1 + symptoms + symptom]:
                out[ranker, 1 + symptom] = nan


@Kernel
def _events(
    values: Columns,
    overlaps: Columns,
    is_new: Flags,
    is_peer: Mask,
    usual: Usual,
    layout: Layout,
    out: Columns,
) -> None:
    for row in range(len(out)):
        events_of_row((values, overlaps), row, is_new[row], is_peer[row], usual, layout, out[row])


def events_of(rows: Rows, is_new: Flags, is_peer: Mask, usual: Usual) -> Columns:
    """Return the events by row, ranker and number. `is_peer` marks the lists to compare with."""
    events = np.empty((len(rows.times), len(rows.rankers), 2 + 2 * len(SYMPTOMS)), np.float32)
    layout = Layout.of(rows.rankers, rows.peers)
    _events.run(rows.values, rows.overlaps, is_new, is_peer, usual, layout, events)
    return events


@Kernel
def _mark_new(keys: Keys, recent: Keys, is_new: Flags) -> None:
    count = 0
    for row in range(len(keys)):
        is_new[row] = admit(recent, count, keys[row])
        count += is_new[row]


def new_queries(keys: Keys) -> Flags:
    """By row, whether its query is new evidence. A burst over many partitions counts once."""
    _mark_new.run(keys, np.empty(RECENT_QUERIES, np.uint32), is_new := np.empty(len(keys), bool))
    return is_new
