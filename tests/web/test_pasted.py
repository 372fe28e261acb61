import pytest

from ulara.schemas.codec import Decoder, unpacked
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
        "x:1: red shoes, u://b\r\n\r\n y :d,",
        'x:1: ["red shoes", "u://b"]\ny: "d"',
        '"x:1": ["red shoes", "u://b"],\n"y": ["d"]',
        '\ufeff{"x:1": ["red shoes", "u://b"], "y": {"d": 2}}',
        '[{"ranker": "x:1", "items": ["red shoes", "u://b"]}, {"ranker": "y", "items": ["d"]}]',
        '{"rankings": [{"ranker":"x:1","items":["red shoes","u://b"]},{"ranker":"y","items":["d"]}]}',
    ],
)
def test_every_form_gives_the_same_lists(text):
    read = request(text)
    assert {r.ranker: r.items for r in read.rankings} == {"x:1": ["red shoes", "u://b"], "y": ["d"]}
    assert (read.stream, read.top) == ("shown", None)


def test_only_a_comma_outside_quotes_separates_ids():
    assert request("dense: red shoes").rankings[0].items == ["red shoes"]
    assert request('dense: "red, blue", 5" nail').rankings[0].items == ["red, blue", '5" nail']


@pytest.mark.parametrize(
    "text",
    [
        "stream: web\ntop: 2\na: x",
        '{"stream": "web", "top": 2, "a": ["x"]}',
        '{"stream": "web", "top": 2, "rankings": [{"ranker": "a", "items": ["x"]}]}',
    ],
)
def test_a_pasted_stream_and_top_are_kept(text):
    read = request(text)
    assert (read.stream, read.top, len(read.rankings)) == ("web", 2, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "at least one"),
        (": a", "Line 1: write it as"),
        ("https://a.example/x", "Line 1: write it as"),
        ("a: x\na: y", "Line 2: “a” already has a line"),
        ('a: x\nb: ["a"', "Line 2: a closing bracket is missing"),
        ("a: ['x']", "Line 1: this is not JSON, from `'x'"),
        ('a: "x, y', "quotation mark"),
        ('["a", "b"]', "needs its ranker's name"),
        ("a: x\ntop: -1", "At `top`: expected a whole number >= 1"),
        ('{"a": 1}', "Ranker “a” needs a list"),
        ('{"a": ["\\ud800"]}', "half of a character"),
        ("[" * 100_000, "nested too deeply"),
        ('{"rankings": 3}', "At `rankings`: expected a list, got a whole number."),
        ('{"rankings": [{}]}', r"At `rankings\[0\]`: it lacks `ranker`."),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_in_plain_words(text, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        request(text)
