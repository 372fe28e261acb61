"""Whether a holdout's interval holds the true lift, though it is looked at after every visit."""

import numpy as np

from ulara.experiments.counting import VisitCounter
from ulara.experiments.holdout import MEASURES, is_held_out, lift_in
from ulara.experiments.verdict import ERROR
from ulara.preferences.visits import Search, Visit, keyed
from ulara.schemas.controls import Experiment
from ulara.schemas.messages import Message
from ulara.schemas.visitors import visitor_of

_RUNS, _VISITS, _VISITORS = 200, 3000, 1500
_HOLDOUT, _GAIN, _PURCHASES = 0.2, 1.2, 0.05
_CHANCES = 0.25 / np.arange(1, 4)
_KEENNESS = np.array([0.2, 1.0, 2.5])


def _truth(measure):
    """Each place is clicked `_GAIN` times as often, so a search has some click less than so."""
    if measure != "clicked_searches":
        return _GAIN - 1
    ours, theirs = (1 - (1 - gain * np.outer(_KEENNESS, _CHANCES)).prod(1) for gain in (_GAIN, 1))
    return ours.mean() / theirs.mean() - 1


def _life(rng, *, is_named):
    """For each measure, whether its interval always held the truth. Also the last one's width."""
    experiment = Experiment("ours", "rrf", 1, int(rng.integers(2**53)), 0, holdout=_HOLDOUT)
    counter, keenness = VisitCounter(1), rng.choice(_KEENNESS, _VISITORS)
    holds, truths = dict.fromkeys(MEASURES, True), {each: _truth(each) for each in MEASURES}
    # A few visitors search far more than the rest.
    for number, who in enumerate((_VISITORS * rng.random(_VISITS) ** 1.5).astype(int).tolist()):
        request = Message(str(number), visitor=f"v{who}" if is_named else None)
        search, key = Search(visitor=visitor_of("", request.visitor)), keyed("", str(number))
        chances = _CHANCES * (keenness[who] if is_named else rng.choice(_KEENNESS))
        chances *= 1 if is_held_out(experiment, search.visitor or key) else _GAIN
        clicked = np.flatnonzero(rng.random(len(chances)) < chances).tolist()
        values = {item: 1.0 + 10 * (rng.random() < _PURCHASES) for item in clicked}
        counter.count_searches("", experiment, [request])
        counter.count_actions(experiment, Visit("", key, 0, search, values=values), None)
        found = {each: lift_in([counter.tallies[""].sums], each, ERROR) for each in MEASURES}
        for measure, lift in found.items():
            low, high = lift["interval"] or (-1, np.inf)
            holds[measure] &= low <= truths[measure] <= high
    low, high = found["clicks"]["interval"]
    return [*holds.values(), high - low]


def measure(run):
    """In half the runs visitors are named, differ in how much they click, and come back."""
    lives = [_life(run.rng("holdout", each), is_named=each % 2) for each in range(_RUNS)]
    *shares, width = np.mean(lives, 0)
    for name, share in zip(MEASURES, shares, strict=True):
        run.figure(f"runs whose interval always held the lift in {name}", share, ".1%", least=0.95)
    run.figure(f"  the interval's width for clicks after {_VISITS:,} visits", width, ".0%")
