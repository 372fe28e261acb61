import random
import time

import pytest

from tests.preferences.shop import ITEMS, LISTS, page, taught, visit
from ulara import Aggregator
from ulara.engine.output import MOVED


def test_only_the_same_query_in_the_same_context_and_stream_is_reordered():
    aggregator = taught()
    assert page(aggregator)[0] == "f"
    assert page(aggregator, "coffee") == page(aggregator, None) == ITEMS
    assert page(aggregator, context={"locale": "de"}) == page(aggregator, stream="other") == ITEMS


def test_any_lists_keep_their_items_and_their_scores_and_pages_do_not_overlap():
    aggregator, rng = taught(), random.Random(0)
    for _ in range(50):
        lists = {name: rng.sample([*ITEMS, *"klm"], rng.randint(1, 12)) for name in LISTS}
        plain, ours = aggregator.fuse(lists), aggregator.fuse(lists, query="tea")
        assert (sorted(ours.items), ours.scores) == (sorted(plain.items), plain.scores)
        pages = [page(aggregator, lists=lists, top=3, offset=at) for at in range(0, 15, 3)]
        assert [item for each in pages for item in each] == ours.items


def test_an_explanation_says_what_moved_and_still_adds_up():
    hits = [{"id": item, "title": item.upper()} for item in ITEMS]
    fused = taught().fuse({"bm25": hits, "dense": hits}, query="tea", explain=True, top=3)
    assert fused.hits[0] == {"id": "f", "title": "F"}
    assert fused.explanations[0][MOVED].rank == 6
    totals = [sum(part.contribution for part in each.values()) for each in fused.explanations]
    assert totals == pytest.approx(fused.scores)


@pytest.mark.parametrize("settings", [{"preferences": False}, {"method": "rrf"}])
def test_it_can_be_turned_off_and_other_methods_do_without(settings):
    assert page(taught(**settings)) == ITEMS


def test_one_visitor_moves_nothing_however_often_they_come():
    aggregator = taught()
    visit(aggregator, "j", 100, query="coffee", visitor="bot")
    assert page(aggregator, "coffee") == ITEMS
    for name in range(20):
        visit(aggregator, "j", query="coffee", visitor=name)
    assert page(aggregator, "coffee")[0] == "j"


def test_visitors_who_click_by_place_alone_move_nothing():
    aggregator, rng = Aggregator(), random.Random(1)
    for number in range(600):
        fused = aggregator.fuse(LISTS, query=f"q{number % 5}", learn=True)
        assert fused.items == ITEMS
        clicks = [item for at, item in enumerate(ITEMS) if rng.random() < 0.5 * 0.8**at]
        aggregator.feedback(fused.request_id, shown=ITEMS, clicks=clicks)


def test_a_new_taste_replaces_the_old_one():
    aggregator = taught()
    visit(aggregator, "c", 250)
    assert page(aggregator)[0] == "c"


def test_preferences_fade_though_no_feedback_comes(monkeypatch):
    aggregator, later = taught(), time.time() + 365 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    for number in range(40):
        aggregator.learn(LISTS, query=str(number))
    assert page(aggregator) == ITEMS


def test_a_frozen_stream_keeps_its_order():
    aggregator = taught()
    aggregator.freeze()
    before = page(aggregator)
    visit(aggregator, "c", 250)
    assert page(aggregator) == before


def test_judgments_count_at_once_and_can_be_corrected():
    aggregator = Aggregator()
    fused = aggregator.fuse(LISTS, query="tea", learn=True)
    aggregator.feedback(fused.request_id, judgments={"h": 2, "e": 1, "a": 0})
    assert page(aggregator) == list("hebcdfgija")
    aggregator.feedback(fused.request_id, judgments={"h": 0})
    assert page(aggregator)[0] == "e"


def test_a_model_s_scores_do_not_count():
    aggregator = Aggregator()
    fused = aggregator.fuse(LISTS, query="tea", learn=True)
    aggregator.feedback(fused.request_id, scores={"h": 9, "a": 0})
    assert page(aggregator) == ITEMS


def test_spellings_of_an_address_share_their_clicks():
    aggregator, urls = Aggregator(identity="url"), [f"https://x.org/{each}" for each in ITEMS]
    for _ in range(30):
        fused = aggregator.fuse({"one": urls}, query="tea", learn=True)
        aggregator.feedback(fused.request_id, clicks=["http://www.x.org/f/"])
    assert page(aggregator, lists={"one": urls})[0] == "https://x.org/f"


def test_the_state_file_keeps_preferences_and_no_names(tmp_path):
    with Aggregator(state=tmp_path / "state", store_queries=False) as aggregator:
        for name in range(30):
            visit(aggregator, "f", query="oolong", context={"shop": "zurich"}, visitor=f"zoe{name}")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(text in stored for text in (b"oolong", b"zurich", b"zoe1"))
    with Aggregator(state=tmp_path / "state") as aggregator:
        assert page(aggregator, "oolong", context={"shop": "zurich"})[0] == "f"
