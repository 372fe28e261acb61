"""Pages are drafted fairly, and a click's credit needs only the page."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.experiments.visits import clicks_on, search
from ulara.experiments import counting
from ulara.experiments.counting import VisitCounter
from ulara.experiments.interleaving import DraftedPairs, Sides, rounds
from ulara.experiments.verdict import Tally, verdict
from ulara.fusion import methods
from ulara.fusion.batch import Batch
from ulara.fusion.fuser import Fuser
from ulara.fusion.weights import Weights
from ulara.schemas.controls import Experiment
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

BATCH = Batch(Settings())
orders = st.lists(st.sampled_from("abcdefghijklmnop"), unique=True)


def sides(seed=1, trust=0.9, share=1.0):
    """Ours gives ranker `a` this weight, and theirs gives 0.9 to ranker `b`."""
    ours, theirs = (
        Fuser(methods.build("rrf:k=2"), Weights({"a": weight, "b": 1 - weight}), 8)
        for weight in (trust, 0.1)
    )
    return Sides(Experiment("ours", "theirs", share, seed, 0.0), ours, theirs, str, DraftedPairs())


def loaded(lists):
    return BATCH.one(as_rankings(lists))


@given(orders, orders)
def test_each_round_takes_the_best_that_each_side_has_left(ours, theirs):
    page = []
    for place, items in rounds(ours, theirs):
        best = [next((item for item in side if item not in page), None) for side in (ours, theirs)]
        assert (place, set(items)) == (len(page), set(best) - {None})
        page += items
    assert sorted(page) == sorted({*ours, *theirs})


@given(orders.filter(bool), orders, st.integers(1, 20), st.integers(0, 99))
def test_a_page_is_the_start_of_any_longer_one(one, other, top, visit):
    request = loaded({"a": one, "b": other})
    whole, scores = sides().page(request, visit, None)
    assert sides().page(request, visit, top) == (whole[:top], scores[:top])
    assert scores == sorted(scores, reverse=True)
    for end in (5, 10):
        assert set(sides().page(request, visit + 1, end)[0]) == set(whole[:end])


def test_the_share_is_kept():
    quarter = sides(share=0.25)
    assert sum(quarter.visit(str(n)) is not None for n in range(4000)) == pytest.approx(
        1000, abs=90
    )
    assert all(sides(seed, share=0.99).visit("") is None for seed in range(20))


def tally(visits, noise, learners=None, seed=1, shown=lambda page: page, query=None):
    fusers, counter, rng = sides(seed), VisitCounter(1), random.Random(seed)
    for number in range(visits):
        lists, relevant = search(seed * visits + number if query is None else query, **noise)
        page = shown(fusers.page(loaded(lists), fusers.visit(str(number)), 10)[0])
        clicks = clicks_on(page, relevant if query is None else (), rng)
        counter.count(learners or fusers, Message(str(number), shown=page, clicks=clicks))
        yield counter.tallies.get("default", Tally(seed))


VIEWS = {
    "the same process": {},
    "another process, with other weights": {"learners": sides(trust=0.5)},
    "an advert on top": {"shown": lambda page: ["advert", *page]},
    "the first is hidden": {"shown": lambda page: page[1:]},
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_the_better_side_wins_whatever_the_learner_sees(view):
    found = (verdict(t.wins, t.losses) for t in tally(3000, {"a": 2, "b": 15}, **view))
    assert next((each for each in found if each != "undecided"), None) == "better"


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_position_alone_favours_nobody_even_on_one_repeated_query(view):
    *_, last = tally(1500, {"a": 6, "b": 6}, query=3, **view)
    assert last.wins + last.losses > 100
    assert abs(last.wins - last.losses) < 3 * (last.wins + last.losses) ** 0.5


def test_a_learner_whose_weights_are_better_than_the_fusers_still_finds_equal_sides_equal():
    *_, last = tally(4000, {"a": 6, "b": 6}, learners=sides(trust=0.5))
    assert abs(last.wins - last.losses) < 2.5 * (last.wins + last.losses) ** 0.5


def test_equal_sides_seldom_reach_a_verdict_though_it_is_read_after_every_visit():
    runs = (tally(300, {"a": 6, "b": 6}, seed=seed) for seed in range(40))
    assert sum(any(verdict(t.wins, t.losses) != "undecided" for t in run) for run in runs) <= 2


def test_a_visit_counts_once_however_its_clicks_come_and_whenever_we_restart():
    whole, split, fields, rng = VisitCounter(1), VisitCounter(1), {}, random.Random(0)
    for number in range(60):
        request = loaded(search(number, a=6, b=6)[0])
        page = sides().page(request, sides().visit(str(number)), 10)[0]
        clicks = rng.sample(page, 3)
        whole.count(sides(), Message(str(number), shown=page, clicks=clicks))
        for some in ([], clicks[:1], clicks[:1], clicks[2:], clicks):
            split.count(sides(), Message(str(number), shown=page, clicks=some))
            fields |= split.changes()
            split = VisitCounter(1)
            split.restore(fields)
    counted = split.tallies["default"]
    assert counted == whole.tallies["default"]
    assert counted.wins + counted.losses + counted.ties == 60
    assert min(counted.wins, counted.losses) > 5


def test_memory_of_visits_is_bounded(monkeypatch):
    monkeypatch.setattr(counting, "_VISITS_IN_A_FIELD", 4)
    monkeypatch.setattr(counting, "_MOST_FIELDS", 3)
    counter, fields = VisitCounter(2), {}
    for number in range(100):
        message = Message(str(number), stream=f"s{number % 5}", shown=["x", "y"], clicks=["x"])
        counter.count(sides(), message)
        fields = {name: v for name, v in (fields | counter.changes()).items() if v is not None}
    assert len(fields) == 3 + 2
