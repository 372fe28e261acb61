import math

import msgpack
import pytest

from ulara import InvalidMessageError, Ranking
from ulara.schemas.codec import encode, packed, unpacked
from ulara.schemas.decoder import Decoder
from ulara.schemas.limits import Limits
from ulara.schemas.messages import Message

DECODER = Decoder(Limits(max_rankers=2, max_id_bytes=10, max_message_bytes=10_000))
GOOD = {"request_id": "r", "rankings": [{"ranker": "A", "items": ["a"]}]}


def test_plain_packed_and_json_lists_hold_the_same():
    ranking = Ranking("A", ["a", "7"], [2.0, 1.0], ranks=[1.0, 3.0])
    line = b"""{"request_id": 1, "user": "u",
        "rankings": [{"ranker": "A", "items": ["a", 7], "scores": [2, 1], "ranks": [1, 3]}]}"""
    messages = [DECODER.decode(encode(Message("1", [each]))) for each in (ranking, packed(ranking))]
    for message in [*messages, DECODER.decode(line, json=True)]:
        [read] = map(unpacked, message.rankings)
        assert (message.request_id, message.stream) == ("1", "default")
        assert (read.items, read.scores, read.ranks) == (["a", "7"], [2, 1], [1, 3])


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_a_time_may_be_in_smaller_units_than_seconds(per_second):
    message = GOOD | {"time": 1_700_000_000 * per_second}
    assert DECODER.decode(msgpack.packb(message)).time == 1_700_000_000


def test_json_without_its_header_is_told_so():
    with pytest.raises(InvalidMessageError, match="content-type: application/json"):
        DECODER.decode(b'{"request_id": "r"}')


def test_integer_ids_in_feedback_become_text():
    judged = DECODER.decode(msgpack.packb({"request_id": "r", "judgments": {7: 1}}))
    shown = DECODER.decode(msgpack.packb({"request_id": "r", "shown": [7, "a"], "clicks": [7]}))
    assert (judged.judgments, shown.shown, shown.clicks) == ({"7": 1}, ["7", "a"], ["7"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"request_id": ""}, r"\$.request_id"),
        ({"request_id": "x" * 11}, r"\$.request_id"),
        ({"rankings": []}, "no rankings, judgments, scores or clicks"),
        ({"rankings": GOOD["rankings"] * 3}, "more lists than max_rankers, 2"),
        ({"rankings": [{"items": []}]}, r"`ranker` - at `\$.rankings\[0\]`"),
        ({"time": math.nan}, r"\$.time"),
        ({"judgments": {"a": math.inf}}, r"\$.judgments"),
        ({"judgments": {"a" * 11: 1}}, "over 10 bytes"),
        ({"judgments": {}, "shown": []}, "not both"),
        ({"format_version": 2}, "format_version is 2"),
        ({"query": "x" * 10_000}, "max_message_bytes is 10000"),
    ],
)
def test_an_error_names_the_cause_and_the_field(change, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        DECODER.decode(msgpack.packb(GOOD | change))
