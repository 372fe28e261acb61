import pytest

from ulara.schemas.codec import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.limits import Limits
from ulara.web.pasted import pasted_request


def read(text):
    return {r.ranker: r.items for r in pasted_request(text, Decoder(Limits(), str)).rankings}


@pytest.mark.parametrize(
    "text",
    [
        "x:1: a, u://b\r\n\r\n y :d,",
        "x:1: a u://b\ny: d",
        '{"x:1": ["a", "u://b"], "y": {"d": 2}}',
        '{"rankings": [{"ranker": "x:1", "items":["a","u://b"]}, {"ranker":"y", "items":["d"]}]}',
    ],
)
def test_every_form_gives_the_same_lists(text):
    assert read(text) == {"x:1": ["a", "u://b"], "y": ["d"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [(" ", "at least one"), (": a", "line 1"), ('{"a": ', "truncated"), ('{"a": 1}', "ranker 'a'")],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        read(text)
