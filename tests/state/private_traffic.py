"""Traffic that leaves a query and a context in every kind of store, and a search of their bytes."""

import json
import time

from tests.aggregator.lists import scored
from ulara.schemas.decoder import Decoder
from ulara.schemas.settings import DAY

QUERY, USER, TEXT, OTHER = "hush-query", "hush-user", "hush-text", "another-query"
VISITOR = "hush-visitor"
FOR_EVER = {"join_deadline_ms": 1e15}


def request(number, *, is_silent=False, is_secret=True):
    rankings = [
        {"ranker": ranker, "items": [{"id": item, "text": f"{TEXT} {item}"} for item, _ in pairs]}
        for ranker, pairs in scored(number).items()
    ]
    if is_silent:
        rankings[-1] = {"ranker": "d", "failed": True}
    own = {"query": QUERY, "context": {"user": USER, "page": number}, "visitor": VISITOR}
    return {
        "request_id": f"r{number}",
        "rankings": rankings,
        **(own if is_secret else {"query": f"{OTHER} {number}"}),
    }


def messages():
    """A ranker falls silent, and with labels of each kind, probes, early feedback and a join."""
    sent = [request(n, is_silent=n >= 400, is_secret=n >= 400 or n % 2) for n in range(520)]
    for number in range(40):
        first, second = f"{number}-0", f"{number}-1"
        labels = [
            {"judgments": {first: 1, second: 0}},
            {"scores": {first: 0.9, second: 0.1}},
            {"shown": [first, second], "clicks": [second]},
            {"actions": {second: "purchase"}},
        ]
        sent.append({"request_id": f"r{number}", **labels[number // 2 % 4]})
    sent += [request(n) | {"request_id": "probe", "probe": True} for n in (0, 0, 1)]
    early, part = request(1000), request(1001)
    sent.append({name: early[name] for name in ("request_id", "query", "context")} | labels[0])
    return [*sent, part | {"rankings": part["rankings"][:1], "expected": list("abcd")}]


def decoded(settings):
    decoder = Decoder(settings)
    return [decoder.decode(json.dumps(each).encode(), json=True) for each in messages()]


def traces(stored):
    """Which of the texts some bytes hold."""
    return {text for text in (QUERY, USER, TEXT, OTHER, VISITOR) if text.encode() in stored}


def later(monkeypatch, days):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + days * DAY)


def seen(aggregator):
    """What erasing must leave as it is."""
    health = aggregator.health()
    statuses = {ranker: each["status"] for ranker, each in health["rankers"].items()}
    return aggregator.report(), health["labels"], statuses, len(aggregator.alerts())
