"""Deep pools: all the rankers of a collection in one pass, by MAP against RRF on healthy ones."""

from collections import defaultdict
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from benchmarks.traffic.collection import CATALOGUE
from benchmarks.traffic.drivers.driver import rrf
from benchmarks.traffic.pools import Pool
from benchmarks.traffic.requests import Requests
from ulara.replay.evaluation import TREC_DEPTH, Evaluator, means
from ulara.replay.faults import FAULTS, inject, only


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
            gain = (
                mean_ap(driver.send(faulty.messages)) / mean_ap(rrf(healthy, driver.settings)) - 1
            )
            gains[fault][collection.name] = gain
            run.detail(number, collection.name, fault, f"{gain:+.1%}", alerts=driver.faults())
    for fault, own in gains.items():
        run.figure(f"{fault.capitalize()}: mean", fmean(own.values()), least=0)
        run.figure(f"  Worst collection ({min(own, key=own.get)})", min(own.values()), least=-0.05)


def _whole(collection):
    """A request for each topic, and a function from their pages to MAP."""
    rankers, topics, _ = collection.items.shape
    pool = Pool(collection, tuple(range(rankers)), TREC_DEPTH, scored=True)
    messages = [
        replace(message, rankings=[ranking for ranking in message.rankings if ranking.items])
        for message in Requests.of(pool, np.arange(topics)).messages()
    ]
    qrels = defaultdict(dict)
    for key, grade in zip(collection.relevant.tolist(), collection.grades.tolist(), strict=True):
        qrels[str(key // CATALOGUE)][str(key % CATALOGUE + CATALOGUE)] = grade
    evaluator = Evaluator(qrels)

    def mean_ap(pages):
        return means(evaluator.evaluate({str(at): page for at, page in enumerate(pages)}))["map"]

    return messages, mean_ap
