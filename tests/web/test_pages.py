"""What the pages claim, and what can be done on them, in headless Chromium."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.web.pages import LONG, judge, press, refreshed, teach
from tests.web.traffic import ODD_STREAM, SCRIPT, break_a_ranker, lists
from tests.worker.deployment import Deployment, eventually
from ulara import Aggregator
from ulara.schemas.errors import StateError


def test_health_is_claimed_only_on_evidence(client, page):
    client.aggregator.learn(lists(0))
    page.goto(client.url)
    expect(page.locator(".verdict.idle h1")).to_contain_text("Too little evidence")
    for number in range(100):
        client.aggregator.learn(dict.fromkeys(lists(0), ()), stream="empty", query=str(number))
    page.goto(f"{client.url}/?stream=empty")
    expect(page.locator(".verdict.bad h1")).to_have_text("4 of 4 rankers are unwell")


def test_a_failing_save_is_said_on_every_page(serve, page, tmp_path, monkeypatch):
    def refuse(*_):
        raise StateError("the disk is full")

    with Aggregator(state=tmp_path / "state") as aggregator, monkeypatch.context() as patch:
        patch.setattr("ulara.stores.state_file.StateFile.write", refuse)
        client = serve(teach(aggregator))
        eventually(lambda: aggregator.saving_error)
        for path in ("/labels", "/"):
            page.goto(client.url + path)
            expect(page.locator("#now")).to_contain_text(
                re.compile("Nothing is being saved.*is full")
            )
        expect(page.locator(".verdict.bad h1")).to_have_text("Nothing is being saved")


def test_a_rankers_page_shows_its_incident_and_what_it_returns(client, page):
    break_a_ranker(client.aggregator, ODD_STREAM)
    page.goto(client.url)
    page.locator(".verdict li a").first.click()
    expect(page.locator("h1")).to_contain_text(f"{SCRIPT} degraded")
    expect(page.locator("#status")).to_contain_text(
        re.compile("Symptom: .*Action: The order of its lists is ignored", re.DOTALL)
    )
    expect(page.locator("#incidents > ul > li")).to_contain_text("degraded")
    for figure in ("weight", "agreement", "answer_rate"):
        expect(page.locator(f"#chart-{figure} path.line")).to_have_count(1)
    example = page.locator("#examples .example").first
    expect(example.locator("h4")).to_contain_text([SCRIPT, "bm25"])
    expect(example.locator("li").first).to_contain_text(f"={SCRIPT}/")
    page.goto(f"{client.url}/ranker?name=typo")
    expect(page.locator("h1")).to_have_text("This stream has no ranker named typo")


@pytest.mark.parametrize("token", [None, "open-sesame"], ids=["printed link", "sign-in"])
def test_the_controls_work(serve, page, token):
    aggregator = teach(Aggregator(), stream=ODD_STREAM)
    client, outcome = serve(aggregator, token=token), page.locator("#outcome")
    row = page.locator("tr", has_text="bm25")
    page.goto(client.url)
    if token is None:
        expect(page.locator(".locked")).to_be_visible()
        press(row, "Mute")
        expect(outcome).to_contain_text("open the link that ulara serve printed")
        assert not aggregator.control(ODD_STREAM).overrides
        page.goto(client.link)
        assert "token" not in page.url
    expect(page.locator(".locked")).to_be_hidden()
    press(row, "Mute")
    expect(row).to_contain_text("muted")
    assert aggregator.weights(ODD_STREAM)["bm25"] == 0
    if token is None:
        return
    press(row, "Unmute")
    expect(row).not_to_contain_text("muted")

    press(page, "Roll back")
    expect(outcome).to_contain_text("does not reach back")
    page.fill("[name=minutes]", "0")
    press(page, "Roll back")
    expect(page.locator("#overrides")).to_contain_text("frozen")
    press(page, "Unfreeze")
    expect(page.locator("#overrides")).to_have_count(0)

    press(page, "Start interleaving")
    expect(page.locator("#experiment")).to_contain_text("undecided whether ulara-robust or rrf")
    press(page, "Stop the experiment")
    expect(page.locator("#experiment")).to_contain_text("has ended")

    page.locator("#rankers a", has_text=SCRIPT).click()
    page.get_by_label("Exactly").fill("40")
    press(page, "Pin")
    expect(page.locator("h1")).to_contain_text("pinned at 40%")
    assert aggregator.weights(ODD_STREAM)[SCRIPT] == pytest.approx(0.4)
    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    press(page, "Retire")
    page.get_by_label("At most").fill("40")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("capped at 40%")
    assert not aggregator.control(ODD_STREAM).retired
    assert SCRIPT in questions[0]
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Retire")
    expect(page.locator("h1")).to_contain_text("has no ranker named")


def test_quality_and_a_failing_judge_are_shown(serve, page):
    def broken(query, texts):
        raise ConnectionError(SCRIPT)

    with Aggregator(judge=broken) as aggregator:
        judge(teach(aggregator, 10), 30, wrong=0)
        for number in range(40):
            page_of = aggregator.fuse(lists(number), learn=True)
            aggregator.feedback(page_of.request_id, clicks=page_of.items[1:2])
        hits = [{"id": item, "text": item} for item in "abc"]
        aggregator.fuse({"bm25": hits, "dense": hits[::-1]}, query="tea", learn=True)
        page.goto(serve(aggregator).url)
        expect(page.locator("#judge .tag")).to_have_text("failing")
        expect(page.locator("#judge")).to_contain_text("30 judged requests")
        assert aggregator.health()["rankers"]["bm25"]["quality"] == 1
        page.locator("#rankers a", has_text="bm25").click()
        expect(page.locator("#chart-quality path.line")).to_have_count(1)


def test_a_misspelt_mute_and_a_muted_ranker_are_explained(client, page):
    teach(client.aggregator, 10).mute("dense")
    answer = client.post("/v1/controls/mute", json={"ranker": "dnese"}).json()
    assert "has no ranker named 'dnese'" in answer["warning"]
    page.goto(client.url)
    expect(page.locator("#overrides")).to_contain_text("This stream has no ranker named dnese")
    page.fill("#lists", "bm25: a, b, c\ndense: a\na/b: A")
    press(page, "Fuse and explain")
    expect(page.locator("#explained")).to_contain_text("dense took no part, being muted")
    expect(page.locator("#explained")).to_contain_text("a/b shares no id with any other")
    expect(page.locator("#explained tbody tr")).to_have_count(4)


def test_the_stream_and_the_pasted_lists_stay_put(client, page):
    teach(client.aggregator, 10, "m")
    page.goto(client.url)
    page.fill("#lists", "mine: x")
    teach(client.aggregator, 10, "a")
    refreshed(page)
    expect(page.locator("#stream option")).to_have_text(["a", "m"])
    expect(page.locator("#stream option:checked")).to_have_text("m")
    page.click("text=2 h")
    page.select_option("#stream", label="a")
    page.wait_for_url("**/?stream=a")
    expect(page.locator("#lists")).to_have_value("mine: x")
    page.go_back()
    expect(page.locator("body")).to_have_attribute("data-stream", "m")
    expect(page.locator("#stream option:checked")).to_have_text("m")


def test_a_refresh_keeps_the_selection_the_focus_and_typed_values(client, page):
    break_a_ranker(client.aggregator, "default")
    page.goto(client.url)
    page.fill("[name=minutes]", "7")
    button = page.locator("tr", has_text="dense").get_by_role("button")
    button.focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.verdict li a'))")
    client.aggregator.cap("bm25", 0.2)
    client.aggregator.learn(lists(999, [SCRIPT]))
    refreshed(page)
    expect(page.locator(".verdict")).to_contain_text("161 requests")
    assert page.evaluate("getSelection().toString()") == SCRIPT
    expect(button).to_be_focused()
    expect(page.locator("[name=minutes]")).to_have_value("7")


def test_an_added_detectors_kind_is_shown_like_any_other(client, monkeypatch):
    health = teach(client.aggregator, 40).health()
    incident = {"kind": "slow", "since": health["last_request"], "ranker": "dense", "evidence": {}}
    health["rankers"]["dense"] |= {"status": "slow", "incidents": [incident]}
    monkeypatch.setattr(client.aggregator, "health", lambda _: health)
    assert "1 of 4 rankers is unwell" in client.get("/").text
    assert '<span class="tag">slow</span>' in client.get("/ranker?name=dense").text


def test_every_unwell_stream_is_named(client, page):
    for number in range(7):
        break_a_ranker(client.aggregator, f"s{number}")
    page.goto(f"{client.url}/?stream=default")
    expect(page.locator("#elsewhere a")).to_have_count(7)


def test_a_browser_gets_errors_as_pages(client, page):
    for path, status in (("/no/such", 404), ("/labels?page=0", 422), ("/v1/review?stream=x", 404)):
        assert page.goto(client.url + path).status == status
        page.click("text=Go to the dashboard")
        expect(page.locator("h1")).to_have_text("No requests yet")


def test_labels_are_whole_counted_and_paged(client, page):
    judge(client.aggregator, 3, wrong=0)
    page.goto(f"{client.url}/labels")
    expect(page.locator("#labels")).to_contain_text(
        re.compile("No label looks wrong in the 3 judged")
    )
    judge(client.aggregator, 60, wrong=1)
    total = len(client.aggregator.review(limit=1000))
    page.set_viewport_size({"width": 380, "height": 800})
    page.reload()
    expect(page.locator(".paging").first).to_contain_text(f"1 to 50 of {total}")
    cell = page.locator("tbody td").first
    expect(cell).to_contain_text(re.compile(f"far longer than thirty characters.*{LONG}0"))
    assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    page.locator("[rel=next]").first.click()
    expect(page.locator("tbody tr")).to_have_count(total - 50)


def test_the_dashboard_and_a_correction_on_kafka_and_redis(serve, page, services, prefix):
    with Deployment(services.kafka, services.redis, prefix, 2) as deployment:
        aggregator = deployment.enter_context(Aggregator.from_config(deployment.config))
        client = serve(aggregator)
        deployment.learner()
        for number in range(500):
            broken = [SCRIPT] * (number >= 300)
            aggregator.learn(lists(number, broken), stream=ODD_STREAM, query=f"query {number}")
        judge(aggregator, 4, wrong=1)
        page.goto(f"{client.url}/?{urlencode({'stream': ODD_STREAM})}")
        expect(page.locator("h1")).to_have_text("1 of 4 rankers is unwell")
        press(page.locator("tr", has_text="bm25"), "Mute")
        history = lambda: aggregator.health(ODD_STREAM)["rankers"]["bm25"]["history"]["weight"]  # noqa: E731
        eventually(lambda: aggregator.control(ODD_STREAM).muted and history()[-1] == 0)
        page.locator(".verdict li a").first.click()
        expect(page.locator("#examples .example").first).to_be_visible()

        eventually(lambda: len(aggregator.review()) == 4)
        page.goto(f"{client.url}/labels?stream=default")
        row = page.locator("tbody tr", has_text="Request q2")
        row.locator("input").fill("1")
        press(row, "Change grade")
        eventually(lambda: {each.request_id for each in aggregator.review()} == {"q0", "q1", "q3"})
        refreshed(page)
        expect(page.locator("#labels tbody tr")).to_have_count(3)


def test_a_tried_fusion_says_what_it_left_out_and_counts_nothing(client):
    text = '{"good": ["a\\tb"], "useless": [null], "<b>": [null, "c"]}'
    page = client.post("/explain", json={"stream": "default", "text": text}).text
    assert "muted" not in page
    assert "gave no usable answer" in page
    assert "&lt;b&gt;</bdi></b>: items[0] has no id" in page
    assert "It is fused without 1 item." in page
    assert "The lists share no id" in page
    assert not any(client.aggregator.counts().values())
