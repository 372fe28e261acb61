import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ulara.fusion.batch import Batch
from ulara.ingest.loading import Loader
from ulara.producer.packing import Packer
from ulara.schemas.codec import encode
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings


def pack(*rankings, request_id="r", **fields):
    return Packer(Settings()).pack(Message(request_id, rankings, **fields))


def test_a_packed_list_is_its_plain_encoding_in_a_bin():
    key, value = pack(Ranking("a", ["x", 7], [2.5, 1]), request_id=12)
    assert key == b"12"
    assert msgpack.unpackb(value)["rankings"] == [
        {"ranker": "a", "items": msgpack.packb(["x", 7]), "scores": msgpack.packb([2.5, 1])}
    ]


def test_arrays_and_packed_lists_give_the_same_record_as_python_lists():
    _, plain = pack(Ranking("a", [3, 1], [0.5, 0.25]))
    assert pack(Ranking("a", np.array([3, 1]), np.array([0.5, 0.25], "f4")))[1] == plain
    assert pack(*Decoder(Settings()).decode(plain).rankings)[1] == plain


@pytest.mark.parametrize(
    ("ranking", "cause"),
    [
        (Ranking("a"), "ranker 'a': it has no `items`"),
        (Ranking("a", "xy"), "`items` must be a list, not str"),
        (Ranking("a", {"x"}), "`items` must be a list, not set"),
        (Ranking("a", [None]), r"items\[0\] has no id"),
        (Ranking("a", [object()]), "ranker 'a': its items have no 'id'"),
        (Ranking("a", ["\ud800"]), r"ranker 'a': items\[0\] has no id"),
        (Ranking("a", ["é" * 1025]), r"items\[0\] is longer than max_id_bytes"),
        (Ranking("a", ["x"] * 10_001), "longer than max_items"),
        (Ranking("a", ["x"], [1, 2]), "1 items and 2 scores"),
        (Ranking("a", ["x", "y"], ranks=[2, 1]), "must never fall"),
        (Ranking("a", ["x"], failed=True), "marked as failed"),
        (Ranking("", []), r"rankings\[0\].ranker"),
        ({"ranker": "a"}, "must be a Ranking"),
    ],
)
def test_a_request_with_no_usable_list_is_refused_with_its_cause(ranking, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        pack(ranking)


def test_a_bad_envelope_is_refused_with_its_cause():
    with pytest.raises(InvalidMessageError, match="request_id"):
        pack(Ranking("a", []), request_id="")
    with pytest.raises(InvalidMessageError, match="'a': it has two lists"):
        pack(Ranking("a", []), Ranking("b", []), Ranking("a", []))
    with pytest.raises(InvalidMessageError, match="max_message_bytes"):
        pack(Ranking("a", []), query="q" * 2**24)


@st.composite
def rankings(draw):
    def mostly(good, bad):
        return st.integers(0, 11).flatmap(lambda n: bad if n == 11 else good)

    def column(values):
        size = draw(mostly(st.just(length), st.just(length + 1)))
        return draw(mostly(st.lists(values, min_size=size, max_size=size), st.none()))

    length = draw(st.integers(0, 4))
    odd = st.sampled_from([None, True, 1.5, b"x", [], "é" * 151, "x" * 300, -(2**63), "ڀ"])
    numbers = st.sampled_from([float("nan"), float("inf"), 1.7e308, 0, 2e9, True, "1"])
    return Ranking(
        draw(st.sampled_from("abcdef")),
        column(mostly(st.text(max_size=2) | st.integers(0, 300), odd)),
        column(mostly(st.floats(-9, 9), numbers)) if draw(st.booleans()) else None,
        ranks=column(mostly(st.integers(1, 2), numbers)) if draw(st.booleans()) else None,
        failed=draw(mostly(st.just(False), st.just(True))),
    )


LIMITS = Settings(max_items=4, max_id_bytes=300)
PACKER, DECODER = Packer(LIMITS), Decoder(LIMITS)


def digest_at_a_worker(value):
    batch = Batch(LIMITS)
    is_refused = Loader(LIMITS, None).many(batch, [DECODER.decode(value)])
    return None if is_refused else batch.buffers.requests["digest"][0]


@settings(max_examples=400)
@given(st.lists(rankings(), min_size=1, max_size=2))
def test_it_repairs_and_refuses_exactly_as_a_worker_would(lists):
    message = Message("r", lists)
    try:
        _, value = PACKER.pack(message)
    except InvalidMessageError:
        assert digest_at_a_worker(encode(message)) is None
    else:
        assert digest_at_a_worker(value) == digest_at_a_worker(encode(message))
        assert not Batch(LIMITS).load([DECODER.decode(value).rankings])
