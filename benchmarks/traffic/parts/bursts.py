"""Bursts: one query takes 30% or all of 300 requests. The cost is that to all the topics."""

from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks.traffic.pools import healthy_pools
from benchmarks.traffic.requests import REPEATING, UNNAMED, Requests, Traffic

_POOLS, _WARM_UP, _BURST, _SHARES = 30, 1500, 300, (0.3, 1.0)


def measure(run):
    pools = list(healthy_pools(run.collections(), _POOLS, run.rng("bursts")))
    for queries in (REPEATING, UNNAMED):
        costs, alerted = [], 0
        for number, (pool, share) in run.cases(product(pools, _SHARES)):
            rng, driver, topics = run.rng("bursts", number), run.driver(), Requests.of(pool)
            traffic = Traffic(pool, rng, queries)
            driver.learn(traffic.healthy(_WARM_UP).messages())
            before = topics.ndcg(driver.fuse(topics.messages()))
            is_trending, usual = rng.random(_BURST) < share, traffic.draw(_BURST)
            burst = Requests.of(
                pool, np.where(is_trending, rng.choice(topics.topics), usual.topics)
            )
            driver.learn(replace(burst, sends_query=usual.sends_query).wobbled(rng).messages())
            costs.append(topics.ndcg(driver.fuse(topics.messages())) / before - 1)
            alerted += bool(alerts := driver.faults(_WARM_UP))
            run.detail(number, pool, f"{share:.0%}", f"{costs[-1]:+.1%}", alerts=alerts)
        run.figure(f"When {queries}: bursts of {len(costs)} that alert", alerted, "d", most=0)
        run.figure("  Worst change of nDCG@10", min(costs), least=-0.01)
