"""One partition's count of the visits that each side of an experiment won, or of a holdout's."""

from collections import OrderedDict
from collections.abc import Iterable

from msgspec import Struct

from ulara.experiments.holdout import GroupSums, group_of
from ulara.experiments.interleaving import Sides, hash_of
from ulara.experiments.verdict import Tally
from ulara.preferences.visits import Visit, keyed
from ulara.schemas.controls import Experiment
from ulara.schemas.messages import Message
from ulara.schemas.visitors import visitor_of
from ulara.state.format import Changes, Fields, deserialise, serialise

TALLY = "experiment:"
"""This begins the name of the field with a stream's tally. The stream's name follows."""
_VISITS = "experiment-visits:"
_VISITS_IN_A_FIELD, _MOST_FIELDS = 256, 64
_MOST_CLICKS = 16
"""A visit's later clicks are ignored, so that its memory is bounded."""


class _Visit(Struct, array_like=True, gc=False):
    field: int
    credit: int = 0
    clicked: tuple[int, ...] = ()


class VisitCounter:
    """Counts each request id once, as a win, a loss or a tie.

    It remembers the latest visits. A repeated message therefore changes nothing, and a further
    click revises its visit's outcome.
    """

    def __init__(self, most_streams: int) -> None:
        self._most_streams = most_streams
        self.tallies: dict[str, Tally] = {}
        self._visits: dict[int, _Visit] = {}
        self._fields: OrderedDict[int, dict[int, _Visit]] = OrderedDict()
        """The same visits in numbered groups, so that a checkpoint writes only a few of them."""
        self._changed_streams: set[str] = set()
        self._changed_fields: set[int] = set()

    def count(self, sides: Sides, feedback: Message) -> None:
        """Take a message with clicks."""
        if (key := sides.visit(feedback.request_id)) is None:
            return
        earlier = self._visits.get(key)
        known = earlier.clicked if earlier else ()
        shown = list(dict.fromkeys(map(sides.identity, map(str, feedback.shown or ()))))
        named = set(map(sides.identity, map(str, feedback.clicks or ())))
        new = [item for item in shown if item in named and hash_of(item) not in known]
        if not (new := new[: _MOST_CLICKS - len(known)]):
            return
        visit = earlier or self._remember(key)
        before = visit.credit if earlier else None
        visit.credit += sides.credit(key, shown, new)
        visit.clicked += tuple(map(hash_of, new))
        self._changed_fields.add(visit.field)
        self._revise(feedback.stream, sides.experiment.seed, before, visit.credit)

    def count_searches(
        self, stream: str, experiment: Experiment, requests: Iterable[Message]
    ) -> None:
        """Take the requests that came during a holdout. A later page is no new search."""
        sums = self._sums(stream, experiment.seed)
        for request in requests:
            if not request.offset:
                visitor = visitor_of(stream, request.visitor)
                who = visitor or keyed(stream, request.request_id)
                sums.searches[group_of(experiment, who)] += 1
                sums.named += bool(visitor)

    def count_actions(self, experiment: Experiment, visit: Visit, earlier: Visit | None) -> None:
        """Take what a visit during a holdout adds to the earlier account of it."""
        sums, before = self._sums(visit.stream, experiment.seed), earlier.values if earlier else {}
        who = visit.search.visitor or visit.request
        # The request decided the arm. If it is gone, assume that it was like most of the others.
        if not visit.search.is_known and 2 * sums.named > sum(sums.searches):
            who = visit.visitor
        if who:
            group = group_of(experiment, who)
            sums.clicks[group] += len(visit.values) - len(before)
            sums.clicked_searches[group] += bool(visit.values) - bool(before)
            sums.value[group] += sum(visit.values.values()) - sum(before.values())

    def _sums(self, stream: str, seed: int) -> GroupSums:
        tally = self.tallies.pop(stream, None)
        sums = tally.sums if tally and tally.seed == seed and tally.sums else GroupSums()
        self._put(stream, Tally(seed, sums=sums))
        return sums

    def drop(self, stream: str) -> None:
        """Forget a stream's tally."""
        if self.tallies.pop(stream, None):
            self._changed_streams.add(stream)

    def _revise(self, stream: str, seed: int, before: int | None, after: int) -> None:
        tally = self.tallies.pop(stream, None)
        is_same = tally is not None and tally.seed == seed
        counts = [tally.wins, tally.losses, tally.ties] if tally and is_same else [0, 0, 0]
        if before is not None and counts[_outcome(before)]:
            counts[_outcome(before)] -= 1
        counts[_outcome(after)] += 1
        self._put(stream, Tally(seed, counts[0], counts[1], counts[2]))

    def _put(self, stream: str, tally: Tally) -> None:
        if len(self.tallies) >= self._most_streams:
            self.drop(next(iter(self.tallies)))
        self.tallies[stream] = tally
        self._changed_streams.add(stream)

    def _remember(self, key: int) -> _Visit:
        number = next(reversed(self._fields), 0)
        if len(self._fields.setdefault(number, {})) >= _VISITS_IN_A_FIELD:
            number += 1
            self._fields[number] = {}
        if len(self._fields) > _MOST_FIELDS:
            oldest, visits = self._fields.popitem(last=False)
            self._changed_fields.add(oldest)
            for forgotten in visits:
                del self._visits[forgotten]
        visit = self._visits[key] = self._fields[number][key] = _Visit(number)
        return visit

    def changes(self) -> Changes:
        """Return what a checkpoint must write, given that it wrote what the last call returned."""
        values = {
            **{TALLY + name: self.tallies.get(name) for name in sorted(self._changed_streams)},
            **{f"{_VISITS}{n}": self._fields.get(n) for n in sorted(self._changed_fields)},
        }
        self._changed_streams, self._changed_fields = set(), set()
        return {name: None if held is None else serialise(held) for name, held in values.items()}

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint."""
        for name, stored in fields.items():
            if name.startswith(TALLY):
                self.tallies[name.removeprefix(TALLY)] = deserialise(stored, Tally, name)
        for number in sorted(int(n[len(_VISITS) :]) for n in fields if n.startswith(_VISITS)):
            name = f"{_VISITS}{number}"
            self._fields[number] = deserialise(fields[name], dict[int, _Visit], name)
            self._visits |= self._fields[number]


def _outcome(credit: int) -> int:
    """Return the place of a visit among wins, losses and ties."""
    return 0 if credit > 0 else 1 if credit < 0 else 2
