import json

import pytest

from ulara.schemas.codec import unpacked
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.limits import Limits
from ulara.web.pasted import pasted_request


def request(text):
    read = pasted_request(text, "shown", Decoder(Limits(), str))
    read.rankings = list(map(unpacked, read.rankings))
    return read


@pytest.mark.parametrize(
    "text",
    [
        "x:1: a:12, u://b\r\n\r\n y : d,",
        '\ufeff{"x:1": ["a:12", "u://b"], "y": {"d": 2}}',
        '{"rankings": [{"ranker":"x:1","items":["a:12","u://b"]},{"ranker":"y","items":["d"]}]}',
    ],
)
def test_every_form_gives_the_same_lists(text):
    read = request(text)
    assert {r.ranker: r.items for r in read.rankings} == {"x:1": ["a:12", "u://b"], "y": ["d"]}
    assert (read.stream, read.top) == ("shown", None)


@pytest.mark.parametrize(
    "ids", ["'a', 'b'", '"a"', "a;b", "a b", "a|b", "a:0.9", "[a, b]", "a (3)"]
)
def test_a_line_takes_only_plain_ids_and_json_takes_any(ids):
    with pytest.raises(InvalidMessageError, match=r"Line 2: is “.*” one id\?"):
        request(f"bm25: a\ndense: {ids}")
    assert request(json.dumps({"dense": [ids]})).rankings[0].items == [ids]


def test_a_whole_request_keeps_its_stream_and_top():
    read = request('{"stream": "web", "top": 2, "rankings": [{"ranker": "a", "items": ["x"]}]}')
    assert (read.stream, read.top, len(read.rankings)) == ("web", 2, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "at least one"),
        (": a", "Line 1: write it as"),
        ("https://a.example/x", "Line 1: write it as"),
        ("a: x\na: y", "“a” is named twice"),
        ('{"a": ["x"], "b": ["y"], "a": ["z"]}', "“a” is named twice"),
        ('{"rankings": [{"ranker": "a", "items": ["x"], "items": []}]}', "“items” is named twice"),
        ('{"a": ["x"],\n"b": ["a"', "Line 2: a closing bracket is missing"),
        ("{'a': ['x']}", "Line 1: this is not JSON, from `'a'"),
        ('["a", "b"]', "its ranker's name"),
        ("a: x\ntop: 2", "To set `top`, paste a whole request"),
        ('{"top": -1, "rankings": [{"ranker": "a"}]}', "At `top`: expected a whole number >= 1"),
        ('{"a": 1}', "Ranker “a” needs a list"),
        ('{"a": ["\\ud800"]}', "half of a character"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"rankings": 3}', "At `rankings`: expected a list, got a whole number."),
        ('{"rankings": [{}]}', r"At `rankings\[0\]`: it lacks `ranker`."),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_in_plain_words(text, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        request(text)
