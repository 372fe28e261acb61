"""The HTML report, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.replay.compare.logs import MESSAGES, QRELS, message, report_of
from ulara.replay.compare.page import page
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings

MARKUP = '"><script>document.title="ran"</script>'
A4_WIDTH = 718
"""In CSS pixels, within margins of a centimetre."""


@pytest.fixture
def show(browser, tmp_path):
    tab, fetched = browser.new_page(), []
    tab.on("request", lambda request: fetched.append(request.url))

    def open_report(report, width=1280):
        (file := tmp_path / "report.html").write_text(page(report), "utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(file.as_uri())
        assert fetched == [file.as_uri()]
        return tab

    yield open_report
    tab.close()


def crowded_report(count):
    names = [MARKUP, *(f"a-ranker-with-a-rather-long-name-{number}" for number in range(1, count))]
    items = [MARKUP, "https://example.org/" + "x" * 200, *"bcde"]
    lists = [Ranking(name, items[at % 3 :]) for at, name in enumerate(names)]
    log = [Message(MARKUP, lists, MARKUP, query=MARKUP), Message("2", lists, MARKUP)]
    qrels = {MARKUP: {"b": 1}, "2": {"c": 1}}
    report = report_of([*log, Message("3", lists)], qrels=qrels, fault="copies")
    report.inputs, report.notes = {"rankings": [MARKUP]}, [MARKUP]
    return report


@pytest.mark.parametrize("count", [3, 60])
def test_the_report_stands_alone_fits_a_phone_and_keeps_names_as_text(show, count):
    tab = show(crowded_report(count), 390)
    assert tab.locator("script").count() == 0
    assert MARKUP in tab.locator("td").all_text_contents()
    assert tab.locator(".notes li").all_text_contents() == [MARKUP]
    assert tab.locator(".weights[open]").first.locator("path").count() >= count
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    background = "getComputedStyle(document.body).backgroundColor"
    light = tab.evaluate(background)
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate(background) != light


def test_it_begins_with_the_decision_and_lists_queries_with_both_top_tens(show):
    report = report_of(MESSAGES, qrels=QRELS, methods=["ulara-robust"])
    tab, changes = show(report), report.streams["default"].changes
    first = tab.locator(".decision")
    expect(first.locator(".baseline")).to_contain_text("The baseline is RRF with k = 60. If you")
    expect(first).to_be_in_viewport(ratio=1)
    expect(first).to_contain_text("Switch to the default")
    expect(tab.locator("pre.toml")).to_have_text('method = "ulara-robust"')
    for kind, query in (("gained", changes.gained[0]), ("lost", changes.lost[0])):
        shown = tab.locator(f".{kind} .query").first
        expect(shown.locator("summary")).to_contain_text(f"{query.gain:+.3f} {query.text}")
        items = [each.item for each in (*query.before, *query.after)]
        assert (shown.locator("li bdi").all_inner_texts(), len(items)) == (items, 20)
    assert not tab.locator("h2", has_text="Agreement").count()


@pytest.mark.parametrize("qrels", [{}, {"0": {"m": 1}}])
def test_a_ranker_of_empty_lists_comes_first_and_k_results_have_their_texts(show, qrels):
    items = [{"id": name, "text": f"{MARKUP} {name}"} for name in "abcdefghijklmnop"]
    lists = [{"A": items, "B": items[::-1], "bing": items[:2] * (n > 2)} for n in range(4)]
    log = [Message(str(n), as_rankings(each)) for n, each in enumerate(lists)]
    settings = Settings(fixed_weights={"B": 9})
    tab = show(report_of(log, settings, methods=["rrf"], qrels=qrels, k=12), 390)
    expect(tab.locator("h1 + *")).to_contain_text("bing: It returned nothing for 75% of the")
    expect(tab.locator("tr", has_text="bing").last).to_contain_text("25%")
    texts = tab.locator(".query ol").first.locator("p").all_text_contents()
    assert texts == [each["text"] for each in items[:-13:-1]]


def test_an_injected_fault_is_the_first_thing_said(show):
    tab = show(report_of(MESSAGES[:6], qrels=QRELS, methods=["ulara-robust"], fault="random"))
    expect(tab.locator("h1 + *")).to_contain_text("broken on purpose (--fault random): 2 of the 5")


def test_judgments_that_match_nothing_show_no_figures(show):
    tab = show(report_of([message("1", A="ab", B="ba")], qrels={"1": {"doc-a": 1}}))
    expect(tab.locator(".headline")).to_have_text("No decision: the judgments match no result.")
    assert not tab.locator("th", has_text="MAP").count()


def test_on_a_phone_a_table_has_a_shadow_on_the_side_that_has_more(show):
    tab = show(report_of(MESSAGES[:6], qrels=QRELS), 390)
    table = tab.locator(".scroll").first
    tab.add_style_tag(content="table { visibility: hidden; }")
    table.scroll_into_view_if_needed()
    box = table.bounding_box()

    def edges():
        lefts = (box["x"], box["x"] + box["width"] / 2, box["x"] + box["width"] - 3)
        clips = ({"x": x, "y": box["y"] + 20, "width": 3, "height": 3} for x in lefts)
        left, plain, right = (tab.screenshot(clip=clip) for clip in clips)
        return left != plain, right != plain

    assert edges() == (False, True)
    table.evaluate("table => table.scrollLeft = table.scrollWidth")
    assert edges() == (True, False)


def test_on_a4_no_column_is_cut_off_and_legends_keep_their_colours(show):
    tab = show(crowded_report(5), A4_WIDTH)
    tab.emulate_media(media="print", color_scheme="dark")
    cut = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
    assert tab.locator("td, th, .scroll").evaluate_all(cut) == 0
    assert tab.evaluate("document.documentElement.scrollWidth") == A4_WIDTH
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    adjust = "each => getComputedStyle(each, '::before').printColorAdjust"
    assert tab.locator(".legend li").first.evaluate(adjust) == "exact"
