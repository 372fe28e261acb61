"""Noticing a name in `fields`, `fixed_weights` or `kappas` that no ranker has.

Rankers come and go, so a name that one request lacks proves nothing. It counts as misspelt if no
request has had it, and a ranker that the setting does not name is spelt almost the same.
"""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from ulara.schemas.errors import SettingsError
from ulara.schemas.fields import ROLES, Fields, names_for
from ulara.schemas.messages import Ranking
from ulara.schemas.settings import Settings

_LEAST_LIKENESS = 0.75
_MOST_NAMES = 10_000
_NUMBERS_BY_RANKER = ("fixed_weights", "kappas")

log = logging.getLogger(__name__)


class Spelling:
    """Remembers which of the named rankers a caller's requests have had."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._known_in_fields = settings, set(ROLES)
        self.unseen = {
            name
            for own in (settings, *settings.streams.values())
            for setting in _NUMBERS_BY_RANKER
            for name in getattr(own, setting)
        }
        """The names in `fixed_weights` and `kappas` that no request has had."""

    def check_settings(self, stream: str, rankings: Sequence[Ranking]) -> None:
        """Refuse a misspelt name in the stream's `fixed_weights` or `kappas`."""
        self.unseen -= (rankers := {str(each.ranker) for each in rankings})
        for setting in _NUMBERS_BY_RANKER:
            named = self._settings.value_of(stream, setting)
            _check(setting, named, self.unseen.intersection(named), rankers, stream)

    def check_fields(
        self, fields: Fields, stream: str, rankings: Sequence[Ranking], expected: Iterable[str] = ()
    ) -> None:
        """Refuse a misspelt ranker in `fields`. The `expected` rankers' lists come separately."""
        known = self._known_in_fields
        if type(fields) is dict and known.issuperset(fields):
            return
        names_for("", fields)
        rankers = {str(each.ranker) for each in rankings}.union(map(str, expected))
        if len(known) > _MOST_NAMES:
            known = self._known_in_fields = set(ROLES)
        known.update(rankers.intersection(fields))
        _check("fields", fields, fields.keys() - known, rankers, str(stream))


def _check(
    setting: str, named: Collection[str], unseen: set[str], rankers: set[str], stream: str
) -> None:
    for name in unseen:
        for ranker in rankers:
            if ranker not in named and _are_alike(str(name), ranker):
                raise SettingsError(
                    f"{setting} names {name!r}, but the request has {ranker!r:.260}. Correct "
                    f"the name, or if they are two rankers, name both in {setting}"
                )
        _warn_once(setting, name, stream)


def warn_of_unused(settings: Settings, stream: str, rankers: Collection[str]) -> None:
    """Log, once, each name in the stream's settings that is not among its rankers."""
    for setting in ("fields", *_NUMBERS_BY_RANKER):
        for name in settings.value_of(stream, setting).keys() - rankers:
            if setting != "fields" or name not in ROLES:
                _warn_once(setting, name, stream)


@lru_cache(1000)
def _warn_once(setting: str, name: str, stream: str) -> None:
    log.warning("%s names %r, which no request of stream %r has had", setting, name, stream)


@lru_cache(1000)
def _are_alike(one: str, other: str) -> bool:
    """Names that differ only in their numbers, as `shard1` and `shard2` do, are no misspelling."""
    one, other = one.lower(), other.lower()
    is_numbered = re.sub(r"\d", "", one) == re.sub(r"\d", "", other) and sorted(one) != sorted(
        other
    )
    return not is_numbered and SequenceMatcher(None, one, other).ratio() >= _LEAST_LIKENESS
