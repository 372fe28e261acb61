"""Healthy traffic: lists that wobble or drift, and queries that repeat, never do, or are unsent."""

from itertools import product

from benchmarks.traffic.pools import healthy_pools
from benchmarks.traffic.requests import QUERY_KINDS, Traffic

_POOLS, _AT_ONCE = 4, 2000


def measure(run):
    kinds = list(product(QUERY_KINDS, ("wobble", "wobble and drift"))) * _POOLS
    pools = healthy_pools(run.collections(), len(kinds), run.rng("healthy"))
    length, sent, alerts = -(-run.healthy_requests // len(kinds)), 0, 0
    for number, ((queries, lists), pool) in run.cases(zip(kinds, pools, strict=True)):
        rng, driver = run.rng("healthy", number), run.driver()
        traffic = Traffic(pool, rng, queries)
        while driver.sent < length:
            requests = traffic.draw(min(_AT_ONCE, length - driver.sent))
            if lists != "wobble":
                requests = requests.drifted(driver.sent)
            driver.learn(requests.wobbled(rng).messages())
        sent, alerts = sent + driver.sent, alerts + len(driver.faults())
        run.detail(number, pool, queries, lists, alerts=driver.faults())
    run.figure(f"False alerts in {sent:,} requests", alerts, "d", most=0)
