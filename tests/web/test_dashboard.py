"""The pages in headless Chromium."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.web.traffic import ODD_STREAM, SCRIPT, break_a_ranker, lists, mislabel

NARROW = {"width": 380, "height": 800}


def holds_only_text(page):
    return page.evaluate("!window.wasRun && !document.querySelector('body script, body img')")


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_it_follows_a_fault_and_keeps_what_was_typed(serve, page):
    client = serve(is_public=True)
    page.goto(f"{client.url}/?{urlencode({'stream': ODD_STREAM})}")
    expect(page.locator("h1")).to_have_text("No requests yet")
    page.fill("#lists", "half a thou")

    break_a_ranker(client.aggregator, ODD_STREAM)
    client.aggregator.cap("a/b", 0.2, stream=ODD_STREAM)
    expect(page.locator("#overrides")).to_contain_text("a/b is capped at 20%")
    expect(page.locator("h1")).to_have_text("1 of 4 rankers is unwell")
    expect(page.locator(".verdict li")).to_contain_text(f"{SCRIPT} degraded for")
    expect(page.locator(".events li")).to_contain_text(SCRIPT)
    assert holds_only_text(page)

    for number in range(160, 360):
        client.aggregator.learn(lists(number), stream=ODD_STREAM, query=f"query {number}")
    expect(page).to_have_title("All 4 rankers are healthy · ulara")
    client.stop()
    expect(page.locator("#lost")).to_be_visible()
    expect(page.locator("#lists")).to_have_value("half a thou")
    expect(page.locator("#lists")).to_be_focused()


def test_odd_names_stay_text_on_every_page(client, page):
    client.aggregator.learn(lists(0))
    break_a_ranker(client.aggregator, ODD_STREAM)
    mislabel(client.aggregator, ODD_STREAM)
    counts = client.aggregator.counts()
    page.set_viewport_size(NARROW)
    page.goto(client.url)
    expect(page.get_by_text("Unwell in other streams:")).to_be_visible()
    page.select_option("#stream", label=ODD_STREAM)
    page.wait_for_url("**/?stream=*")

    page.fill("#lists", f"{SCRIPT}: x/y, {SCRIPT}\nbm25: {SCRIPT}, z")
    page.click("#paste button")
    expect(page.locator("#explained tbody tr").first).to_contain_text(f"1. {SCRIPT}")
    assert holds_only_text(page)
    assert fits_the_window(page)
    page.fill("#lists", f'{{"{SCRIPT}": 1}}')
    page.click("#paste button")
    expect(page.locator("#explained")).to_contain_text(f"Ranker “{SCRIPT}” needs a list")
    assert client.aggregator.counts() == counts

    page.locator("#rankers a").first.click()
    expect(page.locator("h1")).to_contain_text(SCRIPT)
    assert holds_only_text(page)
    assert fits_the_window(page)

    page.click("nav >> text=Labels")
    expect(page.locator("tbody tr").first).to_contain_text(f"={SCRIPT}/0")
    with page.expect_download() as download:
        page.click("text=Download CSV")
    assert "q/9" in download.value.path().read_text()
    assert holds_only_text(page)
    assert fits_the_window(page)
    page.click("nav >> text=API")
    expect(page.locator("#roll_back h2")).to_be_visible()


def test_sixty_rankers(client, page):
    names = [f"ranker-{number}" for number in range(59)] + [SCRIPT]
    for number in range(200):
        broken = [SCRIPT] * (number >= 90)
        client.aggregator.learn(lists(number, broken, names), query=f"query {number}")
    page.set_viewport_size(NARROW)
    page.goto(client.url)
    expect(page.locator("h1")).to_have_text("1 of 60 rankers is unwell")
    expect(page.locator("#rankers tbody tr")).to_have_count(60)
    expect(page.locator("#rankers tbody tr").first).to_contain_text(SCRIPT)
    assert fits_the_window(page)
    page.click("text=as a map")
    expect(page.locator("main")).to_contain_text("compared with only 16")
    expect(page.locator(".heat rect")).to_have_count(60 * 59 - 44 * 43 + 1)
    assert holds_only_text(page)


def test_a_page_of_another_origin_can_neither_teach_nor_read(serve, browser):
    client, other = serve(), serve()
    with browser.new_context(bypass_csp=True) as context:
        page, statuses = context.new_page(), []
        page.goto(f"{other.url}/healthz")
        page.on("response", lambda response: statuses.append(response.status))
        outcomes = page.evaluate(
            """async (url) => {
              const body = '{"rankings": [{"ranker": "a", "items": ["x"]}]}';
              const headers = {"Content-Type": "application/json"};
              const tries = await Promise.allSettled([
                fetch(`${url}/v1/weights`),
                fetch(`${url}/v1/fuse`, {method: "POST", body, headers}),
                fetch(`${url}/v1/fuse`, {method: "POST", body, headers, mode: "no-cors"}),
              ]);
              return tries.map((each) => each.status);
            }""",
            client.url,
        )
    assert outcomes[:2] == ["rejected"] * 2
    assert 200 not in statuses
    assert client.get("/v1/weights").json() == {}
