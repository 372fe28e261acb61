"""Judgments against clicks, and weights that hold still while clicks come."""

import random

import pytest
from msgspec.structs import replace

from tests.preferences.shop import ITEMS, LISTS, page, visit
from ulara import Aggregator
from ulara.feedback.doubting import doubted_queries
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


def favouring_one_ranker(grade, chance):
    """Twenty of 200 queries are judged, among visits to all. Returns how many are doubted."""
    aggregator, rng, lists = Aggregator(top=10), random.Random(0), []
    for _ in range(200):
        items = rng.sample(range(1000), 80)
        lists.append(
            {name: sorted(items, key=lambda x: x + rng.gauss(0, 300))[:20] for name in "ABC"}
        )
    for number, own in enumerate(lists):
        fused = aggregator.fuse(own, query=f"q{number}", learn=True)
        clicks = [x for at, x in enumerate(fused.items, 1) if rng.random() < chance / at]
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks)
    for number, own in enumerate(lists[:20]):
        grades = {str(x): int(grade(x, own, rng)) for items in own.values() for x in items}
        aggregator.feedback(f"j{number}", judgments=grades, lists=own, query=f"q{number}")
    examples = aggregator._backend._engine.partition.labels.training_set.examples("default")
    return len(doubted_queries(examples))


def with_noise(item, lists, rng):
    return (item in lists["A"]) != (rng.random() < 0.2)


def by_its_own_items(item, lists, rng):
    return item not in lists["B"] + lists["C"]


def truly(item, lists, rng):
    return rng.random() > item / 600


@pytest.mark.parametrize("grade", [with_noise, by_its_own_items])
def test_beside_clicks_disguised_judgments_for_one_ranker_are_doubted(grade):
    assert favouring_one_ranker(grade, chance=0.3) >= 15


@pytest.mark.parametrize(("grade", "chance"), [(truly, 0.3), (with_noise, 0)])
def test_true_judgments_are_believed_and_so_are_any_without_clicks(grade, chance):
    assert favouring_one_ranker(grade, chance) == 0
