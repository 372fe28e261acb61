"""Incidents: after 1,500 requests one ranker breaks, or two together. Later they are mended.

Queries repeat, or are not sent. The part `faults` has those that never repeat.
"""

from itertools import product
from math import inf
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.traffic.drivers.driver import rrf
from benchmarks.traffic.faults import FAULTS, HALF_MISSING, broken
from benchmarks.traffic.pools import healthy_pools
from benchmarks.traffic.requests import REPEATING, UNNAMED, Traffic
from ulara.schemas.messages import RECOVERED

_POOLS = 6
_WARM_UP, _GRACE, _SCORED, _MENDED, _STEP = 1500, 200, 400, 400, 10
_WEIGHT_IS_BACK = 0.8
_OF_A_PAIR = ("drifted-apart", "no-overlap")
"""These alerts name both sides alike, so they neither find a culprit nor blame its peer."""


class Outcome(NamedTuple):
    """Delays are in requests, and infinite for what never happened."""

    fault: str
    named_after: float
    blamed: int
    early_recoveries: int
    gain: float
    gain_on_all: float
    back_after: float


def measure(run):
    cases = [
        (queries, fault, count, pool)
        for queries, fault, count in product((REPEATING, UNNAMED), FAULTS, (1, 2))
        for pool in healthy_pools(
            run.rng(fault, count).permutation(run.collections()),
            _POOLS,
            run.rng("incidents", fault, count),
            fewest=count + 1,
        )
    ]
    outcomes = {}
    for number, case in run.cases(cases):
        outcomes.setdefault(case[0], []).append(_incident(run, number, *case))
    for queries, own in outcomes.items():
        _summarise(run, queries, own)


def _incident(run, number, queries, fault, count, pool):
    rng, driver = run.rng("incidents", number), run.driver()
    members = rng.permutation(len(pool.members))[:count].tolist()
    culprits, traffic = [pool.rankers[member] for member in members], Traffic(pool, rng, queries)
    driver.learn(traffic.healthy(_WARM_UP).messages())
    before, was_out = driver.weights(), _degraded(driver)

    faulty = broken(traffic.healthy(_GRACE + _SCORED), fault, members, rng)
    scored = faulty[_GRACE:]
    ours = scored.ndcg(driver.send(faulty.messages())[_GRACE:])
    healthy = scored.messages(without=() if fault == HALF_MISSING else members)
    baseline, on_all = (
        scored.ndcg(rrf(each, driver.settings)) for each in (healthy, scored.messages())
    )
    gain, gain_on_all = ours / baseline - 1, (ours - on_all) / max(baseline, on_all)
    alerts = [each for each in driver.alerts if int(each.request_id) >= _WARM_UP]
    early = sum(each.kind == RECOVERED and _ends_a_fault(each, culprits) for each in alerts)
    # A real run that is junk has been named before the incident.
    delays = [
        0 if culprit in was_out else _first(_naming(driver, _WARM_UP), culprit) - _WARM_UP + 1
        for culprit in culprits
    ]

    back_after, mended = inf, traffic.healthy(_MENDED).messages()
    step = max(_STEP, driver.block)
    for sent in range(0, _MENDED, step):
        now = driver.weights()
        is_back = all(now[ranker] >= _WEIGHT_IS_BACK * before[ranker] for ranker in culprits)
        is_back &= (_degraded(driver) - was_out).isdisjoint(culprits)
        back_after = min(back_after, sent) if is_back else inf
        driver.learn(mended[sent : sent + step])
    blamed = sum(each.ranker not in culprits for each in _naming(driver))
    outcome = Outcome(fault, max(delays), blamed, early, gain, gain_on_all, back_after)
    run.detail(number, queries, pool, f"broken {culprits}", outcome, alerts=driver.alerts)
    return outcome


def _naming(driver, since=0):
    return [alert for alert in driver.faults(since) if alert.kind not in _OF_A_PAIR]


def _degraded(driver):
    """The rankers whose latest alert about being degraded is not the one that ends it."""
    own = (a for a in driver.alerts if "degraded" in (a.kind, a.evidence.get("from")))
    latest = {alert.ranker: alert.kind for alert in own}
    return {ranker for ranker, kind in latest.items() if kind == "degraded"}


def _ends_a_fault(alert, culprits):
    """Whether the alert says that a culprit has mended."""
    is_mended = alert.evidence.get("ended", "mended") == "mended"
    return is_mended and alert.ranker in culprits and alert.evidence.get("from") != "near-copy"


def _first(alerts, ranker):
    return min((int(each.request_id) for each in alerts if each.ranker == ranker), default=inf)


def _summarise(run, queries, outcomes):
    _, delays, blamed, early, gains, harms, back_after = zip(*outcomes, strict=True)
    named = fmean(delay <= 50 for delay in delays)

    def bar(value):
        """Without a query, some faults have no symptom, so only harm is held to a bar."""
        return value if queries == REPEATING else None

    run.figure(
        f"When {queries}: named within 50 requests, of {len(delays)}", named, ".0%", least=bar(0.95)
    )
    run.figure("  Named within 10 requests", fmean(delay <= 10 for delay in delays), ".0%")
    run.figure("  Median delay", median(delays), ".0f")
    run.figure(
        "  Incidents in which a healthy ranker is blamed", sum(map(bool, blamed)), "d", most=0
    )
    run.figure("  Recoveries announced while still broken", sum(early), "d", most=0)
    run.figure("  nDCG@10 against RRF on the healthy rankers: mean", fmean(gains), least=bar(-0.01))
    run.figure("  The same: worst", min(gains), least=bar(-0.1))
    run.figure("  nDCG@10 against RRF on all the rankers: worst", min(harms), least=-0.05)
    run.figure(
        "  Requests until a mended ranker's weight is back", max(back_after), ".0f", most=200
    )
    for fault in FAULTS:
        if own := [each for each in outcomes if each.fault == fault]:
            named = sum(each.named_after <= 50 for each in own)
            delay = median(each.named_after for each in own)
            title = (
                f"  {fault}: {named} of {len(own)} named, median delay {delay:.0f}; worst nDCG@10"
            )
            run.figure(title, min(each.gain for each in own))
