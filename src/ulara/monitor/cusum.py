"""Page's CUSUM test (1954) of whether a yes-or-no event has become more common than it was.

The evidence is the log likelihood ratio of "a share of the requests is faulty" to "all is as
usual". The usual rate is each ranker's own, so nothing depends on the scale of what is measured.
"""

from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np

from ulara.kernels.compiled import Floats, inlined
from ulara.monitor.detector import Sign
from ulara.monitor.tables import Records, record

CUSUM = record(
    seen="f4",  # observations before the present run
    events="f4",
    run="f4",  # observations since the evidence was last 0
    run_events="f4",
    since="f8",  # the time of the run's first request
    first="i8",  # and its number among the requests that count
    onset=record(since="f8", first="i8", run="f4", run_events="f4"),  # as `severe` last left 0
    mild="f4",  # the evidence for a fault on some requests
    severe="f4",  # the evidence for a fault on nearly all
    mending="f4",  # the evidence that an open fault has ended
    is_open="?",
    was_always="?",  # the open fault has been there since the first observation
)

_MILD_SHARE, _SEVERE_SHARE = 0.25, 0.9
_LONGEST_PAST = 1000
_MENDED = 12.0
NEARLY = 0.55
"""From this part of the threshold on, each event is looked at, so that alerts have examples."""


class Rule(NamedTuple):
    """When a CUSUM opens."""

    least_usual: float = 0.05
    """However clean the past is, the usual rate counts as at least this."""
    threshold: float = 20.0
    """Chance reaches this evidence about once in e**threshold observations."""
    always_after: float = np.inf
    always_share: float = 0.9
    """It also opens if this share of all observations were events, once there are so many."""
    is_paired: bool = False
    """Whether an event needs two requests in a row, so that a run is likelier than its rate."""


@inlined
def _evidence(is_event: bool, share: float, usual: float) -> float:
    return log(1 - share + share / usual) if is_event else log(1 - share)


@inlined
def _usual(events: float, seen: float, rule: Rule) -> float:
    rate = max(rule.least_usual, (events + 0.5) / (seen + 1))
    return sqrt(rate) if rule.is_paired else rate


@inlined
def end_run(test: Any) -> None:
    """Close the test and drop its run. What was usual before the run is kept."""
    test.run = test.run_events = test.mild = test.severe = test.mending = 0
    test.is_open = test.was_always = False


@inlined
def force_open(test: Any, since: float, first: int, events: int) -> None:
    """Open a test on the strength of so many events that were seen elsewhere."""
    if not test.is_open:
        test.since, test.first, test.is_open = since, first, True
        test.run = test.run_events = events


@inlined
def _start_at_onset(test: Any) -> None:
    """A sudden fault began after any stray events that the run started with."""
    onset = test.onset
    test.since, test.first = onset.since, onset.first
    test.seen, test.events = test.seen + onset.run, test.events + onset.run_events
    test.run, test.run_events = test.run - onset.run, test.run_events - onset.run_events


@inlined
def _mend(test: Any, is_event: bool, rule: Rule) -> bool:
    # The past stands still during a fault, so that no fault becomes usual by lasting.
    usual = _usual(test.events, test.seen, rule)
    share = min(max((test.run_events / test.run - usual) / (1 - usual), _MILD_SHARE), 0.5)
    test.mending = max(0.0, test.mending - _evidence(is_event, share, usual))
    if test.mending <= _MENDED:
        return False
    end_run(test)
    return True


@inlined
def update(test: Any, is_event: bool, rule: Rule, request: Any) -> bool:
    """Add one observation. Returns whether the test opened, closed or is about to open."""
    if not (is_event or test.run):
        kept = 0.5 if test.seen > _LONGEST_PAST else 1.0
        test.seen, test.events = kept * test.seen + 1, kept * test.events
        return False
    if not test.run:
        test.since, test.first = request.time, request.next
    if not test.severe:
        onset = test.onset
        onset.since, onset.first = request.time, request.next
        onset.run, onset.run_events = test.run, test.run_events
    # The run counts as past too, or a short past would be trusted too far.
    usual = _usual(test.events + test.run_events, test.seen + test.run, rule)
    test.run, test.run_events = test.run + 1, test.run_events + is_event
    if test.is_open:
        return _mend(test, is_event, rule)
    test.mild = max(0.0, test.mild + _evidence(is_event, _MILD_SHARE, usual))
    test.severe = max(0.0, test.severe + _evidence(is_event, _SEVERE_SHARE, usual))
    evidence, seen = max(test.mild, test.severe), test.seen + test.run
    if seen >= rule.always_after and test.events + test.run_events >= rule.always_share * seen:
        # With no healthy past to return to, any clearly lower rate will count as mended.
        rate = rule.always_share - 0.2
        test.seen, test.events = 10, 11 * (rate * rate if rule.is_paired else rate) - 0.5
        test.is_open = test.was_always = True
        return True
    test.is_open = evidence > rule.threshold
    if test.is_open and test.severe > test.mild:
        _start_at_onset(test)
    elif evidence == 0:
        test.seen, test.events = seen, test.events + test.run_events
        end_run(test)
    return is_event and bool(evidence > NEARLY * rule.threshold)


@inlined
def discount(test: Any, rule: Rule) -> None:
    """Take back the evidence of one event."""
    test.mild = max(0.0, test.mild - _evidence(True, _MILD_SHARE, rule.least_usual))
    test.severe = max(0.0, test.severe - _evidence(True, _SEVERE_SHARE, rule.least_usual))


def suspicion(tests: Records, rule: Rule) -> Floats:
    """For each of some tests, its evidence as a part of the threshold; 1 if it is open."""
    evidence = np.maximum(tests["mild"], tests["severe"]) / rule.threshold
    return np.where(tests["is_open"], 1.0, evidence)


def sign(kind: str, slot: int, reason: str, test: Any, event: str) -> Sign:
    """The sign for an open test, whose evidence has the count of events under the given name."""
    evidence = {"requests": int(test["run"]), event: int(test["run_events"])}
    if not (was_always := bool(test["was_always"])):
        evidence["usual_share"] = test["events"] / max(test["seen"], 1)
    return Sign(kind, slot, reason, test["since"], test["first"], evidence, was_always=was_always)
