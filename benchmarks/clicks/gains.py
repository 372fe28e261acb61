"""Clicks over RRF's, for each kind of visitor, on real retrievers and on other collections."""

import numpy as np

from benchmarks.clicks import visitors
from benchmarks.clicks.site import Site, life, single_clicks, with_purchases
from benchmarks.traffic.pools import healthy_pools

MOST_REORDERED = 0.1
CASES = {
    "search": (visitors.search, 0.25, {}),
    "steep": (visitors.steep, 0.15, {}),
    "shop": (visitors.shop, 0.14, {}),
    "blind": (visitors.blind, -0.02, {}),
    "flat": (visitors.flat, -0.02, {}),
    "cascade": (visitors.cascade, 0, {}),
    "careless": (visitors.careless, 0, {}),
    "search, half one-off": (visitors.search, 0, {"one_off": 0.5}),
    "search, single actions": (visitors.search, 0.25, {"send": single_clicks}),
    "search, purchases": (visitors.search, 0.25, {"send": with_purchases}),
    "search, 40 regulars": (visitors.search, 0, {"regulars": 40}),
    "search, weights alone": (visitors.search, -0.02, {"preferences": False}),
}
_POOLS, _POOL_VISITS = 20, 2000


def measure(run, lives):
    """Every other life has the title ranker too."""
    for name, (kind, least, options) in CASES.items():
        if run.includes(name):
            found = []
            for number in range(lives):
                rng, is_shop = run.rng(name, number), kind is visitors.shop
                site = Site.hybrid(run.folder, rng, has_title=number % 2, is_shop=is_shop)
                found.append(site.outcome(kind, life(site, kind, rng, **options)))
                run.detail(number, *(f"{each:.1%}" for each in found[-1]))
            _report(run, name, found, least)


def measure_elsewhere(run):
    """Small pools of the test collections, on which no constant was chosen."""
    pools = list(healthy_pools(run.collections(), _POOLS, run.rng("clicks")))
    for kind, least in ((visitors.search, 0), (visitors.blind, -0.02)):
        found = []
        for number, pool in run.cases(pools) if run.includes(kind.__name__) else ():
            site = Site.of_pool(pool)
            found.append(site.outcome(kind, life(site, kind, run.rng(str(pool)), _POOL_VISITS)))
            run.detail(number, pool, *(f"{each:.1%}" for each in found[-1]))
        if found:
            _report(run, f"{kind.__name__}, {len(found)} small pools", found, least)


def _report(run, name, found, least):
    gains, reordered = np.transpose(found)
    run.figure(f"{name}: clicks over RRF's", gains.mean(), least=least)
    run.figure("  worst", gains.min())
    run.figure("  repeated queries reordered", reordered.mean(), ".1%", most=MOST_REORDERED)
