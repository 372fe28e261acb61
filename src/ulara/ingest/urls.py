"""Deciding when two URLs name the same page, and which of its spellings to return."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any
from urllib.parse import quote_from_bytes, quote_plus, unquote_to_bytes

import ada_url
from msgspec import DecodeError
from msgspec.structs import replace

from ulara.schemas.codec import as_list
from ulara.schemas.messages import Ranking

_PARTS = ("protocol", "host", "username", "password", "pathname", "search", "hash")
_LONGEST_CACHED, _MOST_CACHED = 256, 2**16
_TRACKING = (
    r"(?i:utm_|mtm_|_hs|mc_|(?:_ga|_gl|dclid|fbclid|gad_source|gbraid|gclid|gclsrc|igshid"
    r"|mkt_tok|msclkid|srsltid|ttclid|twclid|wbraid|yclid)(?:=|\Z))"
)
_PUNCTUATION = "!$&'()*+,:;=@"
_TEXT_DIRECTIVE = ":~:"
_HOST = r"https?://(?:www\.)?+((?:[a-z0-9-]++\.)++[a-z]++"
# Most URLs have nothing to decode, resolve or drop, and the first pattern finds their key. Most
# of the rest have a plain host and no dot segments, and the second splits them without a parser.
_simple = re.compile(
    rf"{_HOST}(?:/[\w~{_PUNCTUATION}-][\w.~{_PUNCTUATION}-]*+)*+)/?", re.ASCII
).fullmatch
_plain = re.compile(
    rf"{_HOST})((?:/(?!\.|%2[eE])[\w.%~{_PUNCTUATION}-]*+)*+)(?:\?([!\"$-~]*+))?(?:#([!-~]*+))?",
    re.ASCII,
).fullmatch
# A pair needs no recoding if it escapes, in capitals, just the bytes that `quote_plus` does.
_ESCAPE = r"%(?!2[0DE]|3[0-9]|[46][1-9A-F]|5[0-9AF]|7[0-9AE])[0-9A-F]{2}"
_PAIR = rf"[\w.~-]++=(?:[\w.~+-]++|{_ESCAPE})*+"
_simple_pair = re.compile(_PAIR, re.ASCII).fullmatch
_simple_query = re.compile(rf"(?:(?!{_TRACKING}){_PAIR}(?:&(?!\Z)|\Z))*+", re.ASCII).fullmatch
_tracks = re.compile(_TRACKING, re.ASCII).match
_simple_path = re.compile(rf"[\w./~{_PUNCTUATION}-]*+", re.ASCII).fullmatch


class _Keys(dict[Any, Any]):
    """The keys of recent ids. An integer is its own key."""

    def __missing__(self, item: Any) -> Any:
        if not isinstance(item, str):
            return item
        if "?" not in item and (found := _simple(item)):
            key = f"http://{found[1]}"
        else:
            key = _key(*found.groups("")) if (found := _plain(item)) else _parsed_key(item)
        if len(item) <= _LONGEST_CACHED:
            if len(self) >= _MOST_CACHED:
                self.clear()
            self[item] = key
        return key


known_keys = _Keys()
_key_of = known_keys.__getitem__


def url_key(item: str) -> str:
    """Return the same text for all the spellings of a web address. Any other id is its own key.

    >>> url_key("https://www.example.org/tea/?utm_source=x#brewing")
    'http://example.org/tea'
    """
    key: str = _key_of(item)
    return key


def _parsed_key(item: str) -> str:
    try:
        url = ada_url.parse_url(item, attributes=_PARTS)
    except ValueError:
        return item
    if url["protocol"] not in {"http:", "https:"}:
        return item
    user = f"{url['username']}:{url['password']}@" if url["username"] or url["password"] else ""
    host = url["host"].removeprefix("www.")
    return _key(user + host, url["pathname"], url["search"][1:], url["hash"][1:])


def _key(host: str, path: str, query: str, fragment: str) -> str:
    key = f"http://{host}{_normalised(path, query)}"
    if fragment and (route := _route(fragment)):
        route = _normalised(*route.partition("?")[::2])
        return f"{key}#{route}" if route else key
    return key


def _route(fragment: str) -> str:
    """A fragment that starts with `/` or `!` names an app's page. Any other is a place in one."""
    if not fragment.startswith(("/", "!")):
        return ""
    return "/" + fragment.partition(_TEXT_DIRECTIVE)[0].removeprefix("!").removeprefix("/")


def _normalised(path: str, query: str) -> str:
    if not _simple_path(path := path.rstrip("/")):
        # Each segment is decoded alone, so that an encoded slash stays apart from a real one.
        path = "/".join(
            each if _simple_path(each) else quote_from_bytes(unquote_to_bytes(each), _PUNCTUATION)
            for each in path.split("/")
        )
    if not _simple_query(query):
        pairs = [
            pair if _simple_pair(pair) else _recoded(pair) for pair in query.split("&") if pair
        ]
        query = "&".join([pair for pair in pairs if not _tracks(pair)])
    return f"{path}?{query}" if query else path


def _recoded(pair: str) -> str:
    name, _, value = pair.replace("+", " ").partition("=")
    return f"{quote_plus(unquote_to_bytes(name))}={quote_plus(unquote_to_bytes(value))}"


def _cleanness(url: str) -> tuple[int, bool]:
    """Plain HTTP, tracking and a jump within the page each count against a spelling."""
    is_secure, fragment = url[:6].lower() == "https:", url.partition("#")[2]
    pairs = url.partition("?")[2].split("&") if "?" in url else ()
    is_tracked = any(map(_tracks, pairs))
    jumps = "#" in url and (_TEXT_DIRECTIVE in fragment or not _route(fragment))
    return is_secure - is_tracked - jumps, is_secure


def unify_urls(rankings: Sequence[Ranking]) -> Sequence[Ranking]:
    """Give each page one of its spellings: the cleanest, and of those the best placed."""
    try:
        lists = [
            items if type(items := ranking.items) is list else as_list(items) or []
            for ranking in rankings
        ]
        spellings = set(chain.from_iterable(lists))
    except (DecodeError, TypeError, ValueError, RecursionError, OverflowError):
        return rankings  # The kernel refuses such lists, and they come back once repaired.
    pages = dict(zip(map(_key_of, spellings), spellings, strict=True))
    if len(pages) == len(spellings):
        return rankings
    rivals: dict[str, list[str]] = {}
    for spelling in spellings.difference(pages.values()):
        rivals.setdefault(key := _key_of(spelling), [pages[key]]).append(spelling)
    chosen = _chosen(list(rivals.values()), lists)
    return [
        replace(ranking, items=list(map(chosen.get, items, items))) if items else ranking
        for ranking, items in zip(rankings, lists, strict=True)
    ]


def _chosen(rivals: list[list[str]], lists: list[list[Any]]) -> dict[Any, Any]:
    """Map every rival spelling to the one that stands for its page."""
    places = dict.fromkeys(chain.from_iterable(rivals), max(map(len, lists)))
    for items in lists:
        for place, item in enumerate(items):
            if item in places and place < places[item]:
                places[item] = place
    chosen: dict[str, str] = {}
    for urls in rivals:
        best = max((_cleanness(url), -places[url], url) for url in urls)[-1]
        chosen |= dict.fromkeys(urls, best)
    return chosen
