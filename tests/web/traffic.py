"""Requests for the tests, with names that mean something in a page, a path or a spreadsheet."""

import random

TOKEN = "open-sesame"
OPERATOR = {"Authorization": f"Bearer {TOKEN}"}
SCRIPT = "<script>window.wasRun=1</script>"
ODD_STREAM = 'shop/eu?a=1&b#"><img src=x onerror=window.wasRun=1>'
REQUEST = {
    "rankings": [
        {"ranker": "bm25", "items": ["a", "b", "c"]},
        {"ranker": "dense", "items": ["b", "d"]},
        {"ranker": "title", "items": ["b", "a"]},
    ]
}


def lists(number, broken=(), rankers=("a/b", "bm25", "dense", SCRIPT)):
    """Noisy views of the order 0, 1, 2, …; a broken ranker puts its best last.

    All requests have the same items, so only its query tells the monitor that one is no repeat.
    """
    rng, by_ranker = random.Random(number), {}
    for ranker in rankers:
        best = sorted(range(40), key=lambda item: rng.gauss(item, 4))[:15]
        by_ranker[ranker] = [f"={SCRIPT}/{item}" for item in best[:: -1 if ranker in broken else 1]]
    return by_ranker


def break_a_ranker(aggregator, stream):
    for number in range(160):
        broken = [SCRIPT] if number >= 100 else []
        aggregator.learn(lists(number, broken), stream=stream, query=f"query {number}")


def mislabel(aggregator, stream):
    """Judge the first eight items relevant, but for item 0 of the last request."""
    for number in range(10):
        grades = {f"={SCRIPT}/{item}": int(item < 8) for item in range(16)}
        grades[f"={SCRIPT}/0"] = int(number < 9)
        aggregator.feedback(f"q/{number}", judgments=grades, lists=lists(number), stream=stream)
