"""A ranker's labelled quality has fallen below what it used to be.

Each ranker is held against its own past alone, so this works when there are only two, and when all
fall together. It takes no weight away: a few false labels could then remove a healthy ranker.
"""

from collections.abc import Iterator, Mapping
from math import log, sqrt
from typing import Any, ClassVar

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import DEGRADED, QUALITY_FELL
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, by_ranker, for_stream, record

_SOURCES = {"judgments": "people's judgments", "scores": "a model's scores"}
"""Each source of labels has its own scale, and so its own test."""
_FEWEST, _LONGEST_PAST, _RECENT = 15, 500, 32
_DISTINCT = 16
"""A query is passed over if it is among so many last ones, so that no burst sets the level."""
_SLACK, _MOST_STEP, _THRESHOLD = 0.4, 2.0, 6.0
"""The CUSUM's parameters are in standard deviations of the ranker's past quality."""

_MOMENTS = record(count="f8", mean="f8", squares="f8")
_TEST = record(
    past=_MOMENTS,
    run=_MOMENTS,  # the queries since the evidence was last 0
    evidence="f8",  # of a fall or, while the test is open, of a recovery
    recent="f8",
    seen="f8",
    since="f8",
    first="i8",
    is_open="?",
)


def _add(moments: Any, count: float, mean: float, squares: float) -> None:
    """Merge more values into a mean and a sum of squared deviations (Chan and others, 1979)."""
    before, shift = moments["count"], mean - moments["mean"]
    moments["count"] = total = before + count
    moments["mean"] += shift * count / total
    moments["squares"] += squares + shift**2 * before * count / total


def _update(test: Any, value: float, time: float, number: int) -> bool:
    """Page's CUSUM test of a fall in the mean. Returns whether the test opened or closed."""
    past, run = test["past"], test["run"]
    if not run["count"]:
        test["since"], test["first"] = time, number
    _add(run, 1, value, 0)
    test["seen"] += 1
    test["recent"] += (value - test["recent"]) / min(test["seen"], _RECENT)
    was_open = bool(test["is_open"])
    if past["count"] >= _FEWEST:
        deviation = max(sqrt(past["squares"] / past["count"]), abs(past["mean"]) / 100, 1e-100)
        if was_open:
            step = (value - (past["mean"] + run["mean"]) / 2) / deviation
        else:
            # A short past may have been lucky, so a fall from it must be larger.
            step = (past["mean"] - value) / deviation - _SLACK - 1.5 / sqrt(past["count"])
        test["evidence"] = max(0.0, test["evidence"] + min(max(step, -_MOST_STEP), _MOST_STEP))
    # The threshold grows with the labels, or a stream that has millions would raise false alerts.
    if test["evidence"] > _THRESHOLD + 1.5 * log(test["seen"]):
        test["is_open"], test["evidence"] = not was_open, 0
        if was_open:
            test["run"] = 0, 0, 0
    elif not (was_open or test["evidence"]):
        _add(past, *run.item())
        test["run"] = 0, 0, 0
        if past["count"] > _LONGEST_PAST:
            past["count"], past["squares"] = past["count"] / 2, past["squares"] / 2
    return bool(test["is_open"]) != was_open


@register
class Quality(Detector):
    """Reads labels rather than requests, so a stream without labels pays nothing for it."""

    name = "quality"
    TABLES: ClassVar = {
        "rankers": by_ranker(**dict.fromkeys(_SOURCES, _TEST)),
        "stream": for_stream(**dict.fromkeys(_SOURCES, ("u4", _DISTINCT))),
    }
    rankers: Records
    stream: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return NO_REVIEW

    def measure(
        self, source: str, query_key: int, by_slot: Mapping[int, float], time: float, number: int
    ) -> bool:
        """Take in the rankers' qualities on one query. Returns whether the signs have changed."""
        keys, key = self.stream[source][0], query_key % 2**32
        if key in keys:
            return False
        keys[:] = np.append(keys[1:], key)
        tests = self.rankers[source]
        changes = [_update(tests[slot], value, time, number) for slot, value in by_slot.items()]
        return any(changes)

    def current(self) -> tuple[Floats, Floats]:
        """By slot, the recent quality and the count behind it, from the source that has more."""
        tests = max((self.rankers[source] for source in _SOURCES), key=lambda x: x["seen"].sum())
        return tests["recent"], tests["seen"]

    def signs(self, review: Review) -> Iterator[Sign]:
        for source, labels in _SOURCES.items():
            tests = self.rankers[source]
            for slot in slots_where(tests["is_open"]):
                # A ranker that is reported as degraded needs no second alert.
                if review.is_open(QUALITY_FELL, slot) or not review.is_open(DEGRADED, slot):
                    test = tests[slot]
                    now, usual = test["run"]["mean"], test["past"]["mean"]
                    reason = f"By {labels}, its quality has fallen from {usual:.3g} to {now:.3g}."
                    queries = int(test["run"]["count"])
                    evidence = {"quality": now, "usual_quality": usual, "queries": queries}
                    yield Sign(QUALITY_FELL, slot, reason, test["since"], test["first"], evidence)
