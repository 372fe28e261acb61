"""Team-draft interleaving (Radlinski, Kurup and Joachims, 2008), and the credit for a click.

In each round, both methods name their best item that is not yet on the page. An item that both
name belongs to neither. Two different items form a pair, and a coin says whose comes first.

The coin is a hash of the request's id and the pair's two ids. Whoever sees the page can therefore
toss it again, and needs neither the lists nor the weights that the page was made with.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xxhash import xxh3_64_intdigest

from ulara.fusion.batch import Requests
from ulara.fusion.fuser import Fuser
from ulara.schemas.controls import Experiment

_PAGE_SIZES = 5
"""Pages tend to end at multiples of this. A pair across such an end has one order for all ids."""
_DEEPEST_CLICK = 200


def rounds(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each round's first place on the page, from 0, and its items with ours first.

    >>> list(rounds("abcd", "acbd"))
    [(0, ('a',)), (1, ('b', 'c')), (3, ('d',))]
    """
    placed: set[str] = set()
    teams = iter(ours), iter(theirs)
    while True:
        picks = (next((item for item in team if item not in placed), None) for team in teams)
        if not (items := tuple(dict.fromkeys(pick for pick in picks if pick is not None))):
            return
        yield len(placed), items
        placed.update(items)


@dataclass(frozen=True, slots=True)
class Sides:
    """An experiment with its two methods and their latest weights. Threads may share it."""

    experiment: Experiment
    ours: Fuser
    theirs: Fuser
    identity: Callable[[str], str]
    """Gives the same text for ids that name one item."""

    @property
    def name(self) -> str:
        """What an interleaved result gives as its method."""
        return f"{self.ours.method.name} vs {self.theirs.method.name}"

    def visit(self, request_id: str) -> int | None:
        """The hash that seeds a request's coins, which is never 0; None outside the share."""
        share, visit = self.experiment.share, hash_of(request_id, self.experiment.seed) | 1
        # Requests without an id have one hash, so they would all be inside a small share, or none.
        return visit if share == 1 or (request_id and visit < share * 2**64) else None

    def page(self, request: Requests, visit: int, top: int | None) -> tuple[list[str], list[float]]:
        """The interleaved items. Each place keeps our score for it, so that scores still fall."""
        theirs, their_scores = self.theirs.decoded(request, top)
        ours, scores = self.ours.decoded(request, top)
        page: list[str] = []
        for place, items in rounds(ours, theirs):
            if top and place >= top:
                break
            seed = self.experiment.seed if _spans_pages(place) else visit
            page += items if len(items) == 1 or self._is_ours_first(seed, *items) else items[::-1]
        page, scores = page[:top], scores or their_scores
        return page, scores + scores[-1:] * (len(page) - len(scores))

    def credits(
        self, visit: int, shown: Sequence[str], clicked: Collection[str], request: Requests | None
    ) -> dict[str, int]:
        """By clicked item, how far the click speaks for our method; below 0, for theirs.

        A pair's items are neighbours in `shown`, and their coin says which was ours. Neighbours
        that were no pair get a coin that placed nothing, so on average they favour neither side.
        The request, if it is known, only serves to leave out most of that noise.
        """
        pairs = None if request is None else self._pairs(request, clicked)
        by_item = dict.fromkeys(clicked, 0)
        for upper, lower in pairwise(shown):
            if upper not in by_item and lower not in by_item:
                continue
            if pairs is None or frozenset((upper, lower)) in pairs:
                sign = 1 if _coin(visit, upper, lower) else -1
                for item, credit in ((upper, sign), (lower, -sign)):
                    if item in by_item:
                        by_item[item] += credit
        return by_item

    def _is_ours_first(self, seed: int, ours: str, theirs: str) -> bool:
        return _coin(seed, self.identity(ours), self.identity(theirs))

    def _pairs(self, request: Requests, wanted: Collection[str]) -> set[frozenset[str]]:
        """The pairs that the present weights would make, down to the last of the wanted items."""
        ours, theirs = (
            side.decoded(request, _DEEPEST_CLICK)[0] for side in (self.ours, self.theirs)
        )
        pairs, lacking = set(), set(wanted)
        for place, items in rounds(ours, theirs):
            keys = frozenset(map(self.identity, items))
            if not _spans_pages(place):
                pairs.add(keys)
            lacking -= keys
            if not lacking:
                break
        return pairs


def hash_of(text: str, seed: int = 0) -> int:
    """A hash that is the same in every process."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"), seed)


def _spans_pages(place: int) -> bool:
    return (place + 1) % _PAGE_SIZES == 0


def _coin(seed: int, one: str, other: str) -> bool:
    """Whether our item comes first. The toss does not depend on the order of the two ids."""
    return hash_of("\0".join(sorted((one, other))), seed) >= 2**63
