"""Traffic that leaves a query and a context in every kind of store, and a search of their bytes."""

import json

from tests.aggregator.lists import scored
from ulara.schemas.codec import Decoder

QUERY, USER, TEXT, OTHER = "hush-query", "hush-user", "hush-text", "another-query"
FOR_EVER = {"join_deadline_ms": 1e15}


def request(number, *, is_silent=False, is_secret=True):
    rankings = [
        {"ranker": ranker, "items": [{"id": item, "text": f"{TEXT} {item}"} for item, _ in pairs]}
        for ranker, pairs in scored(number).items()
    ]
    if is_silent:
        rankings[-1] = {"ranker": "d", "failed": True}
    own = {"query": QUERY, "context": {"user": USER, "page": number}}
    return {
        "request_id": f"r{number}",
        "rankings": rankings,
        **(own if is_secret else {"query": f"{OTHER} {number}"}),
    }


def messages():
    """A ranker falls silent, and there are labels of each kind, early feedback and an open join."""
    sent = [request(n, is_silent=n >= 400, is_secret=n >= 400 or n % 2) for n in range(520)]
    for number in range(40):
        first, second = f"{number}-0", f"{number}-1"
        labels = [
            {"judgments": {first: 1, second: 0}},
            {"scores": {first: 0.9, second: 0.1}},
            {"shown": [first, second], "clicks": [second]},
        ]
        sent.append({"request_id": f"r{number}", **labels[number % 3]})
    early, part = request(1000), request(1001)
    sent.append({name: early[name] for name in ("request_id", "query", "context")} | labels[0])
    return [*sent, part | {"rankings": part["rankings"][:1], "expected": list("abcd")}]


def decoded(settings):
    decoder = Decoder(settings)
    return [decoder.decode(json.dumps(each).encode(), json=True) for each in messages()]


def traces(stored):
    """Which of the texts some bytes hold."""
    return {text for text in (QUERY, USER, TEXT, OTHER) if text.encode() in stored}


def seen(aggregator):
    """What erasing must leave as it is."""
    health = aggregator.health()
    statuses = {ranker: each["status"] for ranker, each in health["rankers"].items()}
    return aggregator.report(), health["labels"], statuses, len(aggregator.alerts())
