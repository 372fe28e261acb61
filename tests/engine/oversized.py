"""Messages past each limit, offered under a cap on memory. `test_limits` runs it in a process."""

import json
import resource
import sys
from pathlib import Path

import msgpack

from tests.engine.drive import Pipeline, request
from ulara import InvalidMessageError

MIB = 2**20
# A JSON array has no length ahead of it, so it is counted only once it is decoded.
SPARE = {"msgpack": 128 * MIB, "json": 288 * MIB}


def ranking(**fields):
    return {"request_id": "r", "rankings": [{"ranker": "A", "items": ["a"], **fields}]}


def cases():
    """All but the first just fit `max_message_bytes`, so only the named limit can stop them."""
    yield "max_message_bytes", ranking() | {"query": "q" * 17 * MIB}
    yield "rankings", ranking() | {"rankings": [{"ranker": "A"}] * 900_000}
    yield "expected", ranking() | {"expected": ["ab"] * 3 * MIB}
    yield "items", ranking(items=["ab"] * 3 * MIB)
    yield "scores", ranking(scores=[0.5] * MIB)
    yield "max_id_bytes", ranking(items=["x" * 15 * MIB])
    yield "request_id", ranking() | {"request_id": "x" * 15 * MIB}
    yield "judgments", {"request_id": "r", "judgments": dict.fromkeys(map(str, range(MIB)), 1)}
    yield "shown", {"request_id": "r", "shown": ["ab"] * 3 * MIB}


def cause_of(pipeline, record, is_json):
    try:
        message = pipeline.decode(record, json=is_json)
    except InvalidMessageError as error:
        return str(error)
    [rejection] = pipeline.engine.partition.intake.admit([message], [0.0]).rejections
    return rejection.cause


def main(encoding):
    is_json = encoding == "json"
    encode = (lambda m: json.dumps(m, separators=",:").encode()) if is_json else msgpack.packb
    records = [(limit, encode(message)) for limit, message in cases()]
    pipeline = Pipeline()
    pipeline.send(request("before", A="ab"))
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE[encoding], resource.RLIM_INFINITY))
    for limit, record in records:
        cause = cause_of(pipeline, record, is_json)
        assert limit in cause or "max_items" in cause, (limit, cause)
    assert len(pipeline.send(request("after", A="ab"))) == 1


if __name__ == "__main__":
    main(sys.argv[1])
