"""The kernel reads encoded maps as the Python readers do, or else leaves them to those."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from tests.engine.drive import Pipeline
from ulara import InvalidMessageError
from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.fusion.batch import Batch
from ulara.ingest.intake import RequestGroup
from ulara.ingest.loading import Loader
from ulara.schemas.codec import encode_own
from ulara.schemas.decoder import Decoder
from ulara.schemas.repair import repair
from ulara.schemas.settings import Settings

ODD = st.sampled_from([None, "", "0.5", True, 1.5, [], {}, b"x", {1: 2}, msgpack.ExtType(1, b"x")])
OTHER = st.recursive(
    st.text(max_size=40) | st.integers(-300, 300) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "é"]), inner)
    ),
    max_leaves=3,
)
SCORE_NAMES = ["score", "_score", "_distance", "distance", "far"]
FIELDS = [{"id": "sku"}, {"distance": "far"}, {"score": "far", "text": "a.b"}, {"id": ["id"]}]


def mostly(good):
    return st.integers(0, 30).flatmap(lambda n: ODD if n == 30 else good)


@st.composite
def rankings(draw, ranker):
    ids = draw(st.lists(mostly(st.sampled_from(["a", "b", "é" * 9, "7", 7, -1])), max_size=4))
    names = draw(st.lists(st.sampled_from(SCORE_NAMES), max_size=2))
    items = [
        {"more": draw(mostly(OTHER)), "id": item, "sku": f"sku-{item}"}
        | {name: draw(mostly(st.just(9.5 - place) | st.just(place))) for name in names}
        for place, item in enumerate(ids)
    ]
    own = st.sampled_from(
        [
            *[{}] * 3,
            *({"fields": each} for each in FIELDS),
            {"items": ids},
            {"items": msgpack.packb(items)},
            {"scores": [1.0] * len(ids), "version": "v2", "depth": 2},
            {"min_score": 8, "lower_is_better": False},
        ]
    )
    return {"ranker": ranker, "items": items} | draw(own)


@pytest.mark.parametrize("fields", [{}, {"id": "sku"}])
def test_the_kernel_and_python_read_maps_alike(fields):
    own = Settings(fields=fields)
    engine, decode, spare = LocalEngine(own), Decoder(own, opens=False).decode, Batch(own)
    batch, plan, loader, by_kernel = engine.batch, engine.planner.plan("s"), Loader(own, None), []

    def answer(message):
        request = loader.one(batch, message)
        spare.one(Raw(request.batch.plain([request.first])[0]))
        assert spare.digests[0] == batch.digests[0]
        [encoded] = fuse_encoded(RequestGroup("default", request, [message], [0]), plan)
        fused = msgpack.unpackb(encoded, strict_map_key=False)
        singly = encode_own(fuse_one(request, message, plan))
        assert fused == msgpack.unpackb(singly, strict_map_key=False)
        return fused, batch.digests[0]

    @settings(max_examples=150)
    @given(st.tuples(rankings("B"), rankings("A")))
    def check(lists):
        value = msgpack.packb({"request_id": "r", "rankings": lists})
        try:
            repair(opened := decode(value), own)
        except InvalidMessageError:
            with pytest.raises(InvalidMessageError):
                answer(decode(value))
            return
        expected = answer(opened)
        assert answer(decode(value)) == expected
        by_kernel.append(batch.has_maps)

    check()
    assert sum(by_kernel) > 15


def test_usual_maps_are_read_at_the_first_try_and_their_texts_are_not_stored(monkeypatch):
    monkeypatch.delattr("ulara.ingest.loading.repair")
    hits = [{"id": n, "score": -n, "text": "Bancha " * 50} for n in range(300)]
    pipeline = Pipeline()
    sent = [{"request_id": n, "rankings": [{"ranker": "A", "items": hits}]} for n in range(20)]
    assert [fused["hits"] for fused in pipeline.send(*sent)] == [hits] * 20
    pipeline.send({"request_id": 7, "judgments": {"3": 1, "0": 0}})
    assert pipeline.counts["feedback"] == 1
    assert b"Bancha" not in pipeline.engine.save()


def test_a_map_that_a_consumer_could_not_decode_is_not_passed_on():
    lists = [
        {"ranker": "A", "items": [{"id": "a", "text": "good ?"}]},
        {"ranker": "B", "items": ["b"]},
    ]
    record = msgpack.packb({"request_id": "r", "rankings": lists}).replace(b"?", b"\xff")
    [fused] = Pipeline().send(record)
    assert (fused["items"], fused["missing"]) == (["b"], ["A"])
