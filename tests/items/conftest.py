"""One way to send a message through each interface, so that a test covers them all."""

import json

import msgpack
import pytest
from msgspec import to_builtins

from tests.engine.drive import Pipeline
from tests.web.conftest import serve  # noqa: F401
from ulara import Aggregator, InvalidMessageError
from ulara.producer.packing import Packer
from ulara.replay.inputs import read_messages
from ulara.replay.replayer import Replayer
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings


def _options(message):
    return {name: value for name, value in message.items() if name != "rankings"}


def _library(message, settings, learn=False):
    aggregator = Aggregator(**settings)
    fused = aggregator.fuse(message["rankings"], learn=learn, **_options(message))
    return to_builtins(fused), aggregator.counts()


def _worker(message, settings, record=None):
    pipeline = Pipeline(**settings)
    fused = pipeline.send(record or message)
    if pipeline.causes:
        raise InvalidMessageError(pipeline.causes[0])
    return fused[0], pipeline.counts


def _packed(message, settings):
    def packed(ranking):
        if ranking is None:
            return None
        lists = ranking.keys() & {"items", "scores", "ranks"}
        return ranking | {k: msgpack.packb(ranking[k]) for k in lists if ranking[k] is not None}

    return _worker(message | {"rankings": list(map(packed, message["rankings"]))}, settings)


def _producer(message, settings):
    packer = Packer(checked := Settings(**settings))
    rankings = as_rankings(message["rankings"], checked.fields)
    _, record = packer.pack(Message(rankings=rankings, **_options(message)))
    fused, counts = _worker(message, settings | {"fields": {}}, record)
    return fused, counts | packer.losses


def _as_json(message):
    """JSON has no NaN, and JavaScript writes null for it."""
    return json.dumps(message).replace("NaN", "null")


def _log(message, settings, folder, learn_first):
    (log := folder / "log.jsonl").write_text(_as_json(message))
    replayer = Replayer(checked := Settings(**settings))
    try:
        [fused] = replayer.fused(read_messages([log], checked), learn_first=learn_first)
    except ValueError as error:
        raise InvalidMessageError(str(error)) from None
    return to_builtins(fused), replayer.engine.partition.intake.counts


def _http(message, settings, start, media):
    client = start(Aggregator(**settings))
    body = _as_json(message) if media == "json" else msgpack.packb(message)
    headers = {"Content-Type": f"application/{media}"}
    response = client.post("/v1/fuse", content=body, headers=headers)
    if response.status_code == 422:
        raise InvalidMessageError(response.text)
    client.get("/v1/weights")
    fused = response.json() if media == "json" else msgpack.unpackb(response.content)
    return fused, client.aggregator.counts()


_WITHOUT_A_SERVER = ["library", "learning", "worker", "packed", "producer", "log", "log read twice"]


def _sender(name, request):
    def send(*rankings, settings=None, **options):
        message = {"request_id": "r", "rankings": list(rankings), **options}
        settings = {"method": "rrf"} | (settings or {})
        if name.startswith("log"):
            fused, counts = _log(
                message, settings, request.getfixturevalue("tmp_path"), name != "log"
            )
        elif name in ("json", "msgpack"):
            fused, counts = _http(message, settings, request.getfixturevalue("serve"), name)
        elif name in ("library", "learning"):
            fused, counts = _library(message, settings, name == "learning")
        else:
            sender = {"worker": _worker, "packed": _packed, "producer": _producer}[name]
            fused, counts = sender(message, settings)
        send.dropped = {name: n for name, n in counts.items() if name.startswith("dropped_")}
        return fused

    send.is_python = name in ("library", "learning", "producer")
    return send


@pytest.fixture(params=_WITHOUT_A_SERVER)
def send(request):
    """Takes rankings as dicts, and returns the fused message. `send.dropped` has the counts."""
    return _sender(request.param, request)


@pytest.fixture(params=[*_WITHOUT_A_SERVER, "json", "msgpack"])
def send_anywhere(request):
    """As `send`, and over HTTP too, which is slower to start."""
    return _sender(request.param, request)
