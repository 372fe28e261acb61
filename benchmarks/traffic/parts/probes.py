"""Probes: twenty fixed queries, beside searches that never repeat, when half the index is lost."""

from itertools import product
from math import inf

import numpy as np

from benchmarks.traffic.hybrid.cases import IDS, cases
from benchmarks.traffic.hybrid.changes import HEALTHY_REQUESTS
from benchmarks.traffic.hybrid.retrievers import corpus_in, top
from ulara import Aggregator

_PROBES, _DRAWS, _ROUNDS = 20, 5, 4
_SEARCHES_BETWEEN = (0, 50)
_FINDINGS = ("changed", "degraded")


def measure(run):
    halved = [
        case
        for case in cases("faults", run.source)
        if case.name.startswith("half of index") and case.way == IDS and run.includes(case)
    ]
    rounds, blamed = [], 0
    for case, searches in product(halved, _SEARCHES_BETWEEN):
        own = [_trial(case, searches, run.rng("probes", draw)) for draw in range(_DRAWS)]
        rounds += [found_in for found_in, _, _ in own]
        blamed += sum(is_blamed for _, is_blamed, _ in own)
        kinds = ", ".join(sorted({kind for *_, kinds in own for kind in kinds}))
        print(f"  {case}, {searches} searches a round: rounds {rounds[-_DRAWS:]} {kinds}")
    if rounds:
        found = sum(each <= 2 for each in rounds)
        run.figure("Trials in which it is found within two rounds", found, "d", least=len(rounds))
        run.figure("Trials in which a healthy ranker is reported", blamed, "d", most=0)


def _trial(case, searches, rng):
    """Return the round by which every broken ranker was reported, if another was, and the kinds."""
    life, corpus, requests = case.life, corpus_in(case.source.folder), case.requests()
    # The probes are requests from the end of the life, which this trial never reaches.
    unsent = np.arange(len(requests)) >= HEALTHY_REQUESTS + _ROUNDS * searches
    chosen = rng.permutation(np.flatnonzero(unsent & ~life.is_judged))[:_PROBES]
    texts, before, after = [requests[at].query for at in chosen], {}, {}
    for ranker in case.pool:
        rows = top(corpus.scores(ranker)[life.queries[chosen]]).rows()
        ids = [[corpus.ids[item] for item in row] for row in rows]
        before[ranker] = dict(zip(texts, ids, strict=True)).get
        after[ranker] = {requests[at].query: requests[at].lists[ranker] for at in chosen}.get

    alerts, found_in = [], inf
    with Aggregator(on_alert=alerts.append) as aggregator:
        for request in requests[: HEALTHY_REQUESTS if searches else 0]:
            aggregator.fuse(request.lists, query=request.query, learn=True)
        aggregator.probe(before, texts)
        for number in range(_ROUNDS):
            for request in requests[HEALTHY_REQUESTS + number * searches :][:searches]:
                aggregator.fuse(request.lists, query=request.query, learn=True)
            aggregator.probe(after, texts)
            reported = {alert.ranker for alert in alerts if alert.kind in _FINDINGS}
            if reported >= life.bad.keys():
                found_in = min(found_in, number + 1)
    return found_in, bool(reported - life.bad.keys()), {alert.kind for alert in alerts}
