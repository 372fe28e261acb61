"""A detector is one class, and its stored state survives a change of its tables."""

from typing import ClassVar

import pytest

from tests.monitor.traffic import warmed
from ulara.monitor.detector import DETECTORS, NO_REVIEW, Detector, Sign
from ulara.monitor.tables import by_ranker, record


class Counting(Detector):
    name = "counting"
    TABLES: ClassVar = {"rankers": by_ranker(lists="i8", inner=record(items="f4"))}

    def observe(self, seen, buffers):
        for position, request in enumerate(seen.requests):
            for answer in seen.lists[request["first_list"] :][: request["lists"]]:
                self.rankers["lists"][answer["slot"]] += 1
                self.rankers["inner"]["items"][answer["slot"]] += answer["length"]
            if self.rankers["lists"][0] == 100:
                return position + 1
        return NO_REVIEW

    def signs(self, review):
        if self.rankers["lists"][0] >= 100:
            yield Sign("hundred", 0, "It has answered 100 times.", 0.0, 0, {})


class Widened(Counting):
    TABLES: ClassVar = {
        "rankers": by_ranker(new="f8", inner=record(more="u1", items="f8"), lists="i8")
    }


@pytest.mark.parametrize("batch_size", [1, 64])
def test_a_detector_can_be_added_widened_and_removed(monkeypatch, batch_size):
    search, cluster = warmed("ab", topics=20)

    def restart_with(detector):
        cluster.checkpoint()
        monkeypatch.setitem(DETECTORS, "counting", detector)
        if detector is None:
            del DETECTORS["counting"]
        cluster.crash()
        detectors = cluster.partitions[0].learner.streams["default"].monitor.detectors
        return next((each.rankers for each in detectors if each.name == "counting"), None)

    restart_with(Counting)
    # The fault makes other detectors stop within a batch, so this one is rolled back.
    assert cluster.send(search.requests(60, b="random"), batch_size) == [("degraded", "b")]
    assert restart_with(Widened).tolist() == [(0, (0, 1200), 60)] * 2
    assert cluster.send(search.requests(60, b="random"), batch_size) == [("hundred", "a")]
    assert cluster.alerts[-1].request_id == "300"
    assert restart_with(None) is None
    assert ("recovered", "b") in cluster.send(search.requests(100))
