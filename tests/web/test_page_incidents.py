"""What the pages say of versions, segments, probes and incidents, and of what was done."""

import re

import pytest
from playwright.sync_api import expect

from tests.monitor.traffic import Search
from tests.state.release_0_1_0 import scenario as release_0_1_0
from tests.state.release_0_2_0 import scenario as release_0_2_0
from tests.state.upgraded import unzipped
from tests.web.pages import PHONE, press, refreshed, teach
from tests.web.traffic import SCRIPT, lists
from ulara import Aggregator
from ulara.schemas.scope import Scope


def send(aggregator, requests, **versions):
    for number, message in enumerate(requests):
        message.context = {"locale": "de" if number % 3 else SCRIPT}
        for ranking in message.rankings:
            ranking.version = versions.get(ranking.ranker)
        aggregator.submit(message)


def test_a_bad_canary_is_named_muted_alone_and_remembered_with_its_examples(client, page):
    aggregator, search = client.aggregator, Search(topics=30)
    send(aggregator, search.requests(200), a="v1")
    for _ in range(30):
        send(aggregator, search.requests(1), a="v1")
        send(aggregator, search.requests(1, a="unrelated"), a=SCRIPT)
    page.set_viewport_size(PHONE)
    page.goto(client.url)
    incident = page.locator(".verdict li")
    expect(incident).to_contain_text(f"a degraded as version “{SCRIPT}”")
    expect(incident).to_contain_text(
        re.compile(r"seen in \d+ of \d+ requests.*left out", re.DOTALL)
    )
    press(incident, "Mute these lists")
    expect(incident).to_contain_text("Action: These lists are muted.")
    assert aggregator.control().muted_in == (Scope("a", SCRIPT),)

    incident.locator("a").click()
    rows = page.locator("#scopes tbody tr")
    assert [" ".join(text.split()) for text in rows.all_inner_texts()] == [
        f"as version {SCRIPT} degraded muted Unmute",
        "as version v1 healthy Mute",
        f"in locale={SCRIPT} degraded as version “{SCRIPT}” Mute",
        f"in locale=de degraded as version “{SCRIPT}” Mute",
    ]
    assert page.evaluate("!window.wasRun && document.documentElement.scrollWidth <= innerWidth")
    press(rows.first, "Unmute")
    expect(incident).to_contain_text("left out")

    page.click("#incidents summary")
    example = page.locator("#incidents .example").first
    expect(example).to_contain_text(re.compile(r"At [\d: -]+ UTC, request \d+, locale="))
    shown = example.inner_text()
    send(aggregator, search.requests(200), a="v1")
    refreshed(page)
    expect(page.locator("#incidents")).to_contain_text("Its lists are as they were before.")
    assert example.is_visible()
    assert example.inner_text() == shown


@pytest.mark.parametrize(
    ("control", "action"),
    [("floor", "get only its floor."), ("pin", "No ranking is changed, since it is pinned.")],
)
def test_a_promised_share_does_not_hide_a_fault(client, control, action):
    search = Search(topics=30)
    send(client.aggregator, search.requests(150))
    getattr(client.aggregator, control)("a", 0.1)
    assert "All 4 rankers are healthy" in client.get("/").text
    send(client.aggregator, search.requests(60, a="unrelated"))
    text = client.get("/").text
    assert "1 of 4 rankers is unwell" in text
    assert action in text


def test_a_ranker_that_never_agreed_is_not_called_healthy(client):
    send(client.aggregator, Search().requests(100, a="random"))
    client.aggregator.floor("a", 0.2)
    text = client.get("/").text
    assert "<h1>No fault was found, but 1 of 4 rankers agrees with no other</h1>" in text
    assert "<bdi>a</bdi></a></b> may have a corpus" in text
    assert "<title>a: unknown" in client.get("/ranker?name=a").text


def test_probes_are_counted_by_ranker_however_few(client, page):
    def probe(**rankers):
        client.aggregator.probe({"a/b": str.split} | rankers, ["green tea", "black tea"])

    teach(client.aggregator, 5)
    probe(bm25=str.split, dense=str.split)
    probe(bm25=lambda query: None, dense=lambda query: ["x", "y"])
    page.goto(client.url)
    expect(page.locator("#probes")).to_contain_text("2 fixed queries, last asked")
    rows = [text.split() for text in page.locator("#probes tbody tr").all_inner_texts()]
    assert rows == [["a/b", "0", "0"], ["bm25", "0", "2"], ["dense", "2", "0"]]


def test_a_failure_is_not_shown_as_an_empty_list(client):
    client.aggregator.learn(lists(0) | {"bm25": None, "dense": []})
    for name in ("bm25", "dense"):
        text = client.get("/ranker", params={"name": name}).text
        assert re.search(r"<h4>bm25</h4>\s*<p[^>]*>It gave no answer", text)
        assert re.search(r"<h4>dense</h4>\s*<p[^>]*>An empty list", text)


def test_neither_side_of_a_disagreement_is_called_unwell(client):
    search = Search("ab")
    send(client.aggregator, search.requests(150) + search.requests(60, a="unrelated"))
    assert "<h1>2 of 2 rankers have drifted apart</h1>" in client.get("/").text


@pytest.mark.parametrize("release", [release_0_1_0, release_0_2_0], ids=["0.1.0", "0.2.0"])
def test_an_incident_that_a_release_stored_is_shown(serve, tmp_path, release):
    (tmp_path / "state").write_bytes(unzipped(release, "state.gz"))
    with Aggregator(state=tmp_path / "state") as aggregator:
        client = serve(aggregator)
        for path in ("/?stream=broken", "/ranker?stream=broken&name=dense"):
            assert re.search(r"Symptom:</span> \w.*left out", client.get(path).text, re.DOTALL)
