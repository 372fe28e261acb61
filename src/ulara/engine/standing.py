"""Who gives way when there are more rankers or streams than the limits allow."""

from msgspec import Struct

_MOST_USES = 1000


class Standing(Struct, array_like=True):
    """Least frequently used, with dynamic ageing (Arlitt and others, 2000).

    Names seen once push out one another, not the regulars. Each eviction raises the floor that
    newcomers start from, so names that have fallen out of use do go in the end.
    """

    floor: int = 0
    uses: dict[str, int] = {}
    priority: dict[str, int] = {}

    def use(self, name: str, times: int) -> None:
        """Note that a name was seen."""
        self.uses[name] = uses = min(self.uses.get(name, 0) + times, _MOST_USES)
        self.priority[name] = self.floor + uses

    def weakest(self, spared: frozenset[str]) -> str | None:
        """The name to evict next, the oldest among equals."""
        candidates = (name for name in self.priority if name not in spared)
        return min(candidates, key=self.priority.__getitem__, default=None)

    def evict(self, name: str) -> None:
        """Forget a name."""
        self.floor = max(self.floor, self.priority.pop(name))
        del self.uses[name]
