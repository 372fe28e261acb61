import pytest

from ulara import Aggregator, InvalidMessageError
from ulara.ingest.urls import url_key

PAGE = "https://example.org/caf%C3%A9_(x)?q=a+b"


@pytest.mark.parametrize(
    "spelling",
    [
        "http://example.org/caf%C3%A9_(x)?q=a+b",
        "HTTPS://WWW.Example.ORG:443/caf%c3%a9_%28x%29?q=a%20b",
        "https://example.org/café_(x)?q=a+b#part",
        "https://example.org/%63af%C3%A9_(x)?utm_source=feed&q=a+b&gclid=1",
    ],
)
def test_spellings_of_one_page_share_a_key(spelling):
    assert url_key(spelling) == url_key(PAGE)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("https://example.org/a", "https://example.org/A"),
        ("https://example.org/a/b", "https://example.org/a%2Fb"),
        ("https://example.org/?id=1", "https://example.org/?id=2"),
        ("https://example.org/?a=%FF", "https://example.org/?a=%FE"),
        ("https://example.org/?a=1&b=2", "https://example.org/?a=1%26b=2"),
        ("https://example.org/", "https://example.org:8443/"),
        ("https://example.org/", "https://blog.example.org/"),
        ("https://example.org/", "ftp://example.org/"),
        ("doc#1", "doc#2"),
        ("Doc", "doc"),
    ],
)
def test_different_things_stay_apart(one, other):
    assert url_key(one) != url_key(other)


def test_the_best_placed_original_comes_out_and_only_where_asked():
    aggregator = Aggregator(method="rrf", streams={"web": {"identity": "url"}})
    tracked = "https://www.example.org/a?utm_source=x#top"
    lists = {"A": ["other", "http://example.org/a"], "B": [tracked, 5]}
    assert aggregator.fuse(lists, stream="web").items == [tracked, "other", "5"]
    assert len(aggregator.fuse(lists).items) == 4


def test_bad_lists_are_still_refused():
    with pytest.raises(InvalidMessageError, match=r"items\[1\]"):
        Aggregator(identity="url").fuse({"A": ["http://a.org/", None], "B": ["https://a.org"]})
