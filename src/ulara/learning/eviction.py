"""Which name gives way when there are more rankers or streams than the limits allow."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from msgspec import Struct
from xxhash import xxh32_intdigest

from ulara.learning.presence import LISTED, TIME
from ulara.learning.statistics import Statistics

REGULAR = 32
"""A name that has been used so often is a regular, and gives way only to another regular."""
_FEWEST_REMEMBERED = 256


class Usage(Struct, array_like=True):
    """How often each name has been used, counted up to `REGULAR`.

    The least used name is evicted first, so a flood of new names pushes out only its own. The uses
    of an evicted name are remembered for a while, so one that keeps coming back becomes a regular.
    """

    uses: dict[str, int] = {}
    """The names are in the order of their last use."""
    evicted: dict[int, int] = {}
    """The uses of evicted names, by a hash of the name."""

    def use(self, name: str, times: int) -> None:
        """Note that a name was seen so many times."""
        before = self.uses.pop(name, 0) or self.evicted.pop(_hashed(name), 0)
        self.uses[name] = min(before + times, REGULAR)

    def use_in_turn(self, names: list[str], known: int) -> None:
        """Note a use of each name. `known` counts all the names that are kept, these included."""
        uses = self.uses
        # Nothing changes if all are regulars, and `names` ends with them in their present order.
        if sum(uses.values()) < REGULAR * known or names[-known:] != list(uses):
            # The order of last use does not depend on how the requests were batched.
            for name, times in reversed(Counter(reversed(names)).items()):
                self.use(name, times)

    def is_regular(self, name: str) -> bool:
        """Whether a name that has a place has been used `REGULAR` times."""
        return self.uses[name] == REGULAR

    def weakest(self, spared: Container[str]) -> str | None:
        """Return the name to evict next: the least used, and of those the one idle for longest."""
        weakest, fewest = None, REGULAR + 1
        for name, uses in self.uses.items():
            if uses < fewest and name not in spared:
                weakest, fewest = name, uses
                if uses == 1:
                    break
        return weakest

    def evict(self, name: str, places: int = 0) -> None:
        """Give up a name's place. `places` is how many there are, if not all are taken."""
        self.evicted[_hashed(name)] = self.uses.pop(name)
        while len(self.evicted) > max(2 * max(len(self.uses), places), _FEWEST_REMEMBERED):
            del self.evicted[next(iter(self.evicted))]

    def earlier_uses(self, name: str) -> int:
        """Return how often a name that has no place now was used before."""
        return self.evicted.get(_hashed(name), 0)


def weakest_first(uses: Mapping[str, int], latest: Mapping[str, float]) -> list[str]:
    """Return the order of eviction over several partitions, given each name's uses and last use.

    The newest quarter of the names go last, or they could never gain any uses.
    """
    by_age = sorted(uses, key=latest.__getitem__)
    older = len(by_age) - len(by_age) // 4
    return sorted(by_age[:older], key=uses.__getitem__) + by_age[older:]


def surplus(parts: Sequence[Statistics], most: int) -> set[str]:
    """Return the rankers that a reader must leave out to keep a stream within `max_rankers`.

    Under a flood each partition has rankers of its own, and their pairs grow with the square.
    """
    holders = Counter(ranker for part in parts for ranker in part.rankers)
    most = max([most, *(len(part.rankers) for part in parts)])
    if len(holders) <= most:
        return set()
    latest = dict.fromkeys(holders, 0.0)
    for part in parts:
        for ranker, time in zip(part.rankers, part.last_seen[:, LISTED, TIME], strict=True):
            latest[ranker] = max(latest[ranker], time)
    return set(sorted(holders, key=lambda ranker: (holders[ranker], latest[ranker]))[:-most])


def narrowed(parts: list[Statistics], most: int) -> list[Statistics]:
    """Return the partitions' statistics without their `surplus`."""
    if unwanted := surplus(parts, most):
        return [part.only(part.slots_without(unwanted)) for part in parts]
    return parts


def _hashed(name: str) -> int:
    return xxh32_intdigest(name.encode(errors="surrogatepass"))
