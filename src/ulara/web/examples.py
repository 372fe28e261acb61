"""Examples of the API's calls, and of their answers.

Sent in the order of the routes, all of them succeed, however often, and leave no control in force.
"""

from typing import Any

EXAMPLE_STREAM = "api-example"
STREAM = {"stream": EXAMPLE_STREAM}
_REQUEST = {"request_id": "r-1", **STREAM}
_RANKER = {"ranker": "dense", **STREAM}
_LISTS = [
    {"ranker": "bm25", "items": ["a", "b", "c"]},
    {"ranker": "dense", "items": ["b", "d"], "scores": [0.9, 0.4]},
]

BODIES: dict[str, list[Any]] = {
    "/v1/fuse": [
        _REQUEST | {"query": "red shoes", "rankings": _LISTS, "top": 3},
        STREAM | {"rankings": _LISTS, "context": {"locale": "de"}, "explain": True},
    ],
    "/v1/feedback": [
        _REQUEST | {"judgments": {"b": 2, "c": 0}},
        _REQUEST | {"shown": ["b", "a", "d"], "clicks": ["a"]},
        _REQUEST | {"actions": {"a": "purchase"}},
        _REQUEST | {"scores": {"a": 1.5, "b": 7.2, "d": -3}},
    ],
    "/v1/ubi": [
        [
            {"query_id": "r-1", "user_query": "red shoes", "query_response_hit_ids": ["b", "a"]},
            {
                "query_id": "r-1",
                "action_name": "click",
                "event_attributes": {"object": {"object_id": "a"}},
            },
        ]
    ],
    **{f"/v1/controls/{verb}": [_RANKER | {"share": 0.3}] for verb in ("pin", "floor", "cap")},
    **{f"/v1/controls/{verb}": [_RANKER] for verb in ("mute", "release", "retire")},
    "/v1/controls/freeze": [STREAM],
    "/v1/controls/roll-back": [{"to_time": "2100-01-01T00:00:00Z", **STREAM}],
    "/v1/controls/unfreeze": [STREAM],
    "/v1/controls/method": [{"method": "rrf:k=20", **STREAM}, {"method": None, **STREAM}],
    "/v1/forget": [{"query": "blue shoes", **STREAM}, {"context": {"user": "7"}, **STREAM}],
    "/v1/experiment/start": [{"against": "rrf", "share": 0.5, **STREAM}],
    "/v1/experiment/stop": [STREAM],
}

_CAPPED = {"capped": {"dense": 0.3}}
_TIME = 1767225600.0
_RESULT = {
    "verdict": "undecided",
    "method": "ulara-robust",
    "against": "rrf",
    "wins": 0,
    "losses": 0,
}
ANSWERS: dict[str, Any] = {
    "/v1/fuse": _REQUEST
    | {
        "items": ["b", "a", "d"],
        "scores": [0.98, 0.5, 0.47],
        "method": "ulara-robust",
        "missing": [],
    },
    "/v1/feedback": _REQUEST | {"outcome": "learned", "matched": 2, "unmatched": 0},
    "/v1/ubi": {"queries": 1, "events": 1, "skipped": 0, "refused": {}},
    "/v1/weights": {EXAMPLE_STREAM: {"queries": 2, "weights": {"bm25": 0.49, "dense": 0.51}}},
    "/v1/health": STREAM
    | {
        "queries": 2,
        "rankers": {
            "bm25": {"status": "healthy", "incidents": [], "is_judged": False, "weight": 0.49}
        },
        "method": "ulara-robust",
    },
    "/v1/alerts": [],
    "/v1/review": [],
    "/v1/controls": {},
    "/v1/controls/pin": {"pinned": {"dense": 0.3}, "revision": 1},
    "/v1/controls/floor": {"floors": {"dense": 0.3}, "revision": 2},
    "/v1/controls/cap": _CAPPED | {"revision": 3},
    "/v1/controls/mute": _CAPPED | {"muted": ["dense"], "revision": 4},
    "/v1/controls/release": _CAPPED | {"revision": 5},
    "/v1/controls/retire": {"retired": {"dense": _TIME}, "revision": 7},
    "/v1/controls/freeze": {"frozen": {"weights": {"bm25": 1.0}, "time": _TIME}, "revision": 8},
    "/v1/controls/roll-back": {"frozen": {"weights": {"bm25": 1.0}, "time": _TIME}, "revision": 9},
    "/v1/controls/unfreeze": {"revision": 10},
    "/v1/controls/method": {"method": "rrf:k=20", "revision": 11},
    "/v1/forget": {"copies": 0},
    "/v1/experiment/start": _RESULT | {"running": True},
    "/v1/experiment/stop": _RESULT | {"running": False},
    "/v1/experiment": _RESULT | {"running": False},
    "/healthz": "ok",
    "/readyz": "ready",
    "/metrics": "# TYPE ulara_weights_age_seconds gauge",
}
"""A part of the answer to each path's first example. A test holds them against the real ones."""

VALUES = {
    "method": "rrf:k=20",
    "against": "rrf",
    "share": 0.3,
    "to_time": "2100-01-01T00:00:00Z",
    "actions": {"a": "purchase"},
}
"""For these fields, a value that merely has the right type may not do."""
