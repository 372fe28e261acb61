"""A weight learner is one registration, and its stored sums can change."""

from dataclasses import replace

import numpy as np
import pytest

from ulara import Aggregator
from ulara.fusion import method
from ulara.fusion.weights import Weights
from ulara.learning.learner import LEARNERS, Learner, Upgrade
from ulara.learning.sums import Shape
from ulara.schemas.errors import StateError


def count_items(step, sums):
    np.add.at(sums.own[:, 0], step.slots, step.requests.lengths)


def by_count(learned):
    return Weights.relative(learned.rankers, learned.sums.own[:, 0], 0)


LENGTH = Learner("length", Shape(own=1), count_items, {"length": by_count})
LISTS = {"long": ["a", "b", "c"], "short": ["b"]}


@pytest.fixture
def state(tmp_path, monkeypatch):
    """A file that was written before the learner existed."""
    with Aggregator(state=tmp_path / "state") as aggregator:
        aggregator.learn({"long": ["a"], "short": ["a"]})
    monkeypatch.setitem(LEARNERS, "length", LENGTH)
    by_length = method.Method(lambda lists: 1 / lists.ranks, weighting="length")
    monkeypatch.setitem(method.REGISTRY, "by-length", lambda: by_length)
    return tmp_path / "state"


def test_a_new_learner_starts_empty_on_old_state_and_then_follows_its_upgrades(state):
    with Aggregator(state=state, method="by-length") as aggregator:
        aggregator.learn(LISTS)
        assert aggregator.weights() == {"long": 0.75, "short": 0.25}
        assert aggregator.report()["default"]["queries"] == 2

    def widened(old):
        return old._replace(own=np.hstack((old.own + 1, old.own)))

    LEARNERS["length"] = replace(
        LENGTH, shape=Shape(own=2), upgrades=[Upgrade(LENGTH.shape, widened)]
    )
    with Aggregator(state=state, method="by-length") as aggregator:
        aggregator.learn(LISTS)
        assert aggregator.weights() == pytest.approx({"long": 0.7, "short": 0.3})
    LEARNERS["length"] = LENGTH
    with pytest.raises(StateError, match=r"sums of length, has state format 2.*upgrade"):
        Aggregator(state=state)
