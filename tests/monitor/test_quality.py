"""Labels measure each ranker, and show falls that no comparison of the lists can."""

import numpy as np
import pytest

from ulara import Aggregator


class Labelled:
    """Every item is relevant by a chance that is its ranker's. The lists never show a fall."""

    def __init__(self, kind, **chances):
        self.alerts, self.kind, self.chances = [], kind, chances
        self.aggregator = Aggregator(on_alert=self.alerts.append)
        self.random, self.count = np.random.default_rng(0), 0

    def ask(self, count, query=None):
        for _ in range(count):
            self.count += 1
            own = {r: [f"{r}{self.count}-{n}" for n in range(7)] for r in self.chances}
            shared = [f"{self.count}-{n}" for n in range(3)]
            lists = {ranker: shared + items for ranker, items in own.items()}
            grades = {x: self.random.random() < self.chances[r] for r in own for x in own[r]}
            grades |= dict.fromkeys(shared, 0)
            scale = (lambda x: 1000 * x - 5000) if self.kind == "scores" else int
            name = self.aggregator.fuse(
                lists, query=query or f"q{self.count}", learn=True
            ).request_id
            self.aggregator.feedback(name, **{self.kind: {x: scale(g) for x, g in grades.items()}})
        return sorted((each.kind, each.ranker) for each in self.alerts)

    def health(self, ranker):
        return self.aggregator.health()["rankers"][ranker]


@pytest.mark.parametrize("kind", ["judgments", "scores"])
@pytest.mark.parametrize("fallen", ["b", "ab"])
def test_a_fall_in_one_of_two_or_in_all_is_an_incident_until_it_is_mended(kind, fallen):
    stream = Labelled(kind, a=0.7, b=0.7)
    assert stream.ask(40) == []
    before = stream.health("b")["quality"]
    stream.chances |= dict.fromkeys(fallen, 0.1)
    assert stream.ask(40) == [("quality-fell", ranker) for ranker in fallen]
    health = stream.health("b")
    assert health["status"] == "quality-fell"
    assert health["history"]["quality"][-1] == pytest.approx(health["quality"], rel=0.01)
    assert health["quality"] < before
    assert health["weight"] > 0
    stream.chances |= dict.fromkeys(fallen, 0.7)
    assert stream.ask(70)[len(fallen) :] == [("recovered", ranker) for ranker in fallen]


def test_a_burst_of_one_hard_query_is_no_fall():
    stream = Labelled("judgments", a=0.7, b=0.7)
    stream.ask(40)
    stream.chances = {"a": 0, "b": 0}
    assert stream.ask(30, query="hard") == []


def test_quality_is_the_discounted_mean_label_and_unknown_without_labels():
    aggregator = Aggregator()
    aggregator.learn({"A": ["x", "y"], "B": ["y", "x"]}, request_id="r")
    assert aggregator.health()["rankers"]["A"]["quality"] is None
    aggregator.feedback("r", judgments={"x": 3, "y": 0})
    health = aggregator.health()
    assert health["rankers"]["A"]["quality"] == pytest.approx(3 / (1 + 1 / np.log2(3)), abs=1e-3)
    assert health["labels"] == {"judgments": 1, "scores": 0, "clicks": 0}


def test_a_fall_that_lasts_is_never_called_a_recovery():
    stream = Labelled("judgments", a=0.7, b=0.7)
    stream.ask(40)
    stream.chances["b"] = 0.1
    assert stream.ask(700) == [("quality-fell", "b")]
    assert stream.health("b")["status"] == "quality-fell"
