"""The health of one stream's rankers, as one partition sees it."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ulara.fusion.batch import Requests
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Flags, Indexes
from ulara.monitor import conditions
from ulara.monitor.conditions import Conditions
from ulara.monitor.detector import Review
from ulara.monitor.detectors import DETECTORS
from ulara.monitor.detectors.quality import Quality
from ulara.monitor.examples import MOST_EXAMPLES, Example, example_of, remove_queries
from ulara.monitor.figures import Figures
from ulara.monitor.findings import CHANGED, CHECKUP, DEGRADED, Finding
from ulara.monitor.observations import Observations, Observer
from ulara.monitor.tables import Records, Tables, roll_back, snapshot
from ulara.schemas.messages import Message

_FIRST_REVIEW, _SOON, _SELDOM = 8, 3, 128
"""The requests before the first review, and the least and most between two during a fault."""


class Notes(Struct):
    """What a monitor keeps beside its detectors' tables."""

    conditions: Conditions = field(default_factory=Conditions)
    withdrawn: list[str] = []
    """The keys of conditions that went with their rankers, until a finding has said so."""
    exempt: list[str] = []
    review_at: int = _FIRST_REVIEW
    """The count of requests at which a review is due, even if no detector asks for one."""
    time: float = 0.0
    """The time of the latest review. It never goes back, though the requests' times may."""
    checkup_time: float = 0.0
    checkup_count: int = 0


class Watched(Struct, frozen=True):
    """What `Monitor.watch` needs of the requests besides the observations."""

    requests: Requests
    messages: Sequence[Message]
    rankers: Sequence[str]
    """By slot."""
    keeps_queries: bool


class Monitor:
    """Runs the detectors, and reviews their signs whenever one of them asks."""

    def __init__(self) -> None:
        self.observer, self.figures, self.notes = Observer(), Figures(), Notes()
        in_order = sorted(DETECTORS.values(), key=lambda each: (each.compares_rankers, each.name))
        self.detectors = [detector() for detector in in_order]
        self.examples: list[Example] = []
        self.is_trusted: Flags = np.ones(0, bool)
        """By slot, whether the ranker is neither `changed` nor `degraded`."""
        self.settled: list[int] = []
        """The slots of rankers whose change became normal in the last call of `watch`."""

    @property
    def parts(self) -> list[Tables]:
        """Everything that has tables by slot."""
        return [self.observer, self.figures, *self.detectors]

    def resize(self, rankers: int) -> None:
        """Add empty slots, up to this number."""
        for part in self.parts:
            part.resize(rankers)
        self.is_trusted = np.append(self.is_trusted, np.ones(rankers - len(self.is_trusted), bool))

    def keep_only(self, slots: Indexes) -> None:
        """Drop all the other slots. Call `forget` for their rankers first."""
        for part in self.parts:
            part.keep_only(slots)
        self.is_trusted = self.is_trusted[slots]

    def clear(self, slot: int) -> None:
        """Make a slot ready for another ranker. Call `forget` for its last one first."""
        for part in self.parts:
            part.clear(slot)
        self.is_trusted[slot] = True

    def forget(self, ranker: str) -> None:
        """Withdraw the conditions of a ranker that is about to lose its slot."""
        for key in self.notes.conditions.drop(ranker):
            self.notes.withdrawn.append(key)
            self.notes.review_at = 0

    def forget_queries(self) -> None:
        """Drop the texts of queries that were kept while the settings still allowed it."""
        self.examples = [replace(each, query=None) for each in self.examples]
        for condition in self.notes.conditions.open.values():
            remove_queries(condition.evidence)

    def exempt(self, rankers: frozenset[str]) -> None:
        """From now on, judge these rankers, and only these, by their own past alone."""
        if (rankers or self.notes.exempt) and sorted(rankers) != self.notes.exempt:
            self.notes.exempt, self.notes.review_at = sorted(rankers), 0

    def trust(self, rankers: Sequence[str]) -> bool:
        """Bring `is_trusted` into line with the conditions. Returns whether it changed."""
        held = self.notes.conditions.open.values()
        doubted = {each.ranker for each in held if each.kind in (CHANGED, DEGRADED)}
        before, self.is_trusted = (
            self.is_trusted,
            np.array([r not in doubted for r in rankers], bool),
        )
        return bool((before != self.is_trusted).any())

    def measure(
        self, source: str, query_key: int, by_slot: Mapping[int, float], time: float
    ) -> None:
        """Take in the rankers' qualities on a labelled query. The next request brings any news."""
        (quality,) = (each for each in self.detectors if isinstance(each, Quality))
        number = int(self.observer.stream["number"][0])
        if quality.measure(source, query_key, by_slot, time, number):
            self.notes.review_at = 0
        self.figures.rankers["quality"], self.figures.rankers["labelled"] = quality.current()

    def watch(self, seen: Observations, first: int, watched: Watched) -> tuple[int, Finding | None]:
        """Take in the requests from `first` up to the next review, or to the end.

        Returns where it stopped, and what the review found if that is news.
        """
        self.settled = []
        until_review = max(self.notes.review_at - int(seen.requests["count"][first]) + 1, 1)
        part = seen.part(first, first + until_review, self.is_trusted)
        part, is_asked = self._detect(part, watched.requests.buffers)
        self.figures.observe(part)
        end = first + len(part.requests)
        if is_asked or end - first == until_review:
            return end, self._review(seen.requests[end - 1], end - 1, watched)
        return end, None

    def _detect(self, seen: Observations, buffers: Buffers) -> tuple[Observations, bool]:
        """Run each detector up to the first request at which any asks for a review.

        Detectors take many requests at once. One that ran past that request is rolled back.
        """
        # `overran` counts the detectors that come before the last one to stop early.
        detectors, is_asked, overran = self.detectors, False, 0
        before = snapshot(detectors) if len(seen.requests) > 1 else []
        for detector in detectors:
            if taken := detector.observe(seen, buffers):
                overran = detectors.index(detector) if taken < len(seen.requests) else overran
                seen, is_asked = seen.part(0, taken, self.is_trusted), True
        if overran:
            roll_back(detectors[:overran], before)
            for detector in detectors[:overran]:
                detector.observe(seen, buffers)
        return seen, is_asked

    def _review(self, request: Records, position: int, watched: Watched) -> Finding | None:
        notes, rankers, count = self.notes, watched.rankers, int(request["count"])
        notes.time, message = max(notes.time, float(request["time"])), watched.messages[position]
        self._take_example(request, position, watched)
        review = self._signs(int(request["number"]), rankers)
        outcome = conditions.reconcile(notes.conditions, review, count, self.examples)
        self.settled = outcome.settled
        for detector in self.detectors:
            for slot in outcome.settled:
                detector.accept(slot)
        if self.trust(rankers):
            for detector in self.detectors:
                detector.trust_changed(self.is_trusted)
        if is_checkup := count >= notes.checkup_count + CHECKUP:
            conditions.renew(notes.conditions, notes.checkup_time, review)
            notes.checkup_count, notes.checkup_time = count, notes.time
        notes.review_at = min(count + self._pause(review, count), notes.checkup_count + CHECKUP)
        withdrawn, notes.withdrawn = notes.withdrawn + [each.key for each in outcome.withdrawn], []
        if not (is_checkup or withdrawn or outcome.opened or outcome.ended):
            return None
        return Finding(
            stream=message.stream,
            request_id=message.request_id,
            event_time=float(request["time"]) if message.time is None else message.time,
            time=notes.time,
            requests=count,
            rankers=list(compress(rankers, self.figures.rankers["listed"])),
            holding=list(notes.conditions.open.values()),
            ended=[
                replace(each, evidence=self.figures.of(rankers.index(each.ranker)))
                for each in outcome.ended
            ],
            withdrawn=withdrawn,
        )

    def _take_example(self, request: Records, position: int, watched: Watched) -> None:
        key, rankers = int(request["key"]), watched.rankers
        before: dict[str, list[str]] = {}
        for detector in self.detectors:
            before |= {rankers[slot]: ids for slot, ids in detector.remembered(key).items()}
        query = watched.messages[position].query if watched.keeps_queries else None
        new = example_of(watched.requests[position], int(request["next"]), key, query, before)
        self.examples = [*(each for each in self.examples if each.key != key), new][-MOST_EXAMPLES:]

    def _signs(self, number: int, rankers: Sequence[str]) -> Review:
        suspicion = np.zeros(len(rankers))
        for detector in self.detectors:
            suspicion = np.maximum(suspicion, detector.suspicion())
        slots = {
            (each.kind, rankers.index(each.ranker)): list(map(rankers.index, each.rankers))
            for each in self.notes.conditions.open.values()
        }
        review = Review(
            number=number,
            rankers=rankers,
            conditions=slots,
            is_present=self.figures.is_present,
            is_trusted=self.is_trusted,
            is_exempt=np.array([ranker in self.notes.exempt for ranker in rankers], bool),
            overlap=self.figures.pairs["overlap"],
            suspicion=suspicion,
            steady_since=np.full(len(rankers), np.nan),
        )
        for detector in self.detectors:
            review.signs += list(detector.signs(review))
        return review

    def _pause(self, review: Review, count: int) -> int:
        """Reviews thin out as a stream and its conditions grow older."""
        if review.is_undecided:
            return _SOON
        if opened := self.notes.conditions.opened_at.values():
            return min(max((count - max(opened)) // 8, _SOON), _SELDOM)
        return max(count // 2, _FIRST_REVIEW)
