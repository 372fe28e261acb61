"""What wins and losses prove, however often one looks at them.

The interval is a confidence sequence from a beta-binomial mixture (Robbins, 1970). By Ville's
inequality, the chance that it ever leaves out the true win rate is at most `ERROR`.
"""

from collections.abc import Iterable
from math import lgamma, log
from typing import Literal

from msgspec import Struct

from ulara.experiments.holdout import MEASURES, GroupSums, Lift, lift_in, searches_in
from ulara.schemas.controls import Experiment

ERROR = 0.025
"""This is half of the usual 5%, which leaves room for visits that a later click revises."""
_PRIOR = 10
"""The mixture is Beta(10, 10). It finds win rates near 60% soonest, and is valid for any."""
_HALVINGS = 30
MEASURE_NAMES = dict(zip(MEASURES, ("Clicks", "Searches with a click", "Value"), strict=True))


class Tally(Struct, frozen=True):
    """One partition's visits with clicks in one experiment. Partitions' tallies add up."""

    seed: int
    wins: int = 0
    losses: int = 0
    ties: int = 0
    sums: GroupSums | None = None
    """A holdout has these, in place of wins and losses."""


class Result(Struct):
    """A stream's latest experiment. Wins and losses are those of `method`, counted by visit.

    A holdout has `searches` and `lift` in their place, and its verdict goes by the value.
    """

    verdict: Literal["better", "worse", "undecided"]
    running: bool
    method: str | None
    against: str | None
    share: float | None
    started: float | None
    stopped: float | None
    wins: int
    losses: int
    ties: int
    win_rate: float | None
    interval: list[float]
    holdout: float | None = None
    searches: dict[str, int] | None = None
    lift: dict[str, Lift] | None = None

    def sentences(self) -> list[str]:
        """Return the result for people: the verdict, and then what it rests on."""
        if self.against is None:
            return ["This stream has had no experiment."]
        found = f"{self.method} is {self.verdict} than {self.against}."
        if self.verdict == "undecided":
            found = f"It is undecided whether {self.method} or {self.against} is better."
        if self.lift and self.searches:
            state = self._state(f"holds out {100 * (self.holdout or 0):g}% of visits")
            lifts = [_in_words(MEASURE_NAMES[name], each) for name, each in self.lift.items()]
            ours, theirs = self.searches["method"], self.searches["against"]
            counts = f"{self.method} served {ours:,} searches, and {self.against} {theirs:,}."
            return [found, *lifts, counts, state]
        state = self._state(f"runs on {100 * (self.share or 0):g}% of requests")
        if self.win_rate is None:
            counts = "No click has favoured either side. Send `clicks` or `actions` as feedback."
        else:
            low, high = self.interval
            counts = (
                f"{self.method} won {self.wins:,} visits, lost {self.losses:,} and tied "
                f"{self.ties:,}: a win rate of {self.win_rate:.1%}, "
                f"between {low:.1%} and {high:.1%}."
            )
        return [found, counts, state]

    def _state(self, while_running: str) -> str:
        return f"The experiment {while_running if self.running else 'has ended'}."


def _in_words(measure: str, found: Lift) -> str:
    if found["lift"] is None or found["interval"] is None:
        return f"{measure}: too few so far to tell."
    low, high = found["interval"]
    return f"{measure}: {found['lift']:+.1%}, between {low:+.1%} and {high:+.1%}."


def result(experiment: Experiment | None, tallies: Iterable[Tally], *, running: bool) -> Result:
    """Add up the experiment's tallies and judge them. Those of earlier experiments are ignored."""
    if experiment is None:
        return Result("undecided", False, None, None, None, None, None, 0, 0, 0, None, [0.0, 1.0])
    own = [tally for tally in tallies if tally.seed == experiment.seed]
    wins, losses = sum(tally.wins for tally in own), sum(tally.losses for tally in own)
    found = Result(
        verdict(wins, losses),
        running,
        experiment.method,
        experiment.against,
        experiment.share,
        experiment.started,
        experiment.stopped,
        wins,
        losses,
        sum(tally.ties for tally in own),
        wins / (wins + losses) if wins + losses else None,
        [_lowest_rate(wins, losses), 1 - _lowest_rate(losses, wins)],
    )
    if experiment.holdout:
        parts = [tally.sums for tally in own if tally.sums]
        found.holdout, found.searches = experiment.holdout, searches_in(parts)
        found.lift = {measure: lift_in(parts, measure, ERROR) for measure in MEASURES}
        low, high = found.lift["value"]["interval"] or (0, 0)
        found.verdict = "better" if low > 0 else "worse" if high < 0 else "undecided"
    return found


def verdict(wins: int, losses: int) -> Literal["better", "worse", "undecided"]:
    """Whether the counts rule out that the two sides win equally often.

    >>> verdict(60, 40), verdict(600, 400), verdict(400, 600)
    ('undecided', 'better', 'worse')
    """
    if not _is_ruled_out(0.5, wins, losses):
        return "undecided"
    return "better" if wins > losses else "worse"


def _is_ruled_out(rate: float, wins: int, losses: int) -> bool:
    mixture = _log_beta(_PRIOR + wins, _PRIOR + losses) - _log_beta(_PRIOR, _PRIOR)
    return mixture - wins * log(rate) - losses * log(1 - rate) >= -log(ERROR)


def _log_beta(first: float, second: float) -> float:
    return lgamma(first) + lgamma(second) - lgamma(first + second)


def _lowest_rate(wins: int, losses: int) -> float:
    """The interval's lower end, by bisection. The observed rate is never ruled out."""
    if not wins:
        return 0.0
    low, high = 0.0, wins / (wins + losses)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if _is_ruled_out(middle, wins, losses) else (low, middle)
    return low
