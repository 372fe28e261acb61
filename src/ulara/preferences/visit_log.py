"""A partition's latest visits, in the order they came."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from ulara.preferences.visits import Visit
from ulara.state.format import Changes, Fields, deserialise, serialise

LOGGED = "visits-logged"
"""This field counts the visits that the partition has ever logged."""
_BLOCK = "visits-block-"
_VISITS_IN_A_BLOCK, _MOST_BLOCKS = 64, 128


class Block(Struct):
    """Consecutive visits, in one field of a checkpoint. One that was forgotten is None."""

    first: int
    visits: list[Visit | None]

    def numbered(self) -> Iterator[tuple[int, Visit]]:
        """Return each visit, after its number in the partition."""
        return ((n, visit) for n, visit in enumerate(self.visits, self.first) if visit)


def blocks_between(first: int, end: int) -> list[str]:
    """The fields that hold the visits with these numbers, as far as the log still has them."""
    last = (end - 1) // _VISITS_IN_A_BLOCK
    start = max(first // _VISITS_IN_A_BLOCK, last - _MOST_BLOCKS + 1)
    return [f"{_BLOCK}{number}" for number in range(start, last + 1)]


class VisitLog:
    """Lets a further action find its visit, and takes visits to the partition that adds them up.

    It only grows at its end, so a checkpoint writes little more than the new visits.
    """

    def __init__(self) -> None:
        self.count = 0
        self._blocks: dict[str, Block] = {}
        self._latest: dict[int, Visit] = {}
        self._changed: set[str] = set()
        self._stored: set[str] = set()

    def latest(self, request: int) -> Visit | None:
        """Return what was last logged of this request's visitor."""
        return self._latest.get(request)

    def add(self, visit: Visit) -> None:
        """Log a visit, or a fuller account of an earlier one."""
        name = f"{_BLOCK}{self.count // _VISITS_IN_A_BLOCK}"
        self._blocks.setdefault(name, Block(self.count, [])).visits.append(visit)
        self._changed.add(name)
        self._index(visit)
        self.count += 1
        if len(self._blocks) > _MOST_BLOCKS:
            self._changed.discard(oldest := next(iter(self._blocks)))
            for _, each in self._blocks.pop(oldest).numbered():
                self._unindex(each)

    def remove(self, is_unwanted: Callable[[Visit], bool]) -> int:
        """Forget some visits, and return how many. The others keep their numbers."""
        removed = 0
        for name, block in self._blocks.items():
            for number, visit in block.numbered():
                if is_unwanted(visit):
                    block.visits[number - block.first], removed = None, removed + 1
                    self._unindex(visit)
                    self._changed.add(name)
        return removed

    def _index(self, visit: Visit) -> None:
        if not visit.grades:
            self._latest[visit.request] = visit

    def _unindex(self, visit: Visit) -> None:
        if self._latest.get(visit.request) is visit:
            del self._latest[visit.request]

    def changes(self) -> Changes:
        """Return what a checkpoint must write, given that it wrote what the last call returned."""
        if not self._changed:
            return {}
        changes: Changes = dict.fromkeys(sorted(self._stored - self._blocks.keys()))
        changes |= {name: serialise(self._blocks[name]) for name in sorted(self._changed)}
        self._changed, self._stored = set(), set(self._blocks)
        return changes | {LOGGED: serialise(self.count)}

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint."""
        if LOGGED in fields:
            self.count = deserialise(fields[LOGGED], int, LOGGED)
        for name in blocks_between(0, self.count):
            block = self._blocks[name] = deserialise(fields.get(name, b""), Block, name)
            for _, visit in block.numbered():
                self._index(visit)
        self._stored = set(self._blocks)
