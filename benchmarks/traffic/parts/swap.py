"""An upgrade: `minilm` replaces `char-ngram` under its name, on the collections that have both."""

from dataclasses import replace
from itertools import product

from benchmarks.traffic.pools import Pool
from benchmarks.traffic.requests import Requests, Traffic

_OLD, _NEW = "char-ngram", "minilm"
_PEERS = (("bm25",), ("bm25", "bm25-title"), ("bm25", "bm25-title", "minilm-title"))
_SHAPES = ((10, False), (20, True), (100, True))
_WARM_UP, _AFTER, _STEP = 1500, 1000, 20


def measure(run):
    collections = [each for each in run.collections() if {_OLD, _NEW} <= set(each.rankers)]
    reported, blamed, kept = [], 0, []
    for number, (collection, peers, shape) in run.cases(product(collections, _PEERS, _SHAPES)):
        old, new = (
            Pool(collection, tuple(map(collection.rankers.index, (name, *peers))), *shape)
            for name in (_OLD, _NEW)
        )
        rng, driver = run.rng("swap", number), run.driver()
        traffic = Traffic(old, rng)
        driver.learn(traffic.healthy(_WARM_UP).messages())
        lowest = before = driver.weights()[_OLD]
        swapped = replace(Requests.of(new, traffic.draw(_AFTER).topics), pool=old)
        messages = swapped.wobbled(rng).messages()
        for sent in range(0, _AFTER, _STEP):
            driver.learn(messages[sent : sent + _STEP])
            lowest = min(lowest, driver.weights()[_OLD])
        # The new model may well agree less with a peer, and that alert names both sides alike.
        alerts = [alert for alert in driver.faults() if alert.kind != "drifted-apart"]
        reported.append({a.kind for a in alerts if a.ranker == _OLD} == {"changed"})
        blamed += any(alert.ranker != _OLD for alert in alerts)
        kept.append(lowest / before)
        run.detail(number, old, f"kept {kept[-1]:.0%}", alerts=driver.alerts)
    if kept:
        run.figure("Swaps reported as changed, and only so", sum(reported), "d", least=len(kept))
        run.figure("Swaps in which another ranker is blamed", blamed, "d", most=0)
        run.figure("Least part of its weight that the ranker keeps", min(kept), ".0%", least=0.8)
