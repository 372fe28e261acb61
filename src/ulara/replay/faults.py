"""Breaking rankers on purpose, to measure what that costs and whether it is noticed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from msgspec.structs import replace

from ulara.schemas.codec import packed, unpacked
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import NULL_LIST, Message, Ranking

Fault = Literal["random", "off-topic", "copies"]
FAULTS: tuple[Fault, ...] = get_args(Fault)

_COPY_NOISE = 0.1


@dataclass(frozen=True)
class Faulty:
    """Messages with a fault in them, the rankers that it spared, and those it broke or added."""

    messages: list[Message]
    healthy: list[str]
    broken: list[str]


def inject(
    messages: Sequence[Message],
    fault: Fault,
    *,
    seed: int = 0,
    quality: Mapping[str, float] | None = None,
) -> Faulty:
    """Put one of the three standard faults into every request.

    `random` breaks half the rankers and `off-topic` a quarter. `copies` adds half as many rankers
    again, all copies of the one at the lower quartile of `quality`, or else of one drawn by lot.
    """
    named = {ranking.ranker for message in messages for ranking in message.rankings}
    names = sorted(named - {NULL_LIST.ranker})
    if len(names) < 2:
        raise SettingsError(f"a fault needs at least two rankers, and the input has {len(names)}")
    drawn = [names[at] for at in np.random.default_rng(seed).permutation(len(names))]
    if fault == "copies":
        if quality is not None:
            drawn = sorted(names, key=lambda name: quality.get(name, 0.0))
        original, count = drawn[len(names) // 4], max(2, len(names) // 2)
        changed = list(break_rankers(messages, fault, [original], seed=seed, copies=count))
        return Faulty(changed, names, _copy_names(original, count))
    broken = sorted(drawn[: max(1, len(names) // (2 if fault == "random" else 4))])
    changed = list(break_rankers(messages, fault, broken, seed=seed))
    return Faulty(changed, [name for name in names if name not in broken], broken)


def break_rankers(
    messages: Iterable[Message],
    fault: Fault,
    rankers: str | Collection[str],
    *,
    seed: int = 0,
    copies: int = 1,
) -> Iterator[Message]:
    """Break the named rankers in each request, lazily, and leave the given messages unchanged.

    A broken list keeps its length and its scores.
    """
    if fault not in FAULTS:
        raise SettingsError(f"there is no fault {fault!r}; choose from {', '.join(FAULTS)}")
    names = [rankers] if isinstance(rankers, str) else sorted(rankers)
    number = -1
    for message in messages:
        number += bool(message.rankings)
        if not message.rankings:
            yield message
            continue
        rng = np.random.default_rng((seed, number))
        if fault == "copies":
            yield _with_copies(message, names, copies, rng)
        elif fault == "random":
            yield _with_items(message, names, _from_pool(message, rng))
        else:
            yield _with_items(message, names, _unheard_of(names, number))


def only(messages: Iterable[Message], rankers: Collection[str]) -> Iterator[Message]:
    """Yield the messages as they would be with just these rankers, such as the healthy ones."""
    for message in messages:
        rankings = [each for each in message.rankings if each.ranker in rankers]
        expected = message.expected and [name for name in message.expected if name in rankers]
        if rankings or message.is_feedback:
            yield replace(message, rankings=rankings, expected=expected)


_Draw = Callable[[str, int], list[str]]


def _from_pool(message: Message, rng: np.random.Generator) -> _Draw:
    pool = sorted({item for ranking in message.rankings for item in _items(ranking)})

    def draw(_ranker: str, length: int) -> list[str]:
        return [pool[at] for at in rng.permutation(len(pool))[:length].tolist()]

    return draw


def _unheard_of(names: list[str], number: int) -> _Draw:
    def draw(ranker: str, length: int) -> list[str]:
        prefix = f"off-topic-{names.index(ranker)}-{number}-"
        return [f"{prefix}{place}" for place in range(length)]

    return draw


def _with_items(message: Message, names: list[str], draw: _Draw) -> Message:
    rankings = list(message.rankings)
    for at, ranking in sorted(enumerate(rankings), key=lambda pair: pair[1].ranker):
        if ranking.ranker in names and (items := _items(ranking)):
            rankings[at] = _refilled(ranking, ranking.ranker, draw(ranking.ranker, len(items)))
    return replace(message, rankings=rankings)


def _with_copies(
    message: Message, names: list[str], count: int, rng: np.random.Generator
) -> Message:
    rankings, expected = list(message.rankings), list(message.expected or ())
    for original in names:
        copy_names = _copy_names(original, count)
        if original in expected:
            expected += copy_names
        for ranking in (each for each in message.rankings if each.ranker == original):
            items = _items(ranking)
            for name in copy_names:
                ranks = np.arange(1, len(items) + 1) * rng.lognormal(0, _COPY_NOISE, len(items))
                rankings.append(_refilled(ranking, name, [items[at] for at in ranks.argsort()]))
    return replace(message, rankings=rankings, expected=expected or None)


def _copy_names(original: str, count: int) -> list[str]:
    return [f"{original}-copy-{number}" for number in range(1, count + 1)]


def _items(ranking: Ranking) -> list[str]:
    items: Any = unpacked(Ranking(ranking.ranker, ranking.items)).items
    return items or []


def _refilled(ranking: Ranking, name: str, items: list[str]) -> Ranking:
    # A list that repeats ids can be longer than the pool that refills it.
    plain: Any = unpacked(ranking)
    scores, ranks = (each and each[: len(items)] for each in (plain.scores, plain.ranks))
    refilled = replace(ranking, ranker=name, items=items, scores=scores, ranks=ranks)
    return refilled if isinstance(ranking.items, list | tuple) else packed(refilled)
