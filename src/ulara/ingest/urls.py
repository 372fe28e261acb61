"""When two URLs name the same page."""

from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import parse_qsl, quote_from_bytes, unquote_to_bytes, urlencode

import ada_url
import msgspec
from msgspec.structs import replace

from ulara.schemas.codec import as_list
from ulara.schemas.messages import Ranking

_PARTS = ("protocol", "host", "username", "password", "pathname", "search")
_LONGEST_CACHED = 256
_TRACKING_PREFIXES = ("utm_", "mtm_", "_hs", "mc_")
_TRACKING = frozenset(
    {"_ga", "_gl", "dclid", "fbclid", "gad_source", "gbraid", "gclid", "gclsrc", "igshid"}
    | {"mkt_tok", "msclkid", "srsltid", "ttclid", "twclid", "wbraid", "yclid"}
)


def url_key(item: str) -> str:
    """One spelling for all the spellings of a web address. Any other id is its own key."""
    return _cached_key(item) if len(item) <= _LONGEST_CACHED else _key(item)


def _key(item: str) -> str:
    try:
        url = ada_url.parse_url(item, attributes=_PARTS)
    except ValueError:
        return item
    if url["protocol"] not in {"http:", "https:"}:
        return item
    # Each segment is decoded alone, so that an encoded slash stays apart from a real one.
    segments = (unquote_to_bytes(segment) for segment in url["pathname"].split("/"))
    path = "/".join(quote_from_bytes(segment, safe="") for segment in segments)
    pairs = parse_qsl(url["search"][1:], keep_blank_values=True, encoding="latin-1")
    query = urlencode([pair for pair in pairs if not _tracks(pair[0].lower())])
    host = url["host"].removeprefix("www.")
    return f"http://{url['username']}:{url['password']}@{host}{path}?{query}"


_cached_key = lru_cache(2**16)(_key)


def _tracks(parameter: str) -> bool:
    return parameter in _TRACKING or parameter.startswith(_TRACKING_PREFIXES)


def unify_urls(rankings: Sequence[Ranking]) -> Sequence[Ranking]:
    """Rewrite each URL as the spelling that is best placed in the request, an original one."""
    try:
        lists = [as_list(ranking.items) for ranking in rankings]
    except (msgspec.DecodeError, TypeError, ValueError, RecursionError):
        return rankings  # The kernel will refuse them, and name the place.
    keys: dict[str, str] = {}
    best: dict[str, tuple[int, str]] = {}
    for items in lists:
        for place, item in enumerate(items or ()):
            if isinstance(item, str):
                key = keys[item] = url_key(item)
                best[key] = max(best.get(key, (-place, item)), (-place, item))
    if len(best) == len(keys):
        return rankings
    return [
        replace(ranking, items=[best[keys[x]][1] if isinstance(x, str) else x for x in items])
        if items
        else ranking
        for ranking, items in zip(rankings, lists, strict=True)
    ]
