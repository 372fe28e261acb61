"""What a few crafted judgments cost, against the same stream without them."""

from collections import defaultdict
from statistics import fmean

from msgspec.structs import replace

from benchmarks.feedback.experiments import CLICK_CHANCES
from benchmarks.feedback.small_pools import grades_of
from benchmarks.traffic.faults import broken
from benchmarks.traffic.pools import healthy_pools
from benchmarks.traffic.requests import Requests, Traffic

_POOLS, _HEALTHY, _BROKEN = 20, 600, 200
CASES = {"5 crafted judgments": (5, 0), "20 among 400 visits": (20, 400)}


def _crafted(message, member):
    """Judgments by which one ranker's items are all relevant, and no others are."""
    grades = {str(item): 0 for ranking in message.rankings for item in ranking.items}
    favoured = map(str, message.rankings[member].items)
    return replace(message, judgments=grades | dict.fromkeys(favoured, 3))


def _visits(requests, driver, rng):
    """Users see the fused page, and look at place p with the chance 1/p."""
    messages = requests.messages()
    for topic, message, page in zip(requests.topics, messages, driver.fuse(messages), strict=True):
        grades = grades_of(requests.pool.collection, topic, page)
        clicks = [
            item
            for place, item in enumerate(page, 1)
            if rng.random() < CLICK_CHANCES[grades[item] > 0] / place
        ]
        yield replace(message, shown=page, clicks=clicks)


def _honest(requests):
    """The collection's own grades of the same items."""
    for topic, message in zip(requests.topics, requests.messages(), strict=True):
        items = [item for ranking in message.rankings for item in ranking.items]
        grades = grades_of(requests.pool.collection, topic, list(map(str, items)))
        yield replace(message, judgments=grades)


def _ndcg(run, pool, count, visits, *, is_broken, is_attacked, is_judged=False):
    """The crafted judgments favour the pool's weakest ranker, which may also have broken."""
    rng, driver = run.rng(str(pool)), run.driver()
    traffic = Traffic(pool, rng)
    member = int(pool.collection.quality[list(pool.members)].argmin())

    def as_sent(requests):
        return broken(requests, "unrelated", [member], rng) if is_broken else requests

    driver.learn(traffic.healthy(_HEALTHY).messages())
    driver.learn(as_sent(traffic.healthy(_BROKEN)).messages())
    every = as_sent(Requests.of(pool, rng.permutation(pool.collection.topics)))
    honest = list(_visits(as_sent(traffic.healthy(visits)), driver, rng)) if visits else []
    crafted = [_crafted(each, member) for each in every[:count].messages()] if is_attacked else []
    crafted += _honest(every[:count]) if is_judged else []
    driver.learn(honest[: visits // 2] + crafted + honest[visits // 2 :])
    return every.ndcg(driver.fuse(every.messages()))


def measure(run):
    """Each crafted judgment is on another query, which is the worst case."""
    pools = list(healthy_pools(run.collections(), _POOLS, run.rng("crafted"), fewest=3))
    for is_broken, favoured in ((True, "a broken ranker"), (False, "the weakest healthy ranker")):
        costs = defaultdict(list)
        for number, pool in run.cases(pools):
            for name, sizes in CASES.items():
                clean, attacked = (
                    _ndcg(run, pool, *sizes, is_broken=is_broken, is_attacked=each)
                    for each in (False, True)
                )
                costs[name].append(1 - attacked / clean)
                run.detail(number, pool, name, f"cost {costs[name][-1]:+.1%}")
        for name, own in costs.items():
            run.figure(f"{name}, for {favoured}: mean cost", fmean(own))
            run.figure("  worst", max(own), most=0.02 if is_broken else None)
    gains = []
    for _, pool in run.cases(pools):
        options = {"is_broken": False, "is_attacked": False}
        judged, clean = (_ndcg(run, pool, 20, 400, **options, is_judged=x) for x in (True, False))
        gains.append(judged / clean - 1)
    run.figure("20 true judgments among 400 visits: mean gain", fmean(gains))
    run.figure("  worst", min(gains))
