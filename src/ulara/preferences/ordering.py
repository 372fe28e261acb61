"""The preferences that are in force, and how they reorder a fused ranking."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from ulara.preferences.visits import USUAL_PAGE

DEPTH = 100
"""Only so many of a ranking's best items change places, whichever page is asked for."""
SHARDS = 64
PREFERENCES = "preferences-"
"""This begins the name of each shard's field. Its number, a colon and the stream follow."""

_PRIOR_SLOPE = 0.2
"""Before any visit, an item's appeal is taken to fall as this power of its rank."""
_RANK_SLOPE = 0.4
"""An item must beat a better ranked one by this power of their ranks' ratio, counted down to the
end of a page. Some queries' visitors look further down than most, and that must move nothing."""
_JUDGED_FACTOR = 100.0
"""The best grade outweighs any rank within `DEPTH`."""
_ROW = struct.Struct("<Qffff")

Shard = Mapping[int, bytes]
"""By a query's key, its packed preferences. A shard is replaced, and never changed."""
NO_SHARDS: tuple[Shard, ...] = ({},) * SHARDS


class Preference(NamedTuple):
    """What is known of one item for one query. Both sums are in units of the prior's weight."""

    clicks: float = 0.0
    expected: float = 0.0
    """An item whose appeal is 1 would have had so many clicks in the same places."""
    value: float = 1.0
    """A click on it is worth so many of the query's usual clicks."""
    judged: float = 0.0
    """This runs from -1 for an irrelevant item to 1 for the best grade."""


NO_PREFERENCE = Preference()


def item_hash(item: str) -> int:
    """Return the number that stands for an item's id."""
    return xxh3_64_intdigest(item.encode())


def packed(preferences: Mapping[int, Preference]) -> bytes:
    """Return one query's preferences, as a shard holds them."""
    return b"".join(_ROW.pack(item, *own) for item, own in preferences.items())


def unpacked(stored: bytes) -> dict[int, tuple[float, ...]]:
    """Return the fields of each `Preference`, by item."""
    return {row[0]: row[1:] for row in _ROW.iter_unpack(stored)}


def prior_appeal(rank: int) -> float:
    """How likely an item of this fused rank is to be clicked once seen, against the first."""
    return float(rank**-_PRIOR_SLOPE)


def merit(rank: int, preference: Sequence[float], *, is_doubted: bool = False) -> float:
    """What items are sorted by: the appeal's posterior mean, times the value and a handicap."""
    clicks, expected, value, judged = preference
    appeal = (1 + clicks) / (rank**_PRIOR_SLOPE + expected)
    return float(
        appeal
        * value
        * min(rank, USUAL_PAGE) ** -_RANK_SLOPE
        * (1 if is_doubted else _JUDGED_FACTOR**judged)
    )


_USUAL_MERITS = [merit(rank, NO_PREFERENCE) for rank in range(1, DEPTH + 1)]


class Preferences(NamedTuple):
    """One stream's preferences. They never change, so threads and plans may share them."""

    shards: tuple[Shard, ...]
    identity: Callable[[str], str] = str
    """Gives the same text for ids that name one item."""
    doubted: frozenset[int] = frozenset()
    """The judgments of these queries are not believed."""

    def has(self, query: int) -> bool:
        """Whether any are in force for the query with this key."""
        return query in self.shards[query % SHARDS]

    def reordered(self, query: int, items: Sequence[str]) -> list[str]:
        """Return a query's fused items, in the order that its visitors prefer."""
        known, merits = unpacked(self.shards[query % SHARDS][query]), _USUAL_MERITS[: len(items)]
        for index, item in enumerate(map(item_hash, map(self.identity, items[:DEPTH]))):
            if item in known:
                merits[index] = merit(index + 1, known[item], is_doubted=query in self.doubted)
        order = sorted(range(len(merits)), key=merits.__getitem__, reverse=True)
        return [*map(items.__getitem__, order), *items[DEPTH:]]


def field_of(stream: str, number: int) -> str:
    """Return the name of a shard's field in a checkpoint."""
    return f"{PREFERENCES}{number}:{stream}"


def place_of(field: str) -> tuple[str, int]:
    """Return the stream and the shard's number, from the name of its field."""
    number, _, stream = field.removeprefix(PREFERENCES).partition(":")
    return stream, int(number)


def with_shard(shards: tuple[Shard, ...], number: int, shard: Shard) -> tuple[Shard, ...]:
    """Return the same shards, but for one."""
    return (*shards[:number], shard, *shards[number + 1 :])
