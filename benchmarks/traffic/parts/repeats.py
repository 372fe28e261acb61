"""Repeats: with unchanged lists, whether a query gets the page that it got last time."""

from statistics import fmean

from benchmarks.traffic.collection import PAGE
from benchmarks.traffic.pools import healthy_pools
from benchmarks.traffic.requests import Traffic

_POOLS, _WARM_UP, _REQUESTS = 20, 500, 1500
_NEW_SHARES = {"Known queries only": 0.0, "Half the queries are new": 0.5}


def measure(run):
    pools = list(healthy_pools(run.collections(), _POOLS, run.rng("repeats")))
    for title, new_share in _NEW_SHARES.items():
        early, reordered, overlapping = [], [], []
        for number, pool in run.cases(pools):
            driver, last, own = run.driver(top=2 * PAGE), {}, []
            traffic = Traffic(pool, run.rng("repeats", number))
            messages = traffic.draw(_WARM_UP + _REQUESTS, new_share).messages()
            for at, items in enumerate(driver.send(messages)):
                if (before := last.get(query := messages[at].query)) is not None:
                    (early if at < _WARM_UP else own).append(items[:PAGE] != before)
                    if at >= _WARM_UP:
                        overlapping.append(not set(before).isdisjoint(items[PAGE:]))
                last[query] = items[:PAGE]
            reordered += own
            run.detail(number, pool, f"reordered {fmean(own):.1%}", alerts=driver.faults())
        run.figure(f"{title}: a repeated query is reordered", fmean(reordered), ".1%", most=0.02)
        run.figure("  Page 2 repeats an item of the query's last page 1", fmean(overlapping), ".1%")
        run.figure(f"  Reordered in the stream's first {_WARM_UP} requests", fmean(early), ".1%")
