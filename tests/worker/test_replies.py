import asyncio
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.worker.deployment import address, eventually, parts, request, requests
from ulara import InvalidMessageError, NoAnswerError, Producer
from ulara.schemas.codec import encode_json
from ulara.schemas.config import load_config
from ulara.schemas.messages import Fused
from ulara.schemas.replies import ReplyAddress, ReplyTopics

BOTH = ["bm25", "dense"]


def test_python_callers_get_their_answers_in_every_way(deploy):
    deployment = deploy(join_deadline_ms=600_000, max_items=3)
    config = deployment.config
    deployment.reply_topic("replies")
    with Producer(config.kafka, prefix=config.prefix) as producer:
        with pytest.raises(NoAnswerError, match=r"no answer to 'early' in 0\.1 s"):
            producer.ask("early", {"bm25": ["a"]}, timeout=0.1)
        deployment.fuser()
        lists = {"bm25": ["a", "b"], "dense": ["b", "c"]}
        first = producer.ask("whole", lists, top=2, timeout=60)
        assert first.items == ["b", "a"]
        assert producer.ask("whole", lists, top=2, timeout=30) == first

        headers = producer.reply_headers("split")
        producer.publish("split", {"bm25": ["x"]}, expected=BOTH, headers=headers)
        producer.publish("split", {"dense": ["y"]}, expected=BOTH)
        assert sorted(producer.ask("split", timeout=30).items) == ["x", "y"]

        late = producer.ask("slow", {"bm25": ["x"]}, expected=BOTH, deadline_ms=20, timeout=30)
        assert late.missing == ["dense"]
        with pytest.raises(InvalidMessageError, match="came after its request was answered"):
            producer.ask("slow", {"dense": ["y"]}, expected=BOTH, timeout=30)
        with pytest.raises(InvalidMessageError, match="max_items"):
            producer.ask("long", {"bm25": list("abcde")}, timeout=30)
        with pytest.raises(InvalidMessageError, match="reply_headers"):
            producer.ask("unknown")

        async def ask_many():
            calls = (producer.ask_async(n, {"bm25": [f"d{n}"]}, timeout=30) for n in range(20))
            return await asyncio.gather(*calls)

        assert [each.items for each in asyncio.run(ask_many())] == [[f"d{n}"] for n in range(20)]
    eventually(lambda: len(deployment.read("fused")) >= 23)
    assert [each.request_id for each in deployment.read("fused")].count("whole") == 1


def test_a_bad_address_costs_only_its_own_reply(deploy, caplog):
    deployment = deploy(exactly_once=True, output_format="json")
    ours, foreign = deployment.reply_topic("replies.shop"), deployment.reply_topic("orders")
    places = [(foreign, 1), (deployment.topic, 0), (f"{ours}.missing", 0), (ours, 9), (ours, 1)]
    for number, (message, place) in enumerate(zip(requests(5), places, strict=True)):
        headers = address(*place, bytes([255, number]))
        deployment.producer.produce(deployment.topic, encode_json(message), headers=headers)
    deployment.producer.produce(deployment.topic, b"{", headers=address(ours, 1, b"bad"))
    deployment.publish([])
    (fuser := deployment.fuser(until_end=True)).wait()

    found = deployment.first_replies(ours)
    assert found.keys() == {b"\xff\x04", b"bad"}
    assert json.loads(found[b"\xff\x04"][2])["request_id"] == "r4"
    assert json.loads(found[b"bad"][2]) == {"error": found[b"bad"][1]["ulara_error"].decode()}
    assert deployment.first_replies(foreign) == {}
    assert (len(list(deployment.records("requests"))), len(list(deployment.records("fused")))) == (
        6,
        5,
    )
    assert fuser.worker.role.output.replies.sender.counts["failed"] == 4
    assert "is no reply topic" in caplog.text


def test_each_caller_of_an_open_join_is_answered_by_the_next_fuser(deploy):
    deployment = deploy(join_deadline_ms=600_000)
    topic, (first, second, last) = deployment.reply_topic("replies"), parts(request(0))
    deployment.publish([first], headers=address(topic, 1, b"one"))
    deployment.publish([second], headers=address(topic, 1, b"two"))
    deployment.fuse()
    deployment.delete_records()
    deployment.publish([last])
    deployment.fuse()
    found = deployment.first_replies(topic)
    answers = {name: msgspec.msgpack.decode(found[name][2], type=Fused) for name in found}
    assert answers == dict.fromkeys([b"one", b"two"], *deployment.read("fused"))


@given(
    st.sampled_from([b"", b"shop.", b"shop.replies", b"shop.replies.fused"]), st.binary(max_size=4)
)
def test_no_address_leads_outside_the_reply_topics(start, rest):
    topics = ReplyTopics(load_config(prefix="shop", fused_topic="shop.replies.fused"))
    try:
        topic, _ = topics.destination(ReplyAddress(start + rest, None, None))
    except InvalidMessageError:
        assert start + rest != b"shop.replies"
    else:
        assert topic.startswith("shop.replies")
        assert topic != "shop.replies.fused"
        assert topic.isascii()
        assert topic.isprintable()
