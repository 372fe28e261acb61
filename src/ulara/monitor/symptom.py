"""Whether a yes-or-no symptom has become more common than it was, by Page's CUSUM (1954).

Evidence is the log likelihood ratio of "a share of the requests is faulty" to "as usual". The
usual rate is each ranker's own, so nothing depends on the scale of what is measured.
"""

from math import log

from ulara.kernels.compiled import Floats, inlined
from ulara.monitor import state as at

BAR = 15.0
"""Evidence that opens or ends a fault. Chance reaches it about once in e**BAR requests."""
_MILD_SHARE, _SEVERE_SHARE = 0.25, 0.9
_LEAST_USUAL = 0.05
"""However spotless the past, a few odd requests in a row are no fault."""
_LONGEST_PAST = 4000


@inlined
def _evidence(missed: bool, share: float, usual: float) -> float:
    return log(1 - share + share / usual) if missed else log(1 - share)


@inlined
def weigh(row: Floats, watch: int, missed: bool, excusable: bool, time: float) -> float:
    """Add one request. Returns the evidence for a change of state.

    A miss that is not `excusable` counts in full, however often the ranker has missed before.
    """
    if row[watch + at.STATE] > at.OPEN:
        return 0.0
    seen, misses = row[watch + at.SEEN], row[watch + at.MISSED]
    run, run_misses = row[watch + at.RUN], row[watch + at.RUN_MISSED]
    row[watch + at.RUN], row[watch + at.RUN_MISSED] = run + 1, run_misses + missed
    if row[watch + at.STATE] == at.OPEN:
        # The past stands still during a fault, so no fault becomes usual by lasting.
        usual = max(_LEAST_USUAL, (misses + 0.5) / (seen + 1))
        share = min(max((run_misses / run - usual) / (1 - usual), _MILD_SHARE), 0.5)
        against = _evidence(missed, share, usual if excusable else _LEAST_USUAL)
        row[watch + at.MENDING] = mending = max(0.0, row[watch + at.MENDING] - against)
        return mending
    mild, severe = row[watch + at.MILD], row[watch + at.SEVERE]
    if missed or run > 0:
        # The run counts as past too, or a short past would be trusted too far.
        usual = (misses + run_misses + 0.5) / (seen + run + 1)
        usual = max(_LEAST_USUAL, usual) if excusable else _LEAST_USUAL
        mild = max(0.0, mild + _evidence(missed, _MILD_SHARE, usual))
        severe = max(0.0, severe + _evidence(missed, _SEVERE_SHARE, usual))
        row[watch + at.MILD], row[watch + at.SEVERE] = mild, severe
        if run == 0:
            row[watch + at.SINCE] = time
    if mild + severe == 0:
        kept = 0.5 if seen > _LONGEST_PAST else 1.0
        row[watch + at.SEEN] = kept * seen + run + 1
        row[watch + at.MISSED] = kept * misses + run_misses + missed
        row[watch + at.RUN] = row[watch + at.RUN_MISSED] = 0.0
    strongest: float = max(mild, severe)
    return strongest
