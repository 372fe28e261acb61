"""Checking an integration's arguments, and turning a call's arguments into a context."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ulara.aggregator.checks import new_request_id
from ulara.schemas.context import MOST_FIELDS, checked_context, context_key
from ulara.schemas.errors import InvalidMessageError, SettingsError

_WITHOUT_EFFECT = {
    "fields": "the integration knows its documents' fields",
    "explain": "documents have no place for explanations",
}
_may_be_secret = re.compile(r"api.?key|token|secret|password|credential", re.IGNORECASE).search


def ranker_names(given: Sequence[str] | None, usual: Sequence[str]) -> list[str]:
    """Return the given names, or else the usual ones, numbered where they repeat."""
    if given is None:
        counts = Counter(usual)
        return [f"{name}-{n}" if counts[name] > 1 else name for n, name in enumerate(usual, 1)]
    if isinstance(given, str) or not len(set(given)) == len(given) == len(usual):
        raise SettingsError(f"names: give {len(usual)} different names, one for each retriever")
    return list(given)


def weights_by_name(names: Sequence[str], weights: Sequence[float] | None) -> dict[str, float]:
    """Return a framework's list of weights by ranker. It is empty if there are none."""
    if not weights:
        return {}
    if isinstance(weights, Mapping) or len(weights) != len(names):
        raise SettingsError(f"weights: give {len(names)} in a list, one for each retriever")
    if max(weights) <= 0:
        raise SettingsError("weights: at least one must be greater than 0")
    return dict(zip(names, weights, strict=True))


def joined_settings(
    settings: Mapping[str, Any] | None, keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments of the `Aggregator` to make, which may be given in either way."""
    if twice := keywords.keys() & (settings or {}):
        raise SettingsError(f"{min(twice)}: give it as a keyword or in `settings`, but not both")
    joined = {**(settings or {}), **keywords}
    for name, reason in _WITHOUT_EFFECT.items():
        if joined.get(name):
            raise SettingsError(f"{name}: it would have no effect, since {reason}")
    return joined


def context_from(arguments: Mapping[Any, Any]) -> dict[str, str]:
    """Return a context that differs whenever these arguments of a retriever do."""
    if len(arguments) > MOST_FIELDS // 2:
        arguments = {"arguments": arguments}
    context = {}
    for name, value in arguments.items():
        try:
            field = checked_context({name: value}) or {}
        except InvalidMessageError:
            # Nobody can tell whether two functions filter alike, so this search is never a repeat.
            field = {"call": new_request_id()}
        if field and _may_be_secret(str(name)):
            field = dict.fromkeys(field, f"{context_key(field):016x}")
        context.update(field)
    return context
