"""The one rule for which queries and contexts may no longer be kept.

Whatever holds their text also holds the time at which it came, and has a method `erase`. That takes
an `Unwanted`, removes the texts that it names, keeps what was learned, and returns their number.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ulara.schemas.hiding import hidden_segment, tags_of
from ulara.schemas.messages import Alert, Message
from ulara.schemas.settings import DAY, Settings
from ulara.schemas.visitors import visitor_of

_SWEEPS = 24
"""There is a sweep every hour, and at least so many within the retention time."""
_PERSONAL = ("query", "context", "visitor")


class Forgotten(Struct, frozen=True, array_like=True):
    """A call of `forget`. It holds only hashes, so it may be stored."""

    tags: frozenset[int]
    """A request is meant if its query and its context's values have all of these."""
    stream: str | None = None
    until: float = inf
    """What came later than this is not meant."""
    visitor: str | None = None
    """With this pseudonym, only that visitor's requests are meant."""


def sweep_seconds(settings: Settings) -> float:
    """Return how often a process that holds texts must look for those that are too old."""
    return min(DAY, settings.retention_days * DAY) / _SWEEPS


def oldest_kept(settings: Settings, now: float) -> float:
    """What came before this time is erased now, since it would be too old at the next sweep."""
    return now - settings.retention_days * DAY + sweep_seconds(settings)


class Unwanted:
    """Names what `store_queries` forbids, what came `before` a time, and what was forgotten."""

    def __init__(
        self, settings: Settings, before: float = -inf, forgotten: Iterable[Forgotten] = ()
    ) -> None:
        self._settings, self.before = settings, before
        self.forgotten = defaultdict[int | None, list[Forgotten]](list)
        """Each call is listed under one of its tags, or under None if it names only a visitor."""
        for each in forgotten:
            self.forgotten[min(each.tags, default=None)].append(each)

    def __call__(
        self,
        stream: str,
        query: str | None,
        context: Mapping[str, str] | None,
        time: float,
        visitor: int = 0,
    ) -> bool:
        """Whether to erase a request's query and context. `visitor` comes from `visitor_of`."""
        if not (query or context):
            return False
        if time < self.before or not self._settings.stores_queries(stream):
            return True
        return bool(self.forgotten) and self.is_forgotten(
            stream, tags_of(query, context), time, visitor
        )

    def is_forgotten(
        self, stream: str, tags: Collection[int], time: float = inf, visitor: int = 0
    ) -> bool:
        """Whether a call of `forget` means a request of which only these hashes are left."""
        return any(
            each.tags.issubset(tags)
            and each.stream in (None, stream)
            and time <= each.until
            and (not each.visitor or visitor_of(stream, each.visitor) == visitor)
            for tag in (None, *tags)
            for each in self.forgotten.get(tag, ())
        )

    def has_forgotten(self, message: Message, time: float = inf) -> bool:
        """Whether a call of `forget` means this message."""
        tags, stream = tags_of(message.query, message.context), message.stream
        return self.is_forgotten(stream, tags, time, visitor_of(stream, message.visitor))


def erased_evidence(
    evidence: dict[str, Any], stream: str, time: float, is_unwanted: Unwanted
) -> dict[str, Any]:
    """Return evidence whose examples lack the unwanted texts. It is the same object if all stay.

    `time` is for the examples that an earlier release stored, which have none.
    """

    def erased(example: dict[str, Any]) -> dict[str, Any]:
        query, context, visitor = map(example.get, _PERSONAL)
        came = example.get("time") or time
        if is_unwanted(stream, query, context, came, visitor_of(stream, visitor)):
            return example | {name: None for name in _PERSONAL if name in example}
        return example

    examples = list(evidence.get("examples", ()))
    kept = list(map(erased, examples))
    return evidence if kept == examples else evidence | {"examples": kept}


def erased_alert(alert: Alert, is_unwanted: Unwanted) -> Alert:
    """Return the alert without the unwanted texts. It is the same object if all stay."""
    time = alert.time or 0
    evidence = erased_evidence(alert.evidence, alert.stream, time, is_unwanted)
    if evidence is not alert.evidence:
        alert = replace(alert, evidence=evidence)
    name, _, value = (evidence.get("segment") or "").partition("=")
    if value and is_unwanted(alert.stream, None, {name: value}, time):
        return with_hidden_segment(alert)
    return alert


def with_hidden_segment(alert: Alert) -> Alert:
    """Return the alert with a hash for its segment's value, which still names the same incident."""
    segment = alert.evidence.get("segment")
    if not segment or (hidden := hidden_segment(segment)) == segment:
        return alert
    evidence = {
        name: each.replace(segment, hidden) if isinstance(each, str) else each
        for name, each in alert.evidence.items()
    }
    return replace(alert, evidence=evidence)
