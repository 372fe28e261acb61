"""Deciding when two URLs name the same page, and which of its spellings to return."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, quote_from_bytes, unquote_to_bytes, urlencode

import ada_url
from msgspec.structs import replace

from ulara.schemas.codec import as_list
from ulara.schemas.messages import Ranking

_PARTS = ("protocol", "host", "username", "password", "pathname", "search", "hash")
_LONGEST_CACHED, _MOST_CACHED = 256, 2**16
_TRACKING_PREFIXES = ("utm_", "mtm_", "_hs", "mc_")
_TRACKING = frozenset(
    {"_ga", "_gl", "dclid", "fbclid", "gad_source", "gbraid", "gclid", "gclsrc", "igshid"}
    | {"mkt_tok", "msclkid", "srsltid", "ttclid", "twclid", "wbraid", "yclid"}
)
_PUNCTUATION = "!$&'()*+,:;=@"
_TEXT_DIRECTIVE = ":~:"
# Most URLs have nothing to decode, resolve or drop, and this finds their key without a parser.
_simple = re.compile(
    r"https?://(?:www\.)?+((?:[a-z0-9-]++\.)++[a-z]++"
    rf"(?:/[\w~{_PUNCTUATION}-][\w.~{_PUNCTUATION}-]*+)*+)/?",
    re.ASCII,
).fullmatch


class _Keys(dict[Any, Any]):
    """The keys of recent ids. An integer is its own key."""

    def __missing__(self, item: Any) -> Any:
        if not isinstance(item, str):
            return item
        key = f"http://{found[1]}" if (found := _simple(item)) else _parsed_key(item)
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
    page = _normalised(url["pathname"], url["search"][1:])
    path, _, query = _route(url["hash"][1:]).partition("?")
    route = _normalised(path, query) if path else ""
    return f"http://{user}{url['host'].removeprefix('www.')}{page}{route and '#'}{route}"


def _route(fragment: str) -> str:
    """A fragment that starts with `/` or `!` names an app's page. Any other is a place in one."""
    if not fragment.startswith(("/", "!")):
        return ""
    return "/" + fragment.partition(_TEXT_DIRECTIVE)[0].removeprefix("!").removeprefix("/")


def _normalised(path: str, query: str) -> str:
    # Each segment is decoded alone, so that an encoded slash stays apart from a real one.
    segments = map(unquote_to_bytes, path.rstrip("/").split("/"))
    path = "/".join(quote_from_bytes(segment, safe=_PUNCTUATION) for segment in segments)
    if query:
        pairs = parse_qsl(query, keep_blank_values=True, encoding="latin-1")
        query = urlencode([pair for pair in pairs if not _tracks(pair[0])])
    return f"{path}?{query}" if query else path


def _tracks(parameter: str) -> bool:
    return (name := parameter.lower()) in _TRACKING or name.startswith(_TRACKING_PREFIXES)


def _cleanness(url: str) -> tuple[int, bool]:
    """Plain HTTP, tracking and a jump within the page each count against a spelling."""
    is_secure, fragment = url[:6].lower() == "https:", url.partition("#")[2]
    is_tracked = any(_tracks(part.partition("=")[0]) for part in re.split("[?&]", url)[1:])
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
    except (TypeError, ValueError, RecursionError, OverflowError):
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
