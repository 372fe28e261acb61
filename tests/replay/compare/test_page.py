import pytest
from playwright.sync_api import sync_playwright

from tests.services.toolchain import chromium
from ulara.replay.compare import Question, compare
from ulara.replay.compare.page import page
from ulara.replay.timeline import as_entries
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings

MARKUP = '"><script>document.title="ran"</script>'


@pytest.mark.parametrize("count", [3, 60])
def test_the_report_stands_alone_fits_a_phone_and_keeps_names_as_text(count, tmp_path):
    names = [MARKUP, *(f"ranker-{number}" for number in range(1, count))]
    lists = [Ranking(name, list("abcde"[at % 3 :])) for at, name in enumerate(names)]
    log = [Message(MARKUP, lists, MARKUP), Message("2", lists, MARKUP), Message("3", lists)]
    question = Question(qrels={MARKUP: {"b": 1}, "2": {"c": 1}}, fault="copies")
    file = tmp_path / "report.html"
    file.write_text(page(compare(as_entries(log, "a test"), Settings(), question)), "utf-8")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium())
        tab, fetched = browser.new_page(viewport={"width": 390, "height": 800}), []
        tab.on("request", lambda request: fetched.append(request.url))
        tab.goto(file.as_uri())
        assert fetched == [file.as_uri()]
        assert tab.locator("script").count() == 0
        assert MARKUP in tab.locator("td").all_text_contents()
        assert tab.locator("details[open]").first.locator("path").count() >= count
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        background = "getComputedStyle(document.body).backgroundColor"
        light = tab.evaluate(background)
        tab.emulate_media(color_scheme="dark")
        assert tab.evaluate(background) != light
