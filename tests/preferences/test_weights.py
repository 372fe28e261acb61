"""Judgments against clicks, and weights that hold still while clicks come."""

import random

import pytest
from msgspec.structs import replace

from tests.preferences.shop import ITEMS, LISTS, page, visit
from ulara import Aggregator
from ulara.feedback.fitting import fit
from ulara.schemas.settings import Settings

LIKED = "bdf"


def judged_among_clicks(relevant, chance):
    """Four queries have visits, and then they and a fifth are judged."""
    aggregator, rng = Aggregator(), random.Random(0)
    for number in range(200):
        name = aggregator.fuse(LISTS, query=f"q{number % 4}", learn=True).request_id
        shown = ITEMS[number % 4 :] + ITEMS[: number % 4]
        clicks = [x for at, x in enumerate(shown, 1) if rng.random() < chance(x) / at**0.5]
        aggregator.feedback(name, shown=shown, clicks=clicks)
    for number in range(5):
        grades = {item: int(item in relevant) for item in ITEMS}
        aggregator.feedback(number, judgments=grades, lists=LISTS, query=f"q{number}")
    aggregator._backend._engine.refit()
    return set(page(aggregator, "q4")[:3])


@pytest.mark.parametrize(("relevant", "is_believed"), [(LIKED, True), ("hij", False)])
def test_judgments_are_believed_only_if_clicks_bear_them_out(relevant, is_believed):
    top = judged_among_clicks(relevant, lambda item: 0.8 if item in LIKED else 0.1)
    assert top == set(relevant if is_believed else "abc")


def test_clicks_that_mean_nothing_refute_no_judgments():
    aggregator, rng = Aggregator(), random.Random(0)
    aggregator.feedback("j", judgments={"h": 1, "i": 1, "a": 0}, lists=LISTS, query="tea")
    for _ in range(200):
        fused = aggregator.fuse(LISTS, query="tea", learn=True)
        clicks = [x for at, x in enumerate(fused.items, 1) if rng.random() < 0.5 / at]
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks)
    assert page(aggregator)[:2] == ["h", "i"]


def test_a_wrong_judgment_gives_way_to_the_query_s_visitors():
    aggregator = Aggregator()
    aggregator.feedback("j", judgments={"h": 1, "f": 0}, lists=LISTS, query="tea")
    visit(aggregator, "f", 150)
    assert page(aggregator)[0] == "f"


def test_weights_from_clicks_outlast_a_spell_in_which_clicks_say_nothing():
    aggregator, rng = Aggregator(preferences=False), random.Random(0)
    for number in range(300):
        lists = {name: rng.sample(ITEMS, 10) for name in ("good", "poor")}
        fused = aggregator.fuse(lists, query=str(number), learn=True)
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=lists["good"][:1])
    engine = aggregator._backend._engine
    engine.refit()
    earlier, examples = engine.planner.fits["default"], engine.partition.labels.training_set
    reordered = [replace(each, is_reordered=True) for each in examples.examples("default")]
    later = fit([reordered], engine.planner.unsupervised("default"), Settings(), 0, earlier)
    assert later.weights == earlier.weights
    assert earlier.weights[0] > 2 * earlier.weights[1]
