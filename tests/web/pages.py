"""What the tests of the pages share."""

from tests.web.traffic import lists

LONG = "https://example.com/" + "a-rather-long-path/" * 8
PHONE = {"width": 380, "height": 800}


def teach(aggregator, count=100, stream="default"):
    for number in range(count):
        aggregator.learn(lists(number), stream=stream, query=f"query {number}")
    return aggregator


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def press(place, name):
    button(place, name).click()


def refreshed(page):
    """Refresh now, as the page would within two seconds."""
    page.evaluate("keepCurrent()")


def judge(aggregator, requests, wrong):
    """Ten items of each request are relevant, but the first so many are graded 0."""
    for number in range(requests):
        grades = {f"{LONG}{item}": int(wrong <= item < 10) for item in range(30)}
        ranked = {name: [f"{LONG}{item}" for item in range(30)] for name in ("bm25", "dense")}
        query = f"a query that is far longer than thirty characters, number {number}"
        aggregator.feedback(f"q{number}", judgments=grades, lists=ranked, query=query)
