"""When to review a stream. It decides nothing else, so it need not be exact, and is not stored.

A review costs as much as a hundred requests do. So one is held when a running sum of some event
climbs (Page's CUSUM, 1954), and otherwise seldom.
"""

from math import log
from typing import NamedTuple

import numpy as np

from ulara.kernels.compiled import Flags, Floats, Kernel
from ulara.monitor.events import Layout, Usual, events_of_row
from ulara.monitor.rows import Column, Columns, Hashes, Rows

_ALARM_FROM = 3.0
"""A review is due once so many more lists have an event than its bound allows."""
_SUMS = 16
"""The first sum is of all a ranker's lists. Versions and segments share the others, by hash."""
SHORTEST_PAUSE, LONGEST_PAUSE = 2, 64
"""These bound the requests between two reviews while something is the matter."""
_SLOWING = 1.1
"""An alarm that lasts makes each pause so much longer, which bounds what a false one costs."""
_FEW_RANKERS = 4
"""Each ranker is a chance of a false alarm, so a larger pool than this needs a higher sum."""
CHECKUP = 1024
"""A calm stream is reviewed once in so many requests."""
_AFTER_NEW_RANKER = 16
"""A new ranker is not watched until a review has seen it, so one is held this soon."""
_WHOLE, _VERSION = -2, -1
"""A list counts in these two scopes, and then in its request's segments, from 0 on."""


class Expected(NamedTuple):
    """What the last review expects of the next requests."""

    rankers: list[str]
    peers: list[str]
    usual: Usual
    bounds: Column
    """By ranker, the rates that are too high: of being apart, of each symptom, and of absence."""
    pause: int
    """The next review is due after so many requests in any case."""


@Kernel
def _watch(
    values: Columns,
    overlaps: Columns,
    is_new: Flags,
    versions: Hashes,
    segments: Hashes,
    first: int,
    soonest: int,
    alarm_from: float,
    usual: Usual,
    layout: Layout,
    bounds: Column,
    everyone: Flags,
    events: Column,
    sums: Columns,
    alarms: Floats,
) -> int:
    """Write each row's highest sum that rose, and return where a review is due, or else 0."""
    for row in range(first, len(alarms)):
        events_of_row((values, overlaps), row, is_new[row], everyone, usual, layout, events)
        for ranker in range(len(events)):
            is_absent = True
            for column in range(len(values)):
                is_absent &= values[column, row, ranker] != values[column, row, ranker]
            # The later events are not watched, so absence takes the place of the first of them.
            events[ranker, bounds.shape[1] - 1] = is_absent
            for scope in range(_WHOLE, segments.shape[1]):
                key = (
                    1
                    if scope == _WHOLE
                    else versions[row, ranker]
                    if scope == _VERSION
                    else segments[row, scope]
                )
                own = sums[0 if scope == _WHOLE else 1 + key % (_SUMS - 1), ranker]
                for event in range(len(own) if key else 0):
                    step = events[ranker, event] - bounds[ranker, event]
                    if step == step:
                        own[event] = min(max(own[event] + step, 0), alarm_from + 1)
                        alarms[row] = max(alarms[row], own[event] * (step > 0))
        if alarms[row] >= alarm_from and row + 1 >= soonest:
            return row + 1
    return 0


class Screen:
    """Follows one partition's requests of a stream."""

    def __init__(self) -> None:
        self._expected: Expected | None = None
        self._rankers: list[str] = []
        self._due = _AFTER_NEW_RANKER // 2
        self._since_review, self._pause = 0, float(SHORTEST_PAUSE)
        self._sums: Columns = np.empty((0, 0, 0), np.float32)

    @property
    def is_calm(self) -> bool:
        """Whether the last review expected no news soon."""
        return self._expected is not None and self._expected.pause > LONGEST_PAUSE

    def watch(self, rows: Rows, is_new: Flags, first: int, alarms: Floats) -> int | None:
        """Take in the rows from `first` on, up to where a review is due, and return that end.

        `alarms` gets a measure of how odd each of those rows is.
        """
        if rows.rankers is not self._rankers:
            self._follow(rows.rankers, rows.peers)
        due = first + max(self._due - self._since_review, 1)
        end, soonest = min(due, len(alarms)), first + int(self._pause) - self._since_review
        alarm = self._expected and _watch.run(
            *(rows.values, rows.overlaps, is_new, rows.versions, rows.segments, first, soonest),
            self._alarm_from,
            *(*self._arrays, self._sums, alarms[:end]),
        )
        self._since_review += (alarm or end) - first
        if alarm:
            # An alarm that leads to nothing may last, so the reviews that it asks for thin out.
            is_lasting = self._since_review <= 2 * self._pause + SHORTEST_PAUSE
            longer = min(self._pause * _SLOWING, LONGEST_PAUSE)
            self._pause = longer if is_lasting else SHORTEST_PAUSE
        return alarm or (end if end == due else None)

    def expect(self, expected: Expected) -> None:
        """Take what a review has just found."""
        self._expected, self._since_review, self._due = expected, 0, expected.pause
        self._rankers = []

    def postpone(self) -> None:
        """Go on as if a review had found nothing new."""
        self._since_review, self._due = 0, max(self._due, LONGEST_PAUSE)

    def hasten(self, within: int) -> None:
        """Have a review within so many requests."""
        self._due = min(self._due, self._since_review + within)

    def _follow(self, rankers: list[str], peers: list[str]) -> None:
        """Put what is expected in the order of these slots."""
        self._rankers = rankers
        if not (expected := self._expected):
            return
        if not {*expected.rankers}.issuperset(rankers):
            self.hasten(_AFTER_NEW_RANKER)
        own, theirs = _places(rankers, expected.rankers), _places(peers, expected.peers)
        limits, apart_below = (_padded(each)[own] for each in expected.usual)
        usual = Usual(limits[:, :-1].copy(), np.ascontiguousarray(apart_below[:, theirs]))
        bounds = _padded(expected.bounds)[own, :-1].copy()
        events = np.empty((len(rankers), 2 * bounds.shape[1] - 2), np.float32)
        layout = Layout.of(rankers, peers)
        self._alarm_from = _ALARM_FROM + 2 * log(max(len(rankers) / _FEW_RANKERS, 1))
        self._arrays = usual, layout, bounds, np.ones(len(rankers), bool), events
        if self._sums.shape != (_SUMS, *bounds.shape):
            self._sums = np.zeros((_SUMS, *bounds.shape), np.float32)


def _places(names: list[str], among: list[str]) -> list[int]:
    place_of = {name: place for place, name in enumerate(among)}
    return [place_of.get(name, -1) for name in names]


def _padded(table: Column) -> Column:
    """Add a last row and a last column of NaN, which stand for a name that the table lacks."""
    padded = np.full((table.shape[0] + 1, table.shape[1] + 1), np.nan, np.float32)
    padded[:-1, :-1] = table
    return padded
