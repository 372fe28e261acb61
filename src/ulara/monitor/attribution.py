"""Deciding whether a ranker that changed is also bad, and who broke when rankers stop agreeing."""

import numpy as np

from ulara.kernels.compiled import Flags
from ulara.monitor import cusum
from ulara.monitor.detector import Review, Sign, slots_where
from ulara.monitor.findings import CHANGED, DEGRADED, DRIFTED_APART
from ulara.monitor.tables import Records
from ulara.monitor.window import HOLDS, Estimate, Window

_AT_CHANCE = 0.25
"""A ranker that keeps less than this part of its usual agreement is at chance level."""
_DOUBTFUL = 0.3
"""A ranker that is this near to differing from its own past is no measure for the others."""
_FEW, _SOME, _MANY = 8, 16, 24
_LONGEST_WAIT, _RELEARN_AFTER = 48, 128
"""These five constants are numbers of requests that count as evidence (see `observations`)."""


class Attribution:
    """One review's verdicts.

    By slot, `tests` holds the CUSUM of being out of step, and `was_blamed` says whether the last
    review reported the ranker for that alone.
    """

    def __init__(self, review: Review, window: Window, tests: Records, was_blamed: Flags) -> None:
        self.blamed: list[int] = []
        self._review, self._window, self._tests = review, window, tests
        self.signs: list[Sign] = []
        self.unexplained: list[int] = []
        """Rankers whose agreement fell long ago through no fault that can be found."""
        degraded = {sign.slot for sign in review.signs if sign.kind == DEGRADED}
        changed = {sign.slot: sign for sign in reversed(review.signs) if sign.kind == CHANGED}
        changed |= {
            s.slot: s for s in review.signs if s.kind == CHANGED and s.is_at_chance is not None
        }
        is_fit = review.is_present & (review.suspicion < _DOUBTFUL) & review.is_trusted
        is_known = ~np.isnan(window.usual).all(1)
        self._trusted = int((review.is_present & review.is_trusted & is_known).sum())
        is_fit &= is_known
        self._peers = [
            slot for slot in slots_where(is_fit) if slot not in degraded | changed.keys()
        ]
        undecided = []
        for slot in slots_where(~review.is_exempt):
            if slot in degraded or slot in self.blamed:
                continue
            if slot in changed:
                self._judge_change(changed[slot])
            elif tests["is_open"][slot] and not review.is_trusted[slot]:
                self._judge_again(slot, was_blamed[slot])
            elif tests["is_open"][slot] and not self._blame(slot):
                undecided.append(slot)
        self._report_unblamed([slot for slot in undecided if slot not in self.blamed])

    def _run(self, first: int) -> Window:
        return self._window.latest(self._review.number - first + 1)

    def _is_still_bad(self, slot: int, kept: Estimate) -> bool:
        is_back = kept.requests >= _SOME and kept.mean > HOLDS and kept.is_above(_AT_CHANCE, 2.5)
        return self._review.is_open(DEGRADED, slot) and not is_back

    def _judge_change(self, change: Sign) -> None:
        """A change is bad if the ranker now agrees neither with its past nor with its peers."""
        slot = change.slot
        kept = Estimate.of(self._run(change.first).kept([slot], self._peers))
        is_bad = change.is_at_chance and kept.mean < _AT_CHANCE
        # Lists that are still like the old ones are more likely unusual than broken.
        limit = _AT_CHANCE if change.is_at_chance is None else _AT_CHANCE / 3
        if is_bad or self._has_fallen(slot, kept, limit) or self._is_still_bad(slot, kept):
            reason = f"{change.reason} It no longer agrees with the rankers that did not change."
            evidence = change.evidence | {"agreement_kept": kept.mean}
            self.signs.append(change._replace(kind=DEGRADED, reason=reason, evidence=evidence))
        elif kept.requests < _SOME and (
            kept.mean < _AT_CHANCE or (change.is_at_chance and kept.mean < HOLDS)
        ):
            self._review.provisional.add(slot)

    def _has_fallen(self, slot: int, kept: Estimate, limit: float = _AT_CHANCE) -> bool:
        return self._tests["is_open"][slot] and kept.requests >= _SOME and kept.is_below(limit, 1)

    def _judge_again(self, slot: int, was_blamed: bool) -> None:
        """A ranker that is already reported stays so while it is out of step."""
        kept = Estimate.of(self._run(self._tests["first"][slot]).kept([slot], self._peers))
        if self._review.steady_since[slot] > self._review.number - _FEW:
            return
        if self._has_fallen(slot, kept) or (was_blamed and self._is_still_bad(slot, kept)):
            self._add(DEGRADED, slot, kept)
        elif was_blamed and self._review.is_open(CHANGED, slot):
            self._add(CHANGED, slot, kept)

    def _blame(self, slot: int) -> bool:
        """Report a ranker that is out of step, if the agreement alone shows that it broke."""
        review, test = self._review, self._tests[slot]
        # Where queries repeat, its own past is the better judge, and is given time.
        steady_since, is_early = review.steady_since[slot], test["run"] < _LONGEST_WAIT
        if steady_since >= test["first"] or (is_early and steady_since >= 0):
            return False
        run, peers = self._run(test["first"]), [each for each in self._peers if each != slot]
        if is_early and len(peers) < self._trusted - 1:
            return False
        core = run.core(peers)
        forth, back = run.kept([slot], core or peers), run.kept(core or peers, [slot])
        kept, one_sided = Estimate.of(forth), Estimate.of(back - forth)
        if kept.requests < _FEW or one_sided.is_below(0, 1.5):
            return False
        # A list that is reversed or shuffled has lost its order, but its peers have kept theirs.
        if kept.mean < _AT_CHANCE and kept.requests >= _SOME and one_sided.is_above(0, 4):
            return self._add(DEGRADED, slot, kept)
        if not core or not self._is_outnumbered(slot, run, core, peers):
            return False
        if kept.mean < _AT_CHANCE:
            is_sure = len(core) == len(peers) and Estimate.of(back).mean > -_AT_CHANCE
            needed = _MANY if not is_sure else _FEW if len(core) > 2 else _SOME
            return kept.requests >= needed and self._blame_all(slot, run, core, peers)
        # Two rankers that changed in the same way would make the third look as if it had.
        if len(core) < 3:
            return False
        among = run.kept(core, core)
        falls = [Estimate.of(among - run.kept([slot], [each])).mean for each in core]
        is_alone = min(falls) > _AT_CHANCE / 2 and Estimate.of(among - forth).is_above(0, 3)
        is_steady = Estimate.of(among).mean < 1 + _AT_CHANCE and kept.is_above(_AT_CHANCE, 1)
        return kept.requests >= _MANY and is_alone and is_steady and self._add(CHANGED, slot, kept)

    def _blame_all(self, slot: int, run: Window, core: list[int], peers: list[int]) -> bool:
        """Report a ranker, and with it any other that left the agreeing group when it did."""
        tests, exempt = self._tests.view(np.recarray), self._review.is_exempt
        for each in [slot, *(each for each in peers if each not in core and not exempt[each])]:
            kept = Estimate.of(run.kept([each], core))
            is_linked = any(run.is_linked(each, other) for other in core)
            if each == slot or (is_linked and tests[each].run and kept.is_below(_AT_CHANCE, 2)):
                tests[each].is_open = True
                self._add(DEGRADED, each, kept)
        return True

    def _is_outnumbered(self, slot: int, run: Window, core: list[int], peers: list[int]) -> bool:
        """Whether the agreeing group outnumbers the ranker and those that may agree with it."""
        allies = sum(
            not (
                run.is_linked(slot, each)
                and Estimate.of(run.kept([slot], [each])).is_below(HOLDS, 2)
            )
            for each in peers
            if each not in core and not self._review.is_exempt[each]
        )
        return len(core) > 1 + allies

    def _add(self, kind: str, slot: int, kept: Estimate) -> bool:
        reason = "It has fallen out of step with peers that have not changed."
        sign = cusum.sign(kind, slot, reason, self._tests[slot], "out_of_step")
        self.blamed.append(slot)
        self.signs.append(sign._replace(evidence=sign.evidence | {"agreement_kept": kept.mean}))
        return True

    def _report_unblamed(self, slots: list[int]) -> None:
        """Where nothing shows who broke, report one pair that has stopped agreeing."""
        review, tests, window = self._review, self._tests, self._window
        slot = max(slots, key=tests["run"].__getitem__, default=None)
        if pair := review.pair_of(DRIFTED_APART):
            has_mended = Estimate.of(window.kept(pair, pair)).mean > HOLDS
            if has_mended or not review.is_trusted[pair].all() or review.is_exempt[pair].any():
                pair = []
        elif slot is not None:
            pair = self._lost_pair(slot)
        if pair:
            reason = "It has stopped agreeing with another ranker, and nothing shows which broke."
            test = tests[pair[0] if slot is None else slot]
            sign = cusum.sign(DRIFTED_APART, pair[0], reason, test, "out_of_step")
            self.signs.append(sign._replace(others=pair[1:]))
        elif slots:
            review.is_undecided = True
            self.unexplained = [each for each in slots if tests["run"][each] > _RELEARN_AFTER]

    def _lost_pair(self, slot: int) -> list[int]:
        """The ranker and the closest peer that it has lost, if no better verdict is in sight."""
        review, test, window = self._review, self._tests[slot], self._window
        is_explained = any(not review.is_open(sign.kind, sign.slot) for sign in self.signs)
        if (
            is_explained
            or test["run"] < _LONGEST_WAIT
            or review.steady_since[slot] >= test["first"]
        ):
            return []
        lost = [
            each
            for each in self._peers
            if window.is_linked(slot, each)
            and not review.is_exempt[each]
            and Estimate.of(window.kept([slot, each], [slot, each])).is_below(_AT_CHANCE, 1)
        ]
        return lost and review.by_name([slot, max(lost, key=window.usual[slot].__getitem__)])
