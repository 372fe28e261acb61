"""The one rule for which queries and contexts may no longer be kept.

Whatever holds their text also holds the time at which it came, and has a method `erase`. That takes
an `Unwanted`, removes the texts that it names, keeps what was learned, and returns their number.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from ulara.schemas.messages import Alert
from ulara.schemas.settings import DAY, Settings

Unwanted = Callable[[str, str | None, Mapping[str, str] | None, float], bool]
"""Given a stream, a query, its context and the time they came, it says whether to erase both."""

_COMPARED_CHARACTERS = 100
"""Stores cut a long query short, so only its start is compared."""
_SWEEPS = 24
"""There is a sweep every hour, and at least so many within the retention time."""


class Forgotten(Struct, frozen=True, array_like=True):
    """A call of `forget`. It holds only hashes, so it may be stored."""

    hashes: frozenset[int]
    """A request is meant if its query and its context's values have all of these."""
    stream: str | None = None
    until: float = inf
    """What came later than this is not meant."""


def hashes_of(query: str | None, context: Mapping[str, str] | None) -> frozenset[int]:
    """Hash a query, whatever its letter case and spacing, and each value of a context."""
    texts = [f"{name}={value}" for name, value in context.items()] if context else []
    if query:
        texts.append("=" + " ".join(query[:_COMPARED_CHARACTERS].casefold().split()))
    return frozenset(xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in texts)


def sweep_seconds(settings: Settings) -> float:
    """How often a process that holds texts must look for those that are too old."""
    return min(DAY, settings.retention_days * DAY) / _SWEEPS


def oldest_kept(settings: Settings, now: float) -> float:
    """What came before this time is erased now, since it would be too old at the next sweep."""
    return now - settings.retention_days * DAY + sweep_seconds(settings)


def unwanted(
    settings: Settings, before: float = -inf, forgotten: Iterable[Forgotten] = ()
) -> Unwanted:
    """Name what `store_queries` forbids, what came `before` a time, and what was forgotten."""
    by_hash = defaultdict[int, list[Forgotten]](list)
    for each in forgotten:
        by_hash[min(each.hashes)].append(each)

    def is_unwanted(
        stream: str, query: str | None, context: Mapping[str, str] | None, time: float
    ) -> bool:
        if not (query or context):
            return False
        if time < before or not settings.stores_queries(stream):
            return True
        hashes = hashes_of(query, context) if by_hash else frozenset()
        return any(
            each.hashes <= hashes and each.stream in (None, stream) and time <= each.until
            for one in hashes
            for each in by_hash.get(one, ())
        )

    return is_unwanted


def erased_evidence(
    evidence: dict[str, Any], stream: str, time: float, is_unwanted: Unwanted
) -> dict[str, Any]:
    """Return evidence whose examples lack the unwanted texts. It is the same object if all stay.

    `time` is for the examples that an earlier release stored, which have none.
    """
    examples = [
        each | {name: None for name in ("query", "context") if name in each}
        if is_unwanted(stream, each.get("query"), each.get("context"), each.get("time") or time)
        else each
        for each in evidence.get("examples", ())
    ]
    is_same = examples == list(evidence.get("examples", ()))
    return evidence if is_same else evidence | {"examples": examples}


def erased_alert(alert: Alert, is_unwanted: Unwanted, *, keeps_segment: bool = False) -> Alert:
    """Return the alert without the unwanted texts. It is the same object if all stay.

    A segment is a value of a context too. An alert that is yet to be posted keeps it, since it
    says which incident is meant.
    """
    time = alert.time or 0
    evidence = erased_evidence(alert.evidence, alert.stream, time, is_unwanted)
    name, _, value = (segment := evidence.get("segment") or "").partition("=")
    is_named = value and not keeps_segment
    if is_named and is_unwanted(alert.stream, None, {name: value}, time):
        evidence = {
            key: each.replace(segment, f"{name}=") if isinstance(each, str) else each
            for key, each in evidence.items()
        }
    return alert if evidence is alert.evidence else replace(alert, evidence=evidence)
