"""Seeded malformed messages among good ones. `test_malformed` runs it with bounds checking on."""

import math
import random

import msgpack
from msgspec import Raw
from msgspec.structs import replace

from tests.engine.drive import Pipeline
from ulara.engine.json_output import fused_in_json
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.fusion.batch import Requests
from ulara.fusion.hits import first_texts
from ulara.ingest.intake import RequestGroup
from ulara.schemas.codec import encode_json
from ulara.schemas.messages import Message
from ulara.state.format import serialise

WRONG = [1.5, True, {"a": 1}, [[]], b"\xc1", msgpack.ExtType(1, b"x")]


def good(rng, name):
    pool = [*(f"doc-{n}" for n in range(8)), "é" * 20, 7, -300, 2**40]
    rankings = []
    for ranker in "ABC":
        items = rng.sample(pool, rng.randint(2, 8))
        scores = sorted((rng.random() for _ in items), reverse=True)
        encoded = msgpack.packb if rng.random() < 0.5 else list
        rankings.append({"ranker": ranker, "items": encoded(items), "scores": encoded(scores)})
    return {"request_id": name, "rankings": rankings}


def _cut_short(rng, message):
    whole = msgpack.packb(message)
    return whole[: rng.randrange(len(whole))]


def _wrong_type(rng, message):
    ranking = rng.choice(message["rankings"])
    holder, field = rng.choice(
        [(message, name) for name in ("request_id", "rankings", "stream", "expected")]
        + [(ranking, name) for name in ("ranker", "items", "scores", "ranks")]
    )
    holder[field] = rng.choice(WRONG)
    return msgpack.packb(message)


def _in_place_of(field, make):
    def spoil(rng, message):
        rng.choice(message["rankings"])[field] = "@hole@"
        return msgpack.packb(message).replace(msgpack.packb("@hole@"), make(rng))

    return spoil


def _false_length(rng):
    inside = rng.choice(
        [
            b"\xdd" + rng.randrange(3, 2**32).to_bytes(4) + b"\xa1a\xa1b",
            b"\x92\xa1a\xdb" + rng.randrange(2, 2**32).to_bytes(4) + b"b",
            b"\x92\xa1a" + bytes([rng.choice([0xBF, 0xD9, 0xDA, 0xCF, 0xD3, 0xCB])]),
            b"\x91\xa1a\xa1b",
            b"",
        ]
    )
    return msgpack.packb(inside)


def _not_finite(rng, message):
    ranking = rng.choice(message["rankings"])
    number = rng.choice([math.nan, math.inf, -math.inf])
    field = rng.choice(["ranks", "depth"])
    ranking.update(items=["a", "b"], scores=None)
    ranking[field] = [1, number] if field == "ranks" else number
    return msgpack.packb(message)


SPOILERS = [
    _cut_short,
    _wrong_type,
    _not_finite,
    _in_place_of("items", _false_length),
    _in_place_of("scores", _false_length),
    _in_place_of("items", lambda rng: b"\x91" * rng.choice([2, 50, 5000]) + b"\x01"),
    _in_place_of("items", lambda rng: b"\x91\xa2" + rng.choice([b"\xff!", b"a\xc3", b"\xc0\x80"])),
    _in_place_of("ranker", lambda rng: b"\xa2\xff\xfe"),
]


def with_one_list(message):
    """With a usable list beside the spoilt one, a message would be fused."""
    return message | {"rankings": message["rankings"][:1]}


def _without_examples(engine):
    """Which requests become an alert's examples depends on where the batches end."""
    saved = engine.snapshot()
    fields = {name: own for name, own in saved.fields.items() if "odd-requests:" not in name}
    return serialise(replace(saved, fields=fields))


def malformed_change_nothing(count):
    rng, disturbed, clean = random.Random(0), Pipeline(), Pipeline()
    for start in range(0, count, 200):
        sound = [good(rng, f"good-{start}-{n}") for n in range(10)]
        records = [rng.choice(SPOILERS)(rng, with_one_list(good(rng, "bad"))) for _ in range(200)]
        for message in sound:
            records.insert(rng.randrange(len(records) + 1), message)
        sound = [record for record in records if isinstance(record, dict)]
        assert disturbed.send(*records) == clean.send(*sound)
    assert len(disturbed.causes) == count
    assert _without_examples(disturbed.engine) == _without_examples(clean.engine)


def flipped_bytes_stay_in_bounds(count):
    """Some of these are still valid, and in the others one list at most is lost."""
    rng, pipeline = random.Random(1), Pipeline(method="ulara-robust", remembered_requests=count)
    for start in range(0, count, 50):
        messages = [good(rng, str(start + n)) for n in range(50)]
        for message in messages:
            ranking, field = rng.choice(message["rankings"]), rng.choice(["items", "scores"])
            inside = ranking[field]
            inside = bytearray(inside if isinstance(inside, bytes) else msgpack.packb(inside))
            for _ in range(rng.randint(1, 3)):
                inside[rng.randrange(len(inside))] = rng.randrange(256)
            ranking[field] = bytes(inside)
        for fused in pipeline.send(*messages):
            assert all(map(math.isfinite, fused["scores"]))
    assert 0 < pipeline.counts["dropped_lists"] < count
    assert (pipeline.counts["requests"], pipeline.causes) == (count, [])


def with_maps(rng):
    """A request's rankings, of maps that the kernel reads."""
    rankings = []
    for ranker in "AB":
        items = [
            {"id": rng.choice([n, f"doc-{n}"]), "far": n, "more": {"text": "é" * n, "of": [n, []]}}
            for n in rng.sample(range(40), rng.randint(1, 4))
        ]
        items = msgpack.packb(items) if rng.random() < 0.5 else items
        fields = {"distance": "far", "text": "more.text"}
        rankings.append({"ranker": ranker, "items": items, "fields": fields, "version": 2})
    return rankings


def flipped_maps_stay_in_bounds(count):
    """Whatever the kernel takes, a consumer can decode, and so can the readers of hits."""
    rng, engine, taken = random.Random(4), Pipeline().engine, 0
    batch, plan = engine.batch, engine.planner.plan("default")
    for _ in range(count):
        text = bytearray(msgpack.packb(with_maps(rng)))
        for _ in range(rng.randint(1, 2)):
            text[rng.randrange(len(text))] = rng.randrange(256)
        message = Message("r", Raw(bytes(text)))
        if not batch.load([message.rankings]) and batch.has_maps:
            request, taken = Requests(batch, 0, 1), taken + 1
            first_texts(request, message, 5)
            [fused] = fused_in_json(
                fuse_encoded(RequestGroup("default", request, [message], [0]), plan)
            )
            assert fused == encode_json(fuse_one(request, message, plan))
    assert count / 20 < taken < count


def flipped_outlines_stay_in_bounds(count):
    """No decoder stands before the kernel here, so maps and their keys are broken too."""
    rng, batch, refused = random.Random(2), Pipeline().engine.batch, 0
    for _ in range(count):
        text = bytearray(msgpack.packb(good(rng, "r")["rankings"]))
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(len(text))] = rng.randrange(256)
        cut = rng.randrange(1, len(text)) if rng.random() < 0.3 else None
        refused += bool(batch.load([Raw(bytes(text[:cut]))]))
    assert 0 < refused < count


def any_ranking(rng, ranker, longest):
    if rng.random() < 0.1:
        return {"ranker": ranker, "failed": True}
    spell = rng.choice([int, str, "{:060}".format])
    pool = rng.choice([3, longest + 1, 2**62])
    items = [
        spell(rng.randrange(pool)) for _ in range(rng.choice([longest, rng.randint(0, longest)]))
    ]
    scores = rng.choice([None, [1] * len(items), list(range(len(items), 0, -1))])
    ranks = rng.choice([None, None, [1] * len(items), list(range(2, len(items) + 2))])
    depth = rng.choice([None, None, 1, 10])
    items = [{"id": item} for item in items] if rng.random() < 0.3 else items
    return {"ranker": ranker, "items": items, "scores": scores, "ranks": ranks, "depth": depth}


def sound_shapes_stay_in_bounds(count):
    """Each batch starts in the smallest space, and outgrows it in some way or other."""
    rng = random.Random(3)
    for _ in range(count):
        pipeline = Pipeline(method=rng.choice(["ulara-robust", "ulara-add", "borda"]))
        lists, longest = rng.choice([1, 2, 9, 60, 256]), rng.choice([0, 1, 7, 64, 100, 2000])
        names = [f"{n:0{rng.choice([1, 256])}}" for n in range(lists)]
        messages = [
            {"request_id": n, "rankings": [any_ranking(rng, name, longest) for name in names]}
            for n in range(rng.randint(1, 1 + 9000 // (lists * (longest + 4))))
            if lists * longest < 10**5
        ]
        assert len(pipeline.send(*messages)) == len(messages), pipeline.causes


def bounds_are_checked():
    from ulara.kernels.parsing.parser import read

    buffers = Pipeline().engine.batch.buffers
    buffers.text[:] = b"\x91\x91\x82\xa6ranker\xa1A"
    try:
        read.run(buffers, 0, 0, len(buffers.text), 9, 9, 9)
    except IndexError:
        return
    raise AssertionError("reading past the text went unnoticed")


if __name__ == "__main__":
    bounds_are_checked()
    malformed_change_nothing(100_000)
    flipped_bytes_stay_in_bounds(30_000)
    flipped_outlines_stay_in_bounds(30_000)
    flipped_maps_stay_in_bounds(20_000)
    sound_shapes_stay_in_bounds(150)
