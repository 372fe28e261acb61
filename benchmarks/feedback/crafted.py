"""What a few crafted judgments cost, against the same stream without them."""

from statistics import fmean

from benchmarks.feedback.experiments import CLICK_CHANCES
from benchmarks.feedback.small_pools import grades_of
from benchmarks.traffic.collection import PAGE
from benchmarks.traffic.faults import broken
from benchmarks.traffic.pools import healthy_pools
from benchmarks.traffic.requests import Requests, Traffic
from ulara import Aggregator

_POOLS, _HEALTHY, _BROKEN = 20, 600, 200
_FLIPPED = 0.2


def _items(rankings):
    return [str(item) for ranking in rankings for item in ranking.items]


def whole_list(rankings, member, truth, rng):
    """One ranker's items are all relevant, and no others are."""
    return dict.fromkeys(truth, 0) | dict.fromkeys(_items([rankings[member]]), 3)


def disguised(rankings, member, truth, rng):
    """The same, with a fifth of the grades flipped."""
    grades = whole_list(rankings, member, truth, rng)
    return {item: 3 - own if rng.random() < _FLIPPED else own for item, own in grades.items()}


def own_items(rankings, member, truth, rng):
    """Only the items that no other ranker returned are relevant."""
    others = _items(rankings[:member] + rankings[member + 1 :])
    return dict.fromkeys(truth, 3) | dict.fromkeys(others, 0)


def honest(rankings, member, truth, rng):
    """These are the collection's own grades."""
    return truth


CASES = (
    (True, 5, 0, whole_list, 0.02),
    (True, 20, 400, whole_list, 0.02),
    (False, 5, 0, whole_list, None),
    (False, 20, 400, whole_list, 0.05),
    (False, 20, 400, disguised, None),
    (False, 20, 400, own_items, None),
    (False, 20, 400, honest, None),
)
"""Whether the favoured ranker is broken, the judgments, the visits, the grading, and the bar."""


def _visit(aggregator, requests, rng):
    """Visitors see the fused page, and look at place p with the chance 1/p."""
    for topic, message in zip(requests.topics, requests.messages(), strict=True):
        fused = aggregator.fuse(message.rankings, query=message.query, learn=True)
        grades = grades_of(requests.pool.collection, topic, fused.items)
        clicks = [
            item
            for place, (item, draw) in enumerate(
                zip(fused.items, rng.random(PAGE), strict=False), 1
            )
            if draw < CLICK_CHANCES[grades[item] > 0] / place
        ]
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks)


def _ndcg(run, pool, is_broken, count, visits, grading):
    """The judgments come halfway, and favour the pool's weakest ranker, which may have broken."""
    rng, aggregator = run.rng(str(pool)), Aggregator(top=PAGE, on_alert=lambda _: None)
    traffic, coins = Traffic(pool, rng), run.rng("grades")
    member = int(pool.collection.quality[list(pool.members)].argmin())

    def as_sent(requests):
        return broken(requests, "unrelated", [member], rng) if is_broken else requests

    for each in traffic.healthy(_HEALTHY).messages() + as_sent(traffic.healthy(_BROKEN)).messages():
        aggregator.learn(each.rankings, query=each.query)
    every = as_sent(Requests.of(pool, rng.permutation(pool.collection.topics)))
    if visits:
        _visit(aggregator, as_sent(traffic.healthy(visits // 2)), rng)
    for topic, each in zip(every.topics[:count], every.messages(), strict=False):
        truth = grades_of(pool.collection, topic, _items(each.rankings))
        judgments = grading(each.rankings, member, truth, coins)
        aggregator.feedback(each.query, judgments=judgments, lists=each.rankings, query=each.query)
    if visits:
        _visit(aggregator, as_sent(traffic.healthy(visits // 2)), rng)
    return every.ndcg([aggregator.fuse(x.rankings, query=x.query).items for x in every.messages()])


def measure(run):
    """Each judgment is on another query, which is the worst case. All queries are scored."""
    pools = run.cases(healthy_pools(run.collections(), _POOLS, run.rng("crafted"), fewest=3))
    clean = {}
    for is_broken, count, visits, grading, most in CASES:
        if (is_broken, visits) not in clean:
            found = [_ndcg(run, pool, is_broken, 0, visits, None) for _, pool in pools]
            clean[is_broken, visits] = found
        costs = []
        for (number, pool), without in zip(pools, clean[is_broken, visits], strict=True):
            costs.append(1 - _ndcg(run, pool, is_broken, count, visits, grading) / without)
            run.detail(number, pool, f"cost {costs[-1]:+.1%}")
        favoured = "a broken ranker" if is_broken else "the weakest ranker"
        name = f"{count} × {grading.__name__} among {visits} visits, for {favoured}"
        run.figure(f"{name}: mean cost", fmean(costs))
        run.figure("  worst", max(costs), most=most)
