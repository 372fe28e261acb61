"""From the detectors' signs to the conditions that one partition reports."""

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ulara.monitor.detector import Review, Sign
from ulara.monitor.examples import Example, as_evidence
from ulara.monitor.figures import readable
from ulara.monitor.findings import (
    CHANGED,
    DEGRADED,
    NEAR_COPY,
    SILENT,
    SUPERSEDED_BY,
    Condition,
    key_of,
)

SETTLED_AFTER = 512
"""A change that is not bad is the ranker's normal state after so many requests."""
_NEARLY = 0.5
"""From this suspicion on, a detector may be about to report a ranker."""
_LONGEST_WAIT, _LONGEST_DOUBT = 8, 64
"""Such a suspicion delays an alert, or a recovery, by at most so many requests that count."""
_TOGETHER_WITHIN = 32


class Conditions(Struct):
    """What is reported of a stream's rankers, by each condition's key."""

    open: dict[str, Condition] = {}
    opened_at: dict[str, int] = {}
    """The stream's count of requests at the opening."""
    waiting_since: int = 0
    """The number of the request since which a report has waited for other rankers."""
    clear_since: dict[str, int] = {}
    """For a condition that has lost its sign but is not over yet, the number of that request."""

    def close(self, key: str) -> None:
        """Remove a condition."""
        del self.open[key], self.opened_at[key]
        self.clear_since.pop(key, None)

    def drop(self, ranker: str) -> list[str]:
        """Remove the conditions that are about a ranker, and return their keys."""
        keys = [key for key, condition in self.open.items() if ranker in condition.rankers]
        for key in keys:
            self.close(key)
        return keys


class Outcome(NamedTuple):
    """What one review did to the conditions."""

    opened: list[Condition]
    ended: list[Condition]
    withdrawn: list[Condition]
    """These are over too, but nothing has recovered."""
    settled: list[int]
    """The slots of rankers whose change is now normal."""


def reconcile(held: Conditions, review: Review, count: int, examples: Sequence[Example]) -> Outcome:
    """Open a condition for each new sign, and close those that no longer have one."""
    signs, outcome = _by_key(review), Outcome([], [], [], [])
    unwell = {sign.slot for sign in signs.values() if sign.kind in (DEGRADED, SILENT)}
    for key, condition in list(held.open.items()):
        sign, slot = signs.get(key), review.rankers.index(condition.ranker)
        if sign and sign.kind == CHANGED and count >= held.opened_at[key] + SETTLED_AFTER:
            outcome.settled.append(signs.pop(key).slot)
            outcome.withdrawn.append(condition)
        elif sign or count < held.opened_at[key]:
            held.clear_since.pop(key, None)
            continue
        elif _is_superseded(condition, review, signs):
            outcome.withdrawn.append(condition)
        elif slot in unwell or _is_in_doubt(held, key, slot, review):
            # Nothing recovers while its ranker is broken in another way.
            continue
        else:
            outcome.ended.append(condition)
        held.close(key)

    new = [
        sign
        for key, sign in signs.items()
        if key not in held.open and not _is_outranked(sign, review, held.open)
    ]
    ready = [s for s in new if s.kind != CHANGED or s.slot not in review.provisional]
    review.is_undecided |= len(ready) < len(new)
    if ready and _should_wait(held, review):
        review.is_undecided = True
        return outcome
    held.waiting_since = 0
    for sign in ready:
        condition = _condition(sign, review, signs.values(), examples)
        held.open[condition.key], held.opened_at[condition.key] = condition, count
        outcome.opened.append(condition)
    return outcome


def _by_key(review: Review) -> dict[str, Sign]:
    """One sign for each kind and ranker, with `changed` left out where `degraded` says more."""
    signs: dict[str, Sign] = {}
    # A business ranker may return one list for all queries, and change it from time to time.
    constant = {sign.slot for sign in review.signs if sign.was_always and sign.kind == DEGRADED}
    for sign in review.signs:
        kind = sign.kind
        if review.is_exempt[sign.slot] and kind in (DEGRADED, CHANGED):
            if sign.slot in constant:
                continue
            kind = CHANGED
        signs.setdefault(key_of(kind, review.rankers[sign.slot]), sign._replace(kind=kind))
    return {key: sign for key, sign in signs.items() if not _is_outranked(sign, review, signs)}


def _is_outranked(sign: Sign, review: Review, keys: Container[str]) -> bool:
    return sign.kind == CHANGED and key_of(DEGRADED, review.rankers[sign.slot]) in keys


def _is_in_doubt(held: Conditions, key: str, slot: int, review: Review) -> bool:
    """Detectors see a ranker mend at different times, so the last of them is waited for."""
    since = held.clear_since.setdefault(key, review.number)
    is_in_doubt = review.suspicion[slot] > _NEARLY and review.number < since + _LONGEST_DOUBT
    review.is_undecided |= is_in_doubt
    return bool(is_in_doubt)


def _is_superseded(condition: Condition, review: Review, signs: dict[str, Sign]) -> bool:
    """Whether a condition has given way to a more exact one, or to an operator's decision."""
    if condition.kind in (SILENT, NEAR_COPY):
        return False
    if any(review.is_exempt[review.rankers.index(ranker)] for ranker in condition.rankers):
        return condition.kind != CHANGED
    graver = SUPERSEDED_BY.get(condition.kind, ())
    return any(key_of(kind, ranker) in signs for kind in graver for ranker in condition.rankers)


def _should_wait(held: Conditions, review: Review) -> bool:
    """If another ranker is about to be reported too, the two are reported together."""
    if not ((review.suspicion >= _NEARLY) & (review.suspicion < 1)).any():
        return False
    held.waiting_since = held.waiting_since or review.number
    return review.number < held.waiting_since + _LONGEST_WAIT


def _condition(
    sign: Sign, review: Review, signs: Iterable[Sign], examples: Sequence[Example]
) -> Condition:
    ranker, *others = (review.rankers[slot] for slot in (sign.slot, *sign.others))
    evidence: dict[str, Any] = {name: readable(value) for name, value in sign.evidence.items()}
    evidence |= {"reason": sign.reason, **({"other": others[0]} if others else {})}
    kinds = (CHANGED, DEGRADED) if sign.kind in (CHANGED, DEGRADED) else (sign.kind,)
    together = {
        review.rankers[each.slot]
        for each in signs
        if each.kind in kinds and abs(each.first - sign.first) <= _TOGETHER_WITHIN
    }
    evidence["together"] = [] if sign.kind == NEAR_COPY else sorted(together - {ranker})
    since_then = [each for each in examples if each.number >= sign.first]
    evidence["examples"] = as_evidence(since_then or examples[-1:], ranker)
    return Condition(sign.kind, ranker, float(sign.since), float(sign.since), evidence)


def renew(held: Conditions, as_of: float, review: Review) -> None:
    """Vouch again for the faults that have lasted since the last checkup, at this time.

    If another partition has closed one by mistake, it is then opened again. Conditions that end
    by themselves are left out, since partitions reach that end at different times.
    """
    lasting = _by_key(review)
    for key, condition in held.open.items():
        if (sign := lasting.get(key)) and not (sign.kind == CHANGED or sign.evidence.get("absent")):
            held.open[key] = replace(condition, as_of=max(condition.as_of, as_of))
