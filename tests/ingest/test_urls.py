from urllib.parse import quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ulara import Aggregator
from ulara.ingest.urls import _parsed_key, url_key

PAGE = "https://example.org/caf%C3%A9_(x)?q=a+b"


@pytest.mark.parametrize(
    "spelling",
    [
        "http://example.org/caf%C3%A9_(x)?q=a+b",
        "HTTPS://WWW.Example.ORG:443/caf%c3%a9_%28x%29?q=a%20b",
        "https://example.org/café_(x)?q=a+b#part",
        "https://example.org/%63af%C3%A9_(x)?utm_source=feed&q=a+b&gclid=1",
        "https://example.org/caf%C3%A9_(x)/?q=a+b",
        "https://example.org/caf%C3%A9_(x)?q=a+b#/",
        "https://example.org/caf%C3%A9_(x)?q=a+b#:~:text=tea",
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
        ("https://example.org/#/install", "https://example.org/#/config"),
        ("https://example.org/#!install", "https://example.org/#!config"),
        ("https://example.org/#/install", "https://example.org/"),
        ("https://example.org/#/install", "https://example.org/install"),
        ("https://example.org/#/item?id=1", "https://example.org/#/item?id=2"),
        ("doc#1", "doc#2"),
        ("Doc", "doc"),
    ],
)
def test_different_things_stay_apart(one, other):
    assert url_key(one) != url_key(other)


def test_an_app_s_route_is_compared_as_a_path_is():
    spelt = "http://example.org#/install/?utm_source=x:~:text=pip"
    assert url_key(spelt) == url_key("https://example.org/#/install")


@settings(max_examples=500)
@given(
    st.sampled_from(["http://", "https://www.", "https://www.www."]),
    st.sampled_from(["a.org", "a-1.b.c", "org", "0x7f.1", "A.org"]),
    st.lists(st.sampled_from([*"//a.~(:@+%??##&=!'\"<` \\é", "%2e", "%41", "utm_a="])).map("".join),
)
def test_the_shortcut_for_simple_urls_gives_the_parser_s_key(start, host, path):
    assert url_key(url := f"{start}{host}/{path}") == _parsed_key(url)


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ("http://example.org/a?utm_source=x#:~:text=tea", "https://example.org/a"),
        ("http://example.org/a", "https://example.org/a/"),
        ("https://example.org/a?utm_source=x", "https://example.org/a"),
        ("https://example.org/a#:~:text=tea", "https://example.org/a"),
        ("https://example.org/a?gclid=1#top", "http://example.org/a"),
    ],
)
def test_the_cleanest_spelling_comes_out_though_it_was_placed_lower(worse, better):
    aggregator = Aggregator(method="rrf", identity="url")
    assert aggregator.fuse({"A": [worse], "B": ["other", better]}).items == [better, "other"]
    hits = {"A": [{"id": worse}], "B": [{"id": "other"}, {"id": better}]}
    assert aggregator.fuse(hits).hits == [{"id": better}, {"id": "other"}]


def test_of_equally_clean_spellings_the_best_placed_comes_out_and_only_where_asked():
    aggregator = Aggregator(method="rrf", streams={"web": {"identity": "url"}})
    lists = {"A": ["other", "https://www.example.org/a"], "B": ["https://example.org/a/", 5]}
    assert aggregator.fuse(lists, stream="web").items == ["https://example.org/a/", "other", "5"]
    assert len(aggregator.fuse(lists).items) == 4


def test_a_list_with_bad_items_is_still_merged():
    lists = {
        "A": ["http://a.org/", None, [], "https://a.org/" + "x" * 3000],
        "B": ["https://a.org"],
    }
    assert Aggregator(identity="url").fuse(lists).items == ["https://a.org"]


def test_every_spelling_of_a_byte_in_a_query_has_one_key():
    for byte in range(256):
        expected = f"http://example.org?q={quote_plus(bytes([byte]))}&n=1"
        for escape in (f"%{byte:02X}", f"%{byte:02x}"):
            for tail in ("", "&", "&GCLID=1", "&utm_id"):
                assert url_key(f"https://example.org/?q={escape}&n=1{tail}") == expected
