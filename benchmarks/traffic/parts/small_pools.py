"""Small pools: learn from each topic once, then fuse each. nDCG@10 against RRF on the same pool."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from benchmarks.traffic.drivers.driver import rrf
from benchmarks.traffic.requests import Requests


def measure(run):
    by_collection, by_shape = defaultdict(list), defaultdict(list)
    for number, pool in run.cases(run.small_pools()):
        requests, driver = Requests.of(pool), run.driver()
        driver.learn(messages := requests.messages())
        baseline = requests.ndcg(rrf(messages, driver.settings))
        gain = requests.ndcg(driver.fuse(messages)) / baseline - 1 if baseline else 0.0
        by_collection[pool.collection.name].append(gain)
        by_shape[pool.shape].append(gain)
        shares = np.round([driver.weights()[ranker] for ranker in pool.rankers], 2)
        run.detail(number, pool, f"{gain:+.1%}", f"shares {shares}", alerts=driver.faults())
    gains = np.concatenate(list(by_collection.values()))
    run.figure("Pools", len(gains), "d")
    run.figure("Mean over collections", fmean(map(fmean, by_collection.values())), least=0.01)
    run.figure("10th percentile", np.percentile(gains, 10), least=-0.02)
    run.figure("2nd percentile", np.percentile(gains, 2), least=-0.06)
    run.figure("Worst pool", gains.min())
    for name, own in (by_shape | by_collection).items():
        run.figure(f"  {name} (10th percentile {np.percentile(own, 10):+.1%}): mean", fmean(own))
