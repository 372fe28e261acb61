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
from ulara.preferences.ordering import DEPTH
from ulara.schemas.controls import Experiment
from ulara.schemas.messages import Message

_PAGE_SIZES = 5
"""Pages tend to end at multiples of this. A pair across such an end has one order for all ids."""
_HEADS = 2**63
_REMEMBERED_PAGES, _MOST_MARK_BYTES = 2**13, 256


def rounds(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield each round's first place on the page, from 0, and its items with ours first.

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


class DraftedPairs:
    """The pairs on the latest pages that this process made. Threads share it without a lock."""

    def __init__(self) -> None:
        self._newer: dict[int, bytes] = {}
        self._older: dict[int, bytes] = {}

    def add(self, visit: int, tosses: Sequence[int]) -> None:
        """Note a page's pairs, beside those of the visit's earlier pages."""
        known = self.of(visit) or b""
        marks = known + b"".join(mark for mark in map(_mark, tosses) if mark not in known)
        if len(self._newer) >= _REMEMBERED_PAGES:
            self._older, self._newer = self._newer, {}
        self._newer[visit] = marks[:_MOST_MARK_BYTES]

    def of(self, visit: int) -> bytes | None:
        """Return the marks of a visit's pairs, or None if its page is unknown."""
        return self._newer.get(visit, self._older.get(visit))


@dataclass(frozen=True, slots=True)
class Sides:
    """An experiment with its two methods and their latest weights. Threads may share it."""

    experiment: Experiment
    ours: Fuser
    theirs: Fuser
    identity: Callable[[str], str]
    """Gives the same text for ids that name one item."""
    drafted: DraftedPairs | None = None

    @property
    def name(self) -> str:
        """What an interleaved result gives as its method."""
        return f"{self.ours.method.name} vs {self.theirs.method.name}"

    def visit(self, request_id: str) -> int | None:
        """The hash that seeds a request's coins, which is never 0; None outside the share."""
        share, visit = self.experiment.share, hash_of(request_id, self.experiment.seed) | 1
        # Requests without an id have one hash, so they would all be inside a small share, or none.
        return visit if share == 1 or (request_id and visit < share * 2**64) else None

    def page(
        self,
        request: Requests,
        visit: int,
        top: int | None,
        messages: Sequence[Message] = (),
        reordered: Callable[[Sequence[str]], list[str]] = list,
    ) -> tuple[list[str], list[float]]:
        """The interleaved items. Each place keeps our score for it, so that scores still fall.

        `reordered` puts our side in the order that the query's visitors prefer.
        """
        theirs, their_scores = self.theirs.decoded(request, top, messages)
        unused = request.left_out.get(0, ())
        ours, scores = self.ours.decoded(request, top and max(top, DEPTH), messages)
        ours, scores = reordered(ours)[:top], scores[:top]
        # A list that either method uses may bring items to the page.
        by_both = [ranker for ranker in request.left_out.get(0, ()) if ranker in unused]
        request.left_out = {0: by_both} if by_both else {}
        page: list[str] = []
        tosses = []
        for place, items in rounds(ours, theirs):
            if top and place >= top:
                break
            if len(items) == 2:
                spans_pages = (place + 1) % _PAGE_SIZES == 0
                seed = self.experiment.seed if spans_pages else visit
                tosses.append(_toss(seed, *map(self.identity, items)))
            page += items if len(items) == 1 or tosses[-1] >= _HEADS else items[::-1]
        if self.drafted:
            self.drafted.add(visit, tosses)
        page, scores = page[:top], scores or their_scores
        return page, scores + scores[-1:] * (len(page) - len(scores))

    def credit(self, visit: int, shown: Sequence[str], clicked: Collection[str]) -> int:
        """Return how far these clicks speak for our method; below 0, for theirs.

        A pair's items are neighbours in `shown`, and their coin says which was ours. Neighbours
        that were no pair get a coin that placed nothing, so on average they favour neither side.
        That noise is left out only if this process made the page. Working the pairs out again
        would bias the credit whenever the weights had moved since.
        """
        drafted, total = self.drafted.of(visit) if self.drafted else None, 0
        for upper, lower in pairwise(shown):
            if lead := (upper in clicked) - (lower in clicked):
                toss = _toss(visit, upper, lower)
                if drafted is None or _mark(toss) in drafted:
                    total += lead if toss >= _HEADS else -lead
        return total


def hash_of(text: str, seed: int = 0) -> int:
    """Return a hash that is the same in every process."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"), seed)


def _toss(seed: int, one: str, other: str) -> int:
    """Return a hash of a pair, whatever the order of its ids.

    From `_HEADS` up, our item comes first.
    """
    return hash_of(f"{one}\0{other}" if one < other else f"{other}\0{one}", seed)


def _mark(toss: int) -> bytes:
    """Four bytes that tell a pair from others, and say nothing of its coin."""
    return toss.to_bytes(8, "little")[:4]
