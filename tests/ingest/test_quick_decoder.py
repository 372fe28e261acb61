import json
import random

import msgspec
import pytest
from msgspec import msgpack

from tests.kernels.json_fuzz import damaged, score, text
from ulara import InvalidMessageError
from ulara.engine.json_output import fused_in_json
from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.ingest.quick_decoder import QuickDecoder
from ulara.schemas.codec import Decoder, encode_json
from ulara.schemas.settings import Settings

LISTS = [{"ranker": "a", "items": ["x", "y"]}]
ODD = [None, True, 0, -1, 1.5, "", "x", ["x"], [1, 2], [None], {"a": 1}, 2**64, [2**63, 1e30]]


def any_request(rng, number):
    pool = [text(rng) for _ in range(6)] + [7, "7", -300, 2**63 - 1]
    rankings = []
    for ranker in ("a", "é", 'c"'):
        items = rng.sample(pool, rng.randrange(8))
        ranking = {"ranker": ranker, "items": items}
        scores = sorted((score(rng) for _ in items), reverse=True)
        hits = [{"id": item, "score": 1.5, "tags": [text(rng), None]} for item in items]
        ranking |= rng.choice(
            [
                *[{"scores": scores}] * 9,
                {"items": hits},
                {"items": None, "failed": True},
                {rng.choice(["items", "scores", "ranks", "depth", "failed"]): rng.choice(ODD)},
            ]
        )
        rankings.append(ranking)
    extra = rng.choice([{}, {}, {"top": 3}, {"top": 2, "offset": 1}, {"explain": True}])
    return {"request_id": f"{text(rng)}{number}", "rankings": rankings, **extra}


def outcome(engine, decode, render, value):
    try:
        message = decode(value)
    except InvalidMessageError:
        return None
    groups = engine.partition.intake.admit([message], [0.0]).groups
    return render(groups[0], engine.planner.plan(groups[0].stream)) if groups else None


@pytest.mark.parametrize("settings", [Settings(), Settings(kappa=4)], ids=["unopened", "opened"])
def test_json_through_the_kernels_gives_the_bytes_that_msgspec_alone_gives(settings):
    rng, usual, decoder = random.Random(0), QuickDecoder(settings), Decoder(settings)
    quick, slow, taken = LocalEngine(settings), LocalEngine(settings), []

    def slowly(value):
        return decoder.decode(value, json=True)

    def quickly(value):
        taken.extend(usual.whole_requests([value]))
        return usual.decode(value, json=True)

    def by_kernel(group, plan):
        return fused_in_json(fuse_encoded(group, plan))[0]

    def by_msgspec(group, plan):
        return encode_json(fuse_one(group.requests, group.messages[0], plan))

    for number in range(600):
        value = json.dumps(any_request(rng, number), ensure_ascii=rng.random() < 0.5).encode()
        value = damaged(rng, value) if rng.random() < 0.2 else value
        expected = outcome(slow, slowly, by_msgspec, value)
        assert outcome(quick, quickly, by_kernel, value) == expected, value
    assert sum(map(bool, taken)) > 400
    assert quick.partition.intake.counts == slow.partition.intake.counts
    assert quick.partition.intake.changes() == slow.partition.intake.changes()


@pytest.mark.parametrize("opened", [False, True])
def test_only_whole_requests_within_the_limits_are_taken(opened):
    whole = {"request_id": "r", "rankings": LISTS}
    changes = [
        *({"expected": ["a"]}, {"judgments": {}}, {"scores": {}}, {"shown": []}, {"clicks": []}),
        *({"request_id": 1.5}, {"request_id": ""}, {"stream": ""}, {"top": 0}),
        *({"rankings": []}, {"rankings": None}, {"format_version": 2}, {"query": "q" * 1024}),
    ]
    messages = [*(whole | each for each in changes), {"rankings": LISTS}, {"request_id": "r"}]
    others = [encode(each) for each in messages for encode in (msgpack.encode, encode_json)]
    values = [encode_json(whole), None, b"", b"{", *others, msgpack.encode(whole)]
    decoder = QuickDecoder(Settings(max_message_bytes=1024), opened=opened)
    first, *rest, last = decoder.whole_requests(values)
    assert (first.request_id, rest, last.request_id) == ("r", [None] * len(rest), "r")


@pytest.mark.parametrize("given", [{"request_id": 7}, {"stream": None}, {"explain": None}])
def test_nulls_and_numeric_ids_are_taken_too(given):
    value = encode_json({"request_id": "7", "rankings": LISTS} | given)
    [message] = QuickDecoder(Settings()).whole_requests([value])
    assert (message.request_id, message.stream, message.explain) == ("7", "default", False)


def test_hits_that_json_has_no_type_for_are_written_as_msgspec_writes_them():
    hit = {"id": "x", "blob": b"\x00", "far": float("inf"), "own": msgpack.Ext(1, b"e")}
    value = msgpack.encode({"request_id": "r", "rankings": [{"ranker": "a", "items": [hit]}]})
    engine = LocalEngine(Settings())
    encoded = outcome(engine, Decoder(Settings()).decode, fuse_encoded, value)
    [written] = msgspec.json.decode(fused_in_json(encoded)[0])["hits"]
    assert written == {"id": "x", "blob": "AA==", "far": None, "own": "ZQ=="}
