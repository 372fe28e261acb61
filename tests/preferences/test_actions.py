import pytest

from tests.preferences.shop import ITEMS, LISTS, page
from ulara import Aggregator
from ulara.schemas.errors import InvalidMessageError


def test_a_click_on_an_item_that_was_not_shown_costs_only_itself():
    aggregator = Aggregator()
    name = aggregator.fuse(LISTS, query="tea", learn=True).request_id
    result = aggregator.feedback(name, shown=["a", "b"], clicks=["b", "elsewhere"])
    assert (result.outcome, result.matched, result.unmatched) == ("learned", 2, 1)
    assert aggregator.feedback(name, shown=["a", "b"], clicks=["nowhere"]).outcome == "repeated"


def test_actions_come_singly_in_any_order_and_each_counts_once():
    aggregator = Aggregator()
    assert aggregator.feedback("r", actions={"c": "purchase"}).outcome == "no_request"
    aggregator.fuse(LISTS, query="tea", request_id="r", learn=True)
    sent = ["purchase", "click", ["click", "cart"], "cart"]
    outcomes = [aggregator.feedback("r", actions={"c": each}).outcome for each in sent]
    assert outcomes == ["repeated", "learned", "learned", "repeated"]


def test_the_item_that_sells_beats_the_one_that_is_only_clicked():
    aggregator = Aggregator(action_values={"subscribe": 20})
    for number in range(90):
        name = aggregator.fuse(LISTS, query="tea", learn=True).request_id
        aggregator.feedback(name, actions={"a": "click"})
        if not number % 3:
            aggregator.feedback(name, actions={"d": "subscribe"})
    assert page(aggregator)[:2] == ["d", "a"]


def test_an_action_with_its_query_and_place_needs_no_request():
    aggregator = Aggregator()
    for number in range(30):
        result = aggregator.feedback(
            number, actions={"g": "purchase"}, query="tea", places={"g": 7}
        )
        assert result.outcome == "learned"
    assert page(aggregator)[0] == "g"


def test_an_action_finds_a_page_that_came_as_feedback_before_or_after_it():
    aggregator = Aggregator()
    for number in range(30):
        pieces = [{"shown": ITEMS, "query": "tea"}, {"actions": {"g": "cart"}}]
        for piece in pieces[:: 1 if number % 2 else -1]:
            aggregator.feedback(number, **piece)
    assert aggregator.counts()["feedback"] == 30
    assert page(aggregator)[0] == "g"


def test_clicks_past_the_assumed_page_count():
    aggregator, lists = Aggregator(), {"bm25": [f"d{each}" for each in range(40)]}
    for _ in range(40):
        aggregator.feedback(
            aggregator.fuse(lists, query="tea", learn=True).request_id, clicks=["d14"]
        )
    assert page(aggregator, lists=lists)[0] == "d14"


def test_purchases_count_though_clicks_go_by_place_alone():
    aggregator = Aggregator()
    for number in range(60):
        fused = aggregator.fuse(LISTS, query="tea", learn=True)
        clicks = fused.items[: 1 + number % 2]
        bought = {"b": "purchase"} if "b" in clicks else None
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks, actions=bought)
    assert page(aggregator)[:2] == ["b", "a"]


@pytest.mark.parametrize("sends_page", [True, False])
def test_a_second_page_counts_as_seen_once_and_keeps_the_first_one_s_clicks(sends_page):
    aggregator = Aggregator(top=5)
    for offset, clicked in ((0, "a"), (5, "g"), (5, "b")):
        aggregator.fuse(LISTS, query="tea", request_id="r", offset=offset, learn=True)
        shown = ITEMS[: 10 if clicked == "b" else offset + 5][-10 if clicked == "b" else -5 :]
        assert aggregator.feedback("r", shown=shown if sends_page else None, clicks=[clicked])
    model = aggregator._backend._engine.partition.memory._models["default"]
    assert model.visits == 1
    assert model.clicks[:10] == [1, 1, 0, 0, 0, 0, 1, 0, 0, 0]
    assert all(0.5 < each < 1.1 for each in model.appeal[:10])


@pytest.mark.parametrize(
    ("feedback", "cause"),
    [
        ({"actions": {"a": "purchse"}}, "'purchse' has no value.*action_values"),
        ({"actions": {"a": 3}}, "actions"),
        ({"actions": ["a"]}, "actions"),
        ({"clicks": ["a"], "places": {"a": 0}}, "places"),
        ({"judgments": {"a": 1}, "places": {"a": 1}}, "`places` goes with"),
        ({"judgments": {"a": 1}, "actions": {"a": "cart"}}, "not both"),
        ({"clicks": ["a"], "visitor": ""}, "`visitor`"),
    ],
)
def test_bad_actions_are_refused(feedback, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        Aggregator().feedback("r", **feedback)
