"""Healthy traffic, half of it on the collections' runs and half on real retrievers.

The runs' lists wobble or drift, and their queries repeat, never do, or are not sent. The retrievers
get every kind of query that `hybrid-traffic` has, from several locales.
"""

from collections import Counter
from itertools import product

import numpy as np

from benchmarks.traffic.collection import PAGE
from benchmarks.traffic.hybrid.cases import POOLS, REPEATS, WAYS, as_sent
from benchmarks.traffic.hybrid.retrievers import corpus_in, top
from benchmarks.traffic.pools import healthy_pools
from benchmarks.traffic.requests import QUERY_KINDS, Traffic
from ulara import Aggregator

_POOLS, _AT_ONCE = 4, 2000
_LOCALES = {"en": 0.7, "fr": 0.15, "de": 0.1, "pt": 0.05}


def measure(run):
    half = run.healthy_requests // 2
    streams = [*_on_runs(run, half), *([] if run.chosen else _on_retrievers(run, half))]
    sent = sum(length for length, _ in streams)
    kinds = Counter(alert.kind for _, alerts in streams for alert in alerts)
    run.figure(f"`degraded` in {sent:,} requests", kinds["degraded"], "d", most=0)
    for kind in sorted(kinds.keys() - {"degraded", "near-copy", "recovered"}):
        run.figure(f"  `{kind}`", kinds[kind], "d")


def _on_runs(run, requests):
    """Yield each stream's length and its alerts."""
    kinds = list(product(QUERY_KINDS, ("wobble", "wobble and drift"))) * _POOLS
    pools = healthy_pools(run.collections(), len(kinds), run.rng("healthy"))
    length = -(-requests // len(kinds))
    for number, ((queries, lists), pool) in run.cases(zip(kinds, pools, strict=True)):
        rng, driver = run.rng("healthy", number), run.driver()
        traffic = Traffic(pool, rng, queries)
        while driver.sent < length:
            drawn = traffic.draw(min(_AT_ONCE, length - driver.sent))
            if lists != "wobble":
                drawn = drawn.drifted(driver.sent)
            driver.learn(drawn.wobbled(rng).messages())
        run.detail(number, pool, queries, lists, alerts=driver.faults())
        yield driver.sent, driver.alerts


def _on_retrievers(run, requests):
    """Yield the same. There are only so many queries, so one that must be new gets a number."""
    corpus, length = corpus_in(run.folder), -(-requests // (len(POOLS) * len(WAYS)))
    count, found = len(corpus.queries), {r: top(corpus.scores(r)) for r in POOLS[-1]}
    for way, pool in product(WAYS, POOLS):
        rng, alerts = run.rng("healthy", way, pool), []
        columns = {ranker: as_sent(found[ranker], way, corpus) for ranker in pool}
        queries = np.resize(rng.permutation(count), length)
        if way == REPEATS:
            popularity = 1 / np.arange(1, count + 1)
            queries = rng.choice(rng.permutation(count), length, p=popularity / popularity.sum())
        locales = rng.choice(list(_LOCALES), length, p=list(_LOCALES.values())).tolist()
        with Aggregator(top=PAGE, on_alert=alerts.append) as aggregator:
            for at, query in enumerate(queries.tolist()):
                text = corpus.queries[query].text + ("" if way == REPEATS else f" {at // count}")
                lists = {ranker: column[query] for ranker, column in columns.items()}
                context = {"locale": locales[at]}
                aggregator.fuse(lists, request_id=at, query=text, context=context, learn=True)
        run.detail(f"{len(pool)} retrievers", way, alerts=alerts)
        yield length, alerts
