"""Deep pools: all the rankers of a collection in one pass, by MAP against RRF on healthy ones."""

from collections import defaultdict
from itertools import product
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from benchmarks.traffic.collection import CATALOGUE
from benchmarks.traffic.drivers.driver import rrf
from benchmarks.traffic.pools import Pool
from benchmarks.traffic.requests import Requests
from ulara.replay.evaluation import TREC_DEPTH, Evaluator, means
from ulara.replay.faults import FAULTS, inject, only

_MANY_RANKERS, _SHORT_LIST = 9, 10
_SIZES, _DRAWS = (9, 12, 16, 20, 25), 4


def measure(run):
    gains = []
    for number, collection in run.cases(run.collections(deep=True)):
        messages, mean_ap = _whole(collection)
        driver = run.driver(top=TREC_DEPTH)
        baseline = mean_ap(rrf(messages, driver.settings))
        gains.append(mean_ap(driver.send(messages)) / baseline - 1)
        run.detail(number, collection.name, alerts=driver.faults())
        run.figure(f"  {collection.name} (RRF's MAP {baseline:.4f})", gains[-1])
    run.figure("Mean", fmean(gains), least=0.015)
    run.figure("Worst collection", min(gains), least=-0.02)


def measure_faults(run):
    """Among a few rankers, agreement removes none, so there RRF is given the broken ones too."""
    gains = defaultdict(dict)
    for number, collection in run.cases(run.collections(deep=True)):
        messages, mean_ap = _whole(collection)
        quality = {
            ranker: mean_ap([list(map(str, page[page > 0] + CATALOGUE)) for page in own])
            for ranker, own in zip(collection.rankers, collection.items, strict=True)
        }
        for fault in FAULTS:
            driver = run.driver(top=TREC_DEPTH)
            faulty = inject(messages, fault, seed=run.seed, quality=quality)
            healthy = [
                next(only([each], faulty.healthy), replace(each, rankings=[])) for each in messages
            ]
            is_many = len(collection.rankers) >= _MANY_RANKERS
            baseline = mean_ap(rrf(healthy if is_many else faulty.messages, driver.settings))
            gain = mean_ap(driver.send(faulty.messages)) / baseline - 1
            pools = "many rankers" if is_many else "a few rankers, against RRF on all"
            gains[f"{fault}, {pools}"][collection.name] = gain
            run.detail(number, collection.name, fault, f"{gain:+.1%}", alerts=driver.faults())
    for fault, own in sorted(gains.items()):
        run.figure(f"{fault[0].upper()}{fault[1:]}: mean", fmean(own.values()), least=0)
        run.figure(f"  Worst collection ({min(own, key=own.get)})", min(own.values()), least=-0.05)


def measure_short_lists(run):
    """Many rankers with a few items each, as in LETOR's aggregation sets, with topics shuffled."""
    for collection in run.collections(deep=True):
        lengths = (collection.items > 0).sum(2)
        if len(lengths) < _MANY_RANKERS or np.median(lengths[lengths > 0]) > _SHORT_LIST:
            continue
        gains = []
        for number, (size, scored, _) in run.cases(product(_SIZES, (True, False), range(_DRAWS))):
            rng, driver = run.rng("short-lists", number), run.driver(top=TREC_DEPTH)
            members = tuple(sorted(rng.permutation(len(lengths))[:size].tolist()))
            topics = rng.permutation(np.flatnonzero(lengths[list(members)].any(0)))
            # A short history gives thin evidence, so half the cases have a fifth of the topics.
            topics = topics[: len(topics) // (5 if number % 2 else 1)]
            messages, mean_ap = _pass(Pool(collection, members, TREC_DEPTH, scored), topics)
            baseline = mean_ap(rrf(messages, driver.settings))
            first = mean_ap(driver.send(messages)) / baseline - 1
            gains.append((first, mean_ap(driver.fuse(messages)) / baseline - 1))
            changes = (f"{gain:+.1%}" for gain in gains[-1])
            run.detail(
                number, f"{size} rankers", f"{len(topics)} topics", *changes, alerts=driver.faults()
            )
        for title, own in zip(("in one pass", "after learning"), np.transpose(gains), strict=True):
            run.figure(
                f"{collection.name}, {len(own)} pools, {title}: mean", own.mean(), least=-0.005
            )
            run.figure("  Worst pool", own.min(), least=-0.02)


def _whole(collection):
    rankers, topics, _ = collection.items.shape
    return _pass(Pool(collection, tuple(range(rankers)), TREC_DEPTH, True), np.arange(topics))


def _pass(pool, topics):
    """A request for each of these topics, and a function from their pages to MAP."""
    collection = pool.collection
    messages = [
        replace(message, rankings=[ranking for ranking in message.rankings if ranking.items])
        for message in Requests.of(pool, topics).messages()
    ]
    qrels = defaultdict(dict)
    for key, grade in zip(collection.relevant.tolist(), collection.grades.tolist(), strict=True):
        qrels[str(key // CATALOGUE)][str(key % CATALOGUE + CATALOGUE)] = grade
    evaluator = Evaluator(qrels)

    def mean_ap(pages):
        return means(evaluator.evaluate(dict(zip(map(str, topics), pages, strict=True))))["map"]

    return messages, mean_ap
