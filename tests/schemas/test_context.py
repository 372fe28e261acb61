import json
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from ulara import Aggregator, InvalidMessageError, Ranking
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Intake
from ulara.learning.distinct import query_keys
from ulara.producer.packing import Packer
from ulara.schemas.context import checked_context, query_key
from ulara.schemas.decoder import Decoder
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings
from ulara.schemas.versions import version_hash

SETTINGS = Settings()
DECODERS = [Decoder(SETTINGS), Decoder(SETTINGS, opens=False)]
LISTS = {"bm25": ["a", "b"], "dense": ["b", "c"]}
TOO_MANY = dict.fromkeys(map(str, range(33)), 1)
NAMES = st.text("abé", min_size=1, max_size=3)
VALUES = st.recursive(
    st.text() | st.integers(-9, 9) | st.booleans() | st.just("x" * 300),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


def admitted(*messages):
    intake = Intake(SETTINGS, Batch(SETTINGS))
    return intake.admit(messages, [0.0] * len(messages)), intake.counts


def every_decoding(message):
    for decoder in DECODERS:
        yield decoder.decode(msgpack.encode(message))
        yield decoder.decode(json.dumps(message).encode(), json=True)


@given(st.dictionaries(NAMES, VALUES, min_size=1, max_size=4))
def test_a_context_has_one_key_in_any_order_and_however_often_it_is_checked(context):
    checked, backwards = checked_context(context), checked_context(dict([*context.items()][::-1]))
    assert checked_context(checked) == checked
    assert query_key("tea", checked) == query_key("tea", backwards) != query_key("tea", None)
    assert all(len(value) <= 256 for value in checked.values())


def test_keys_that_were_stored_stay_valid():
    assert query_key("tea", None) == query_key("tea", {}) == xxh3_64_intdigest(b"tea")
    assert query_key("tea", {"a": "1"}) == xxh3_64_intdigest(
        b"tea", xxh3_64_intdigest(b"\x81\xa1a\xa11")
    )
    assert query_key(None, {"a": "1"}) == 0
    plain, german = query_keys([Message("", query="tea", context=c) for c in (None, {"l": "de"})])
    assert plain == xxh3_64_intdigest(b"tea") % 2**32 != german


def test_values_become_text_and_long_ones_stay_distinct():
    values = [7, 7.0, np.int64(7), "7", True, UUID(int=0), {"b": {2, 1}, "a": None}]
    assert [checked_context({"x": value})["x"] for value in values] == [
        *"7777",
        "true",
        str(UUID(int=0)),
        '{"a":null,"b":[1,2]}',
    ]
    assert checked_context({"x": "a" * 999 + "1"}) != checked_context({"x": "a" * 999 + "2"})


@pytest.mark.parametrize(
    "context",
    ["de", ["de"], {1: "x"}, {"a=b": "x"}, {"": "x"}, {"x": object()}, {"x": "\ud800"}, TOO_MANY],
)
def test_a_caller_hears_of_an_unusable_context(context):
    aggregator = Aggregator()
    for call in (aggregator.fuse, aggregator.learn):
        with pytest.raises(InvalidMessageError, match="`context`"):
            call(LISTS, context=context)
    with pytest.raises(InvalidMessageError, match="`context`"):
        Packer(SETTINGS).pack(Message("r", [Ranking("a", ["x"])], context=context))


@pytest.mark.parametrize(
    ("versions", "cause"),
    [
        ({"dnese": "v2"}, "'dnese', which is not among the request's rankers: 'bm25', 'dense'"),
        ({"dense": ["v2"]}, "ranker 'dense': a version must be"),
        ({"dense": "v" * 257}, "up to 256"),
        ("v2", "must map rankers"),
    ],
)
def test_a_caller_hears_of_unusable_versions(versions, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        Aggregator().fuse(LISTS, versions=versions)


def test_versions_leave_the_callers_rankings_alone():
    rankings = [Ranking("dense", ["a"])]
    Aggregator().fuse(rankings, versions={"dense": "v2"})
    assert rankings == [Ranking("dense", ["a"])]


@pytest.mark.parametrize("items", [["x"], [{"id": "x"}]])
def test_the_kernel_gets_versions_and_verdicts_in_every_format(items):
    rankings = [
        {"ranker": "a", "items": items, "version": "vé2", "off_topic": 2},
        {"ranker": "b", "items": items, "version": 3, "off_topic": 0},
        {"ranker": "c", "items": items, "version": None},
        {"ranker": "d", "failed": True, "version": "canary"},
    ]
    sent = {"request_id": "r", "rankings": rankings, "context": {"user": 7}}
    for decoded in every_decoding(sent):
        for message in (decoded, DECODERS[1].decode(Packer(SETTINGS).pack(decoded)[1])):
            (group,) = admitted(message)[0].groups
            versions = list(map(group.requests.version, range(4)))
            assert versions == ["vé2", "3", None, "canary"]
            assert group.requests.lists["version"].tolist() == list(map(version_hash, versions))
            assert group.requests.lists["off_topic"].tolist() == [2, 0, -1, -1]
            assert message.context == {"user": "7"}


@pytest.mark.parametrize("own", [["a", 1], {"a=b": {"c": 1}}, "x" * 300])
def test_a_message_with_fields_of_its_own_under_these_names_opens_whole(own):
    ranking = {"ranker": "a", "items": ["x", "y"], "version": own, "off_topic": own}
    sent = {"request_id": "r", "rankings": [ranking], "context": own, "probe": own}
    for message in every_decoding(sent):
        assert (message.context, message.probe) == (None, False)
        assert Aggregator().process(message).items == ["x", "y"]


def test_a_join_keeps_the_context_and_each_parts_version():
    parts = [
        Message("r", [Ranking(name, ["x"], version=version)], expected=["a", "b"], context=context)
        for name, version, context in [("a", "v1", None), ("b", "v2", {"locale": "de"})]
    ]
    (group,) = admitted(*parts)[0].groups
    assert group.messages[0].context == {"locale": "de"}
    assert [group.requests.version(0), group.requests.version(1)] == ["v1", "v2"]


def test_a_request_in_another_context_is_no_repeat():
    aggregator = Aggregator()
    for context in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2}, None):
        aggregator.learn(LISTS, request_id="r", query="tea", context=context)
    assert aggregator.counts() == {"requests": 3, "repeated_requests": 1, "reused_names": 2}


@pytest.mark.parametrize("store_queries", [True, False])
def test_labels_of_one_text_in_two_contexts_are_kept_apart(tmp_path, store_queries):
    with Aggregator(state=tmp_path / "state", store_queries=store_queries) as aggregator:
        for user in ("user-one", "user-two", "user-one"):
            fused = aggregator.fuse(LISTS, query="tea", context={"user": user}, learn=True)
            aggregator.feedback(fused.request_id, scores={"a": 1, "c": 0})
        counts = aggregator.counts()
    assert (counts["feedback"], counts["repeated_feedback"]) == (2, 1)
    assert (b"user-one" in (tmp_path / "state").read_bytes()) is store_queries
