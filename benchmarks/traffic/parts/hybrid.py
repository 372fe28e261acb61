"""Faults, partial faults and harmless changes in real retrievers, as a service would meet them.

Each request goes through `Aggregator.fuse(learn=True)`. An alert's delay counts the requests until
`on_alert` is called, and a ranker is named when it is called `degraded`.
"""

from itertools import product
from math import inf
from statistics import median
from typing import NamedTuple

from benchmarks.traffic.collection import PAGE
from benchmarks.traffic.hybrid.cases import IDS, REPEATS, SCORES, TEXTS, WAYS, Case, Quality, cases
from benchmarks.traffic.hybrid.changes import HEALTHY_REQUESTS, ODD_QUERIES, PARTIAL_FAULTS
from ulara import Aggregator

_COSTLY = 1 / 6
"""A fault counts towards what is won back if it costs RRF more than this share."""
_WORST_GAIN = -0.05


class Outcome(NamedTuple):
    case: Case
    quality: Quality
    blamed: set[str]
    """These rankers were called `degraded` while they were healthy."""
    delay: float
    """So many requests had a bad list before the fault was named, with its version or segment."""
    reported: float
    """This is the same for any alert about the broken ranker, such as `drifted-apart`."""


def serve(requests):
    """Return each request's page, and each alert with the number of requests sent by then."""
    pages, heard = [], []

    def hear(alert):
        heard.append((min(len(pages) + 1, len(requests)), alert))

    with Aggregator(top=PAGE, on_alert=hear) as aggregator:
        for lists, query, context, versions, _ in requests:
            told = {"context": context, "versions": versions}
            pages.append(aggregator.fuse(lists, query=query, learn=True, **told).items)
    return pages, heard


def _outcome(run, case):
    pages, heard = serve(requests := case.requests())
    life, blamed, delays = case.life, set(), {}
    for sent, alert in heard:
        if alert.ranker not in life.bad or sent <= HEALTHY_REQUESTS:
            blamed |= {alert.ranker} if alert.kind == "degraded" else set()
        elif life.scope.items() <= alert.evidence.items():
            delays.setdefault(alert.kind, sum(bool(each.bad) for each in requests[:sent]))
    delay = delays.get("degraded", inf)
    quality = case.quality(pages)
    row = f"  {case!s:<46}{quality.gain:>+7.1%}"
    if life.bad:
        won = f"{_won_back([quality]):.0%}" if quality.cost > 0.01 else "-"
        row += f"{quality.cost:>7.0%}{won:>7}{delay:>7}"
    alerts = "; ".join(_described(*each) for each in heard if each[1].kind != "near-copy")
    print(row, f"BLAMED {' '.join(sorted(blamed))}:" if blamed else "", alerts, flush=True)
    if run.is_verbose:
        for sent, alert in heard:
            print(f"    {_described(sent, alert)}", alert.evidence)
    return Outcome(case, quality, blamed, delay, min(delays.values(), default=inf))


def _described(sent, alert):
    details = [alert.evidence.get(key) for key in ("symptom", "version", "segment", "from")]
    words = [alert.ranker, alert.kind, *(f"({each})" for each in details if each)]
    return f"{' '.join(words)} at {sent - HEALTHY_REQUESTS:+d}"


def _outcomes(run, part):
    faults = "" if part.endswith("harmless") else f"{'cost':>7}{'won':>7}{'delay':>7}"
    print(f"{'':<48}{'to RRF':>7}{faults}  alerts, by requests since the change")
    return [_outcome(run, case) for case in cases(part, run.source) if run.includes(case)]


def _won_back(qualities):
    return sum(each.gain for each in qualities) / sum(each.cost for each in qualities)


def _harm(run, outcomes):
    worst = min(outcomes, key=lambda each: each.quality.gain)
    run.figure(f"Worst against RRF ({worst.case})", worst.quality.gain, least=_WORST_GAIN)
    counted = [each for each in outcomes if each.case.name not in ODD_QUERIES]
    blamed = sum(bool(each.blamed) for each in counted)
    run.figure(f"Cases of {len(counted)} with a healthy ranker degraded", blamed, "d", most=0)


def measure_faults(run, part="faults"):
    if not (outcomes := _outcomes(run, part)):
        return
    _harm(run, outcomes)
    for way in WAYS:
        own, is_plain = [each for each in outcomes if each.case.way == way], way in (TEXTS, REPEATS)
        if costly := [each.quality for each in own if each.quality.cost > _COSTLY]:
            title = f"With {way}: won back, in the {len(costly)} faults that cost RRF over a sixth"
            run.figure(title, _won_back(costly), ".0%", least=0.9 if is_plain else 0.6)
        if delays := [each.delay for each in own]:
            title = f"  Median delay ({len(delays) - delays.count(inf)} of {len(delays)} are named)"
            run.figure(title, median(delays), ".0f", most=20 if is_plain else None)


def measure_partial_faults(run):
    if not (outcomes := _outcomes(run, "partial-faults")):
        return
    _harm(run, outcomes)
    # Another query's vector has no symptom in ids or scores, so only agreement can show it there.
    for name, ways in product(PARTIAL_FAULTS, ((TEXTS, REPEATS), (IDS, SCORES))):
        if own := [each for each in outcomes if each.case.name == name and each.case.way in ways]:
            is_plain = TEXTS in ways
            title = f"{name.capitalize()}, with {' or '.join(ways)}: bad lists until"
            slowest = max(each.delay if is_plain else each.reported for each in own)
            run.figure(f"{title} {'named' if is_plain else 'reported'}", slowest, ".0f", most=50)
            if costly := [each.quality for each in own if each.quality.cost]:
                run.figure("  Won back", _won_back(costly), ".0%", least=0.7 if is_plain else None)


def measure_harmless(run, part="harmless"):
    if outcomes := _outcomes(run, part):
        _harm(run, outcomes)
