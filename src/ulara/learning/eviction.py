"""Who gives way when there are more rankers or streams than the limits allow."""

from collections.abc import Container

from msgspec import Struct
from xxhash import xxh32_intdigest

REGULAR = 32
"""Uses after which a name gives way only to names used as much."""
_FEWEST_REMEMBERED = 256


class Usage(Struct, array_like=True):
    """The least used name goes first, and among regulars the one idle for longest.

    New names push out one another, however many come. An evicted name's uses are remembered for a
    while, so one that keeps coming back does become a regular, and abandoned ones go in the end.
    """

    uses: dict[str, int] = {}
    """In the order of their last use."""
    evicted: dict[int, int] = {}
    """Uses by a hash of the name."""

    def use(self, name: str, times: int) -> None:
        """Note that a name was seen."""
        before = self.uses.pop(name, 0) or self.evicted.pop(_hashed(name), 0)
        self.uses[name] = min(before + times, REGULAR)

    def weakest(self, spared: Container[str]) -> str | None:
        """The name to evict next."""
        weakest, fewest = None, REGULAR + 1
        for name, uses in self.uses.items():
            if uses < fewest and name not in spared:
                weakest, fewest = name, uses
                if uses == 1:
                    break
        return weakest

    def evict(self, name: str, places: int = 0) -> None:
        """Give up a name's place. `places` is how many there are, where fewer may be taken."""
        self.evicted[_hashed(name)] = self.uses.pop(name)
        while len(self.evicted) > max(2 * max(len(self.uses), places), _FEWEST_REMEMBERED):
            del self.evicted[next(iter(self.evicted))]

    def remembers(self, name: str) -> bool:
        """Whether the name has been evicted lately."""
        return _hashed(name) in self.evicted


def _hashed(name: str) -> int:
    return xxh32_intdigest(name.encode(errors="surrogatepass"))
