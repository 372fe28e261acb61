"""Messages are in plain words, and last no longer than their cause."""

import socket

from playwright.sync_api import expect

from tests.judge.test_judge import by_text, lists, settled
from tests.web.pages import press, refreshed, teach
from ulara import Aggregator


def test_a_lost_server_and_a_changed_token_are_explained_until_they_mend(client, page):
    teach(client.aggregator, 5)
    page.goto(client.url)
    page.route("**/*", lambda route: route.fulfill(status=502, body="Bad Gateway"))
    press(page, "Freeze as they are")
    expect(page.locator("#outcome")).to_contain_text("check whether this was done")
    page.unroute("**/*")
    page.route("**/*", lambda route: route.fulfill(status=401, json={"error": "send the header"}))
    refreshed(page)
    expect(page.locator("#lost")).to_contain_text("Reload the page, and give its token")
    page.unroute("**/*")
    refreshed(page)
    assert page.locator("#lost").is_hidden()
    assert page.locator("#outcome").inner_text() == ""


def test_a_refusal_is_in_percent_and_in_no_markup(client, page):
    teach(client.aggregator, 5).pin("bm25", 0.6)
    page.goto(f"{client.url}/ranker?name=dense")
    page.get_by_label("At least").fill("50")
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text("would add up to 110% of the weight")
    page.goto(client.url)
    page.fill("#lists", "bm25: a;b")
    press(page, "Fuse and explain")
    expect(page.locator("#explained code")).to_contain_text('{"bm25": ["a", "b"]')
    page.fill("#lists", "bm25: a, b")
    assert page.locator("#explained").inner_text() == ""


def test_the_judge_is_counted_by_stream_and_says_why_it_stops(serve, page):
    def ask(aggregator, numbers, stream):
        for number in numbers:
            aggregator.fuse(lists(number), query=f"q{number}", stream=stream, learn=True)
        settled(aggregator)

    with Aggregator(judge=by_text, judge_budget=2) as aggregator:
        ask(aggregator, range(9), "busy")
        ask(aggregator, [9], "quiet")
        page.goto(f"{serve(aggregator).url}/?stream=quiet")
        expect(page.locator("#judge .tag")).to_have_text("budget spent")
        expect(page.locator("#judge")).to_contain_text("has scored 0 requests")

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with Aggregator(judge=f"http://127.0.0.1:{unheard.getsockname()[1]}") as aggregator:
            ask(aggregator, [0], "default")
            page.goto(serve(aggregator).url)
            expect(page.locator("#judge")).to_contain_text("failed: the connection was refused; is")


def test_examples_stay_until_newer_ones_are_asked_for(client, page):
    teach(client.aggregator, 40)
    page.goto(f"{client.url}/ranker?name=dense")
    examples = page.locator("#examples")
    before = examples.inner_text()
    for number in range(200):
        client.aggregator.learn({"dense": [f"d{number}", "x"], "bm25": None}, query=f"new {number}")
    refreshed(page)
    assert examples.locator("[data-steady]").inner_text() in before
    press(page, "Show the latest")
    expect(examples.locator(".example").first).to_contain_text("“new ")
    expect(examples).not_to_contain_text("Not recorded")
