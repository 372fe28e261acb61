"""Example bodies for the API's calls. Sent in the order of the routes, all of them succeed."""

from typing import Any

STREAM = {"stream": "example"}
_REQUEST = {"request_id": "r-1", **STREAM}
_RANKER = {"ranker": "dense", **STREAM}
_LISTS = [
    {"ranker": "bm25", "items": ["a", "b", "c"]},
    {"ranker": "dense", "items": ["b", "d"], "scores": [0.9, 0.4]},
]

BODIES: dict[str, list[dict[str, Any]]] = {
    "/v1/fuse": [_REQUEST | {"query": "red shoes", "rankings": _LISTS, "top": 3}],
    "/v1/feedback": [
        _REQUEST | {"judgments": {"b": 2, "c": 0}},
        _REQUEST | {"shown": ["b", "a", "d"], "clicks": ["a"]},
        _REQUEST | {"scores": {"a": 1.5, "b": 7.2, "d": -3}},
    ],
    **{f"/v1/controls/{verb}": [_RANKER | {"share": 0.3}] for verb in ("pin", "floor", "cap")},
    **{f"/v1/controls/{verb}": [_RANKER] for verb in ("mute", "release", "retire")},
    "/v1/controls/freeze": [STREAM],
    "/v1/controls/unfreeze": [STREAM],
    "/v1/controls/roll-back": [{"to_time": "2100-01-01T00:00:00Z", **STREAM}],
    "/v1/controls/method": [{"method": "rrf:k=20", **STREAM}],
    "/v1/experiment/start": [{"against": "rrf", "share": 0.5, **STREAM}],
    "/v1/experiment/stop": [STREAM],
}
VALUES = {"method": "rrf", "against": "rrf", "share": 0.3, "to_time": "2100-01-01T00:00:00Z"}
"""For these fields, a value that merely has the right type may not do."""
