"""Each button does what it says, and nothing else."""

import json
import re

from playwright.sync_api import expect

from tests.web.pages import PHONE, button, judge, press, refreshed, teach
from tests.web.traffic import lists
from ulara import Aggregator


def test_a_double_click_mutes_one_ranker_and_its_pin_comes_back(client, page):
    teach(client.aggregator, 10)
    page.goto(client.url)
    row = page.locator("tr", has_text="dense")
    box = button(row, "Mute").bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.click(*place)
    page.wait_for_timeout(200)
    page.mouse.click(*place)
    expect(button(row, "Unmute")).to_be_enabled()
    assert button(row, "Unmute").bounding_box()["y"] == box["y"]
    assert client.aggregator.control().muted == {"dense"}

    client.aggregator.pin("dense", 0.4)
    refreshed(page)
    press(row, "Mute")
    expect(row.locator(".warn")).to_have_text(["muted", "pinned at 40%"])
    press(row, "Unmute")
    expect(row.locator(".warn")).to_have_text(["pinned at 40%"])

    client.aggregator.mute("dense")
    client.aggregator.retire("dense")
    refreshed(page)
    expect(page.locator("#overrides")).to_contain_text("retired. If it answers again, it is muted")


def test_the_page_says_how_far_back_it_can_go_and_which_weights_are_in_force(client, page):
    teach(client.aggregator, 20)
    page.goto(client.url)
    expect(page.locator("#roll-back")).to_contain_text(re.compile(r"as far as [\d:-]+.* UTC"))
    client.aggregator.roll_back("default", client.aggregator.health()["last_request"])
    refreshed(page)
    expect(page.locator("#overrides")).to_contain_text(re.compile(r"as they were at .* s ago"))
    client.aggregator.set_method("rrf")
    refreshed(page)
    expect(page.locator("#roll-back button")).to_have_text(["Unfreeze"])


def test_on_a_phone_every_row_has_its_name_and_its_button_in_view(client, page):
    names = [f"a-ranker-with-a-long-name-{number}" for number in range(20)]
    client.aggregator.learn(lists(0, rankers=names))
    page.set_viewport_size(PHONE)
    page.goto(client.url)
    hidden = "e => [e.scrollWidth - e.clientWidth, e.scrollHeight - e.clientHeight]"
    assert page.locator(".ranker-list").evaluate(hidden) == [0, 0]


def test_the_picker_start_and_stop_keep_the_focus_and_start_asks_first(client, page):
    teach(teach(client.aggregator, 5, "a"), 5, "b")
    page.goto(client.url)
    page.locator("#stream").press("ArrowDown")
    page.wait_for_url("**/?stream=b")
    expect(page.locator("#stream")).to_be_focused()
    button(page, "Start a holdout").press("Enter")
    expect(button(page, "Stop the experiment")).to_be_focused()
    expect(button(page, "Stop the experiment")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(button(page, "Start interleaving")).to_be_focused()
    questions = []
    page.once("dialog", lambda asked: (questions.append(asked.message), asked.dismiss()))
    press(page, "Start interleaving")
    assert "will be erased: It is undecided" in questions[0]
    assert client.aggregator.experiment("b")["stopped"]


def test_a_lost_experiment_offers_the_other_method(serve, page):
    aggregator = teach(Aggregator(), 5)
    aggregator.start_experiment("rrf")
    result = aggregator.experiment
    aggregator.experiment = lambda stream: result(stream) | {"verdict": "worse"}
    page.goto(serve(aggregator).url)
    expect(page.locator("#experiment")).to_contain_text("This stream fuses with ulara-robust.")
    press(page, "Switch to rrf")
    expect(page.locator("#experiment")).to_contain_text("fuses with rrf, in place of")
    expect(page.locator("[name=against]").first).to_have_value("ulara-robust")
    press(page, "Use the settings' method")
    expect(page.locator("#experiment")).to_contain_text("This stream fuses with ulara-robust.")
    assert not result()["running"]


def test_a_holdout_starts_and_shows_its_lifts_only_with_intervals(client, page):
    aggregator = teach(client.aggregator, 5)
    page.set_viewport_size(PHONE)
    page.goto(client.url)
    page.fill("[name=holdout]", "50")
    press(page, "Start a holdout")
    expect(page.locator("#lifts td.quiet")).to_have_text(["Too few to tell"] * 3)
    assert aggregator.experiment()["holdout"] == 0.5
    for number in range(120):
        fused = aggregator.fuse(lists(number), learn=True)
        aggregator.feedback(fused.request_id, clicks=fused.items[: 1 + (fused.method != "rrf")])
    refreshed(page)
    low, high = aggregator.experiment()["lift"]["clicks"]["interval"]
    clicks = page.locator("#lifts tbody tr").first.locator("td:visible")
    expect(clicks).to_have_text(["Clicks", "+100.0%", f"{low:+.1%} to {high:+.1%}"])
    assert clicks.last.evaluate("cell => cell.scrollWidth <= cell.clientWidth")


def test_a_tried_fusion_shows_scores_and_what_preferences_moved(client, page):
    ranked = {"bm25": {"a": 12.5, "b": 9, "c": 7}, "dense": ["a", "b", "c"]}
    client.aggregator.feedback("1", judgments={"a": 0, "c": 1}, lists=ranked, query="tea")
    page.goto(client.url)
    page.fill("#lists", json.dumps(ranked))
    press(page, "Fuse and explain")
    first = page.locator("#explained tbody tr").first
    expect(first).to_contain_text(re.compile(r"1\. a.*#1, scored 12\.5", re.DOTALL))
    page.get_by_label("Query").fill("tea")
    press(page, "Fuse and explain")
    expect(first).to_contain_text(re.compile(r"1\. c.*up from #3", re.DOTALL))
    expect(page.locator("#explained th")).to_have_text(["Item", "Score", "Preferences", *ranked])
    expect(page.locator("#explained")).not_to_contain_text("(preferences)")


def test_labels_under_one_id_are_changed_kept_and_undone_one_by_one(client, page):
    aggregator = client.aggregator
    judge(aggregator, 5, wrong=0)
    for query, last in (("tea", "x"), ("coffee", "y")):
        items = [*"abcde", last]
        grades = dict(zip(items, (0, 1, 1, 0, 0, 0), strict=True))
        both = {"bm25": items, "dense": items}
        aggregator.feedback("shared", judgments=grades, lists=both, query=query)
    page.goto(f"{client.url}/labels")
    doubted, reviewed = page.locator("#labels tbody tr"), page.locator("#reviewed tr")
    doubted.filter(has_text="tea").get_by_label("The new grade").fill("11")
    page.keyboard.press("Enter")
    expect(reviewed).to_contain_text(re.compile("tea.*Changed from 0 to 11", re.DOTALL))
    expect(doubted).to_contain_text(["coffee"])
    press(doubted, "Keep 0")
    expect(page.locator("#labels")).to_contain_text("No other label looks wrong")
    press(reviewed.filter(has_text="tea"), "Undo")
    expect(doubted).to_contain_text(["tea"])
    assert [(each.query, each.grade) for each in aggregator.review()] == [("tea", 0)]

    for number in range(4):
        aggregator.feedback(number, judgments={"a": 0, "x": 1}, lists={"A": ["a", "x"]}, stream="r")
    page.goto(f"{client.url}/labels?stream=r")
    expect(page.locator("#labels .notice")).to_contain_text("Is the scale reversed?")
