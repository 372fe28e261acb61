from functools import partial

import msgpack
import pytest

from tests.engine.drive import Pipeline, request
from ulara.ingest.deduplicator import Deduplicator
from ulara.schemas.codec import encode, encode_json
from ulara.schemas.messages import Message, Ranking


def test_only_identical_content_is_a_repeat(caplog):
    pipeline, first = Pipeline(), request(A="ab")
    others = [request(B="ab"), request(A="ba"), first | {"query": "q"}, first | {"stream": "s"}]
    assert len(pipeline.send(first, *others, first, *others)) == 5
    assert pipeline.counts == {"requests": 5, "repeated_requests": 5, "reused_names": 3}
    assert "name them all in `expected`" in caplog.text


def test_a_repeat_is_known_in_any_encoding_and_order_and_after_a_restart():
    pipeline = Pipeline()
    pipeline.send(request(7, A=[1, 2], B="b"))
    pipeline.restart()
    again = request("7", B="b", A=["1", "2"])
    again["rankings"][1]["items"] = msgpack.packb(["1", "2"])
    assert pipeline.send(again) == []


def test_streams_in_one_batch_keep_their_own_settings_and_order():
    pipeline = Pipeline(streams={"b": {"top": 1}})
    records = [request(str(n), A="xy") | {"stream": "ab"[n % 2]} for n in range(4)]
    fused = [
        (each["stream"], each["request_id"], each["items"]) for each in pipeline.send(*records)
    ]
    assert fused == [
        ("a", "0", ["x", "y"]),
        ("a", "2", ["x", "y"]),
        ("b", "1", ["x"]),
        ("b", "3", ["x"]),
    ]


def test_a_fused_message_is_plain_messagepack():
    assert Pipeline().send(request("ok", A="a"), request(A="a", B=None))[1] == {
        "request_id": "r",
        "stream": "default",
        "items": ["a"],
        "scores": [1 / 61],
        "method": "rrf",
        "weights_version": 0,
        "missing": ["B"],
    }


def test_feedback_is_not_a_request():
    pipeline = Pipeline()
    assert pipeline.send(request(A="ab") | {"judgments": {"a": 1}}) == []
    assert len(pipeline.send(request(A="ab"))) == 1


def test_the_memory_of_requests_is_bounded_and_checkpointed_in_small_pieces():
    recent, stored = Deduplicator(2000), {}
    for name in range(20_000):
        recent.add(name, b"12345678")
        if name % 100 == 99:
            changes = recent.changes()
            assert sum(len(value or b"") for value in changes.values()) < 13_000
            stored = {field: value for field, value in (stored | changes).items() if value}
    restored = Deduplicator(2000)
    restored.restore(stored)

    known = [name for name in range(20_000) if recent.marks(name)]
    assert 2000 <= len(known) <= 2600
    assert known[-1] == 19_999
    assert [name for name in range(20_000) if restored.marks(name)] == known


@pytest.mark.parametrize("is_json", [False, True])
@pytest.mark.parametrize("expected", [None, ["A", "B"]])
def test_null_stands_for_an_absent_field(is_json, expected):
    def with_nulls(kind, **fields):
        return dict.fromkeys({*kind.__struct_fields__} - {"format_version"}) | fields

    ranking = with_nulls(Ranking, ranker="A", items=["a", "b"])
    records = [
        with_nulls(Message, request_id="r", rankings=[ranking], expected=expected),
        with_nulls(Message, request_id="r", judgments={"b": 1}),
    ]
    pipeline = Pipeline()
    pipeline.decode = partial(pipeline.decode, json=is_json)
    request_record, feedback = map(encode_json if is_json else encode, records)
    fused = pipeline.send(request_record)
    pipeline.restart()
    fused += pipeline.wait(9) + pipeline.send(feedback, at=9)
    assert [(each["stream"], each["items"]) for each in fused] == [("default", ["a", "b"])]
    assert (pipeline.causes, pipeline.counts["feedback"]) == ([], 1)
