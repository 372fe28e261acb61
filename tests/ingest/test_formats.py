import json
import random

import msgspec
import pytest
from msgspec import msgpack

from ulara import InvalidMessageError
from ulara.engine.json_output import fused_in_json
from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.schemas.codec import encode_json
from ulara.schemas.decoder import Decoder
from ulara.schemas.settings import Settings

LISTS = [{"ranker": "a", "items": ["x", "y"]}]
ODD = [None, True, 0, -1, 1.5, "", "x", ["x"], [1, 2], [None], {"a": 1}, [2**63, 1e30]]


def text(rng):
    return "".join(rng.choices('abc"\\\né漢😀', k=rng.choice([1, 3, 20, 260])))


def any_request(rng, number):
    pool = [text(rng) for _ in range(6)] + [7, "7", -300, 2**63 - 1]
    rankings = []
    for ranker in ("a", "é", 'c"'):
        items = rng.sample(pool, rng.randrange(8))
        scores = sorted((rng.gauss(0, 10) for _ in items), reverse=True)
        hits = [{"id": item, "score": 1.5, "tags": [text(rng), None]} for item in items]
        own = rng.choice(
            [
                *[{"scores": scores}] * 9,
                {"items": hits},
                {"items": None, "failed": True},
                {rng.choice(["items", "scores", "ranks", "depth", "failed"]): rng.choice(ODD)},
            ]
        )
        rankings.append({"ranker": ranker, "items": items} | own)
    extra = rng.choice([{}, {}, {"top": 3}, {"top": 2, "offset": 1}, {"explain": True}])
    return {"request_id": f"{text(rng)}{number}", "rankings": rankings, **extra}


def answer(engine, render, message):
    groups = engine.partition.intake.admit([message], [0.0]).groups
    return json.loads(render(groups[0], engine.planner.plan(groups[0].stream))) if groups else None


def in_batch(group, plan):
    return fused_in_json(fuse_encoded(group, plan))[0]


def singly(group, plan):
    return encode_json(fuse_one(group.requests, group.messages[0], plan))


@pytest.mark.parametrize("settings", [Settings(), Settings(kappa=4)], ids=["plain", "prepared"])
def test_both_formats_give_one_answer_whether_or_not_rankings_are_opened(settings):
    rng, closed, opening = random.Random(0), Decoder(settings, opens=False), Decoder(settings)
    one, other, answered = LocalEngine(settings), LocalEngine(settings), 0
    for number in range(300):
        request = any_request(rng, number)
        value = json.dumps(request, ensure_ascii=rng.random() < 0.5).encode()
        expected = answer(other, singly, opening.decode(msgpack.encode(request)))
        assert answer(one, in_batch, closed.decode(value, json=True)) == expected, value
        answered += expected is not None
    assert answered > 250
    assert one.partition.intake.changes() == other.partition.intake.changes()


@pytest.mark.parametrize(
    "change",
    [
        *({"request_id": 1.5}, {"request_id": ""}, {"stream": ""}, {"top": 0}),
        *({"rankings": []}, {"rankings": None}, {"format_version": 2}, {"query": "q" * 1024}),
    ],
)
def test_rankings_that_stay_encoded_spare_a_message_no_check(change):
    decoder = Decoder(Settings(max_message_bytes=1024), opens=False)
    message = {"request_id": "r", "rankings": LISTS} | change
    for value, is_json in ((msgpack.encode(message), False), (encode_json(message), True)):
        with pytest.raises(InvalidMessageError):
            decoder.decode(value, json=is_json)


def test_an_id_in_json_may_be_larger_than_messagepack_holds():
    value = json.dumps({"request_id": "r", "rankings": [{"ranker": "a", "items": [2**64, 1]}]})
    message = Decoder(Settings(), opens=False).decode(value.encode(), json=True)
    assert answer(LocalEngine(Settings()), in_batch, message)["items"] == [str(2**64), "1"]


def test_hits_that_json_has_no_type_for_are_written_as_msgspec_writes_them():
    hit = {"id": "x", "blob": b"\x00", "far": float("inf"), "own": msgspec.msgpack.Ext(1, b"e")}
    value = msgpack.encode({"request_id": "r", "rankings": [{"ranker": "a", "items": [hit]}]})
    [written] = answer(LocalEngine(Settings()), in_batch, Decoder(Settings()).decode(value))["hits"]
    assert written == {"id": "x", "blob": "AA==", "far": None, "own": "ZQ=="}
