"""One visitor counts once, whatever they send."""

import random
import time

from tests.preferences.shop import ITEMS, LISTS, page, taught, visit
from ulara import Aggregator


def act(aggregator, visitor, actions, shown=None):
    fused = aggregator.fuse(LISTS, query="tea", visitor=visitor, learn=True)
    aggregator.feedback(fused.request_id, shown=shown or fused.items, actions=actions)


def test_a_purchase_weighs_no_more_than_the_clicks_beside_it():
    pages = []
    for actions in ("click", ["click", "cart", "purchase"]):
        visit(aggregator := taught(), "j", 3)
        act(aggregator, "bot", {"j": actions})
        pages.append(page(aggregator))
    assert pages[0] == pages[1]


def test_buying_everything_does_not_undo_what_others_taught():
    aggregator = taught()
    act(aggregator, "bot", {item: ["cart", "purchase"] for item in ITEMS})
    visit(aggregator, "f")
    assert page(aggregator)[0] == "f"


def test_a_flood_of_other_items_does_not_make_a_visitor_new():
    aggregator = taught()
    before = page(aggregator)
    for number in range(200):
        junk = [f"junk {number} {each}" for each in range(60)] if number % 20 else []
        act(aggregator, "bot", dict.fromkeys(junk or ["j"], "click"), junk)
    assert page(aggregator) == before


def test_a_few_regulars_who_click_by_place_alone_move_nothing():
    aggregator, rng = Aggregator(), random.Random(0)
    for _ in range(400):
        clicks = [item for at, item in enumerate(ITEMS, 1) if rng.random() < 0.5 / at]
        act(aggregator, rng.randrange(20), dict.fromkeys(clicks, "click"))
        assert page(aggregator) == ITEMS


def test_regulars_can_change_their_taste():
    aggregator = Aggregator()
    for wanted, rounds in (("f", 1), ("c", 15)):
        for name in list(range(25)) * rounds:
            visit(aggregator, wanted, visitor=name)
        assert page(aggregator)[0] == wanted


def test_a_visitor_counts_again_after_a_month(monkeypatch):
    aggregator, start = Aggregator(), time.time()
    for days, wanted, first in ((0, "f", "f"), (20, "c", "f"), (70, "c", "c")):
        monkeypatch.setattr(time, "time", lambda days=days: start + days * 86_400)
        for name in range(15):
            visit(aggregator, wanted, visitor=name)
        assert page(aggregator)[0] == first
