"""The decision as a table: what the latest rows show, and the incidents that come of it."""

import numpy as np
import pytest

from ulara.monitor.incidents import Record
from ulara.monitor.names import StoredNames
from ulara.monitor.rows import Rows
from ulara.monitor.symptoms import SYMPTOMS
from ulara.monitor.verdict import Evidence, decide

PAST, RANKERS = 300, ["a", "b"]


def evidence(*spans):
    """A span has a length, the rankers that are off topic, and whether lists are apart."""
    steps = [step for length, *step in spans for _ in range(length)]
    times, shape = np.arange(1.0, len(steps) + 1), (len(steps), 2)
    values, overlaps = (np.full((n, *shape), np.nan, np.float32) for n in (len(SYMPTOMS), 2))
    values[list(SYMPTOMS).index("off-topic")] = [[r in off for r in RANKERS] for off, _ in steps]
    overlaps[0, :, 1] = overlaps[1, :, 0] = [0 if is_apart else 0.5 for _, is_apart in steps]
    hashes, keys = np.zeros(shape, np.uint32), times.astype(np.uint32)
    names = RANKERS, list(SYMPTOMS), RANKERS
    rows = Rows(*names, times, keys, hashes[:, :0], hashes, values, overlaps)
    return Evidence({"requests": rows}, StoredNames(), [], times[-1])


@pytest.mark.parametrize(
    ("length", "off_topic", "is_apart", "incidents"),
    [
        (64, "", False, []),
        (2, "b", True, []),
        (16, "b", True, [("degraded", ["b"])]),
        (16, "a", True, [("degraded", ["a"])]),
        (16, "b", False, [("changed", ["b"])]),
        (64, "", True, [("drifted-apart", ["a", "b"])]),
        (16, "ab", False, [("changed", ["a"]), ("changed", ["b"])]),
    ],
)
def test_what_opens(length, off_topic, is_apart, incidents):
    seen = evidence((PAST, "", False), (length, off_topic, is_apart))
    verdict = decide(seen, Record())
    assert [(each.kind, each.sides) for each in verdict.opened] == incidents
    assert decide(seen, Record()).record == verdict.record
    assert decide(seen, verdict.record).opened == []


def test_a_symptom_that_both_sides_have_degrades_neither():
    opened = decide(evidence((PAST, "", False), (64, "ab", True)), Record()).opened
    assert opened
    assert "degraded" not in {each.kind for each in opened}


@pytest.mark.parametrize(
    ("then", "endings"),
    [
        ((64, "", False), ["mended"]),
        ((3, "", False), []),
        ((64, "", True), []),
        ((700, "b", True), []),
    ],
)
def test_what_ends(then, endings):
    fault = (PAST, "", False), (16, "b", True)
    record = decide(evidence(*fault), Record()).record
    assert [each.how for each in decide(evidence(*fault, then), record).ended] == endings


@pytest.mark.parametrize(
    ("values", "bad_lists", "named"), [(2, 7, ["shop=1"]), (16, 7, []), (16, 9, ["shop=1"])]
)
def test_a_segment_needs_more_evidence_the_more_there_are(values, bad_lists, named):
    past = [(1, "b", False), (4, "", False)] * 160
    seen = evidence(*past, *[(1, "b", True), (3, "", False)] * bad_lists)
    places = np.arange(len(seen.rows["requests"].times), dtype=np.uint32)
    segments = np.where(places % 4, 2 + places // 4 % (values - 1), 1)[:, None]
    names = StoredNames(segments={key: (f"shop={key}", 0) for key in range(1, values + 1)})
    rows = {"requests": seen.rows["requests"]._replace(segments=segments)}
    opened = decide(seen._replace(rows=rows, names=names), Record()).opened
    assert [each.segment for each in opened] == named
