"""A real model as the judge, beside no labels and people's labels on the same items."""

import gzip
import json
from collections import defaultdict
from statistics import fmean
from urllib.request import urlopen

import numpy as np
from msgspec.structs import replace

from benchmarks.feedback.small_pools import gain, grades_of, names_in, top_items
from benchmarks.traffic.collection import CATALOGUE
from benchmarks.traffic.pools import Pool, small_pools
from benchmarks.traffic.requests import Requests
from ulara.judge.judge import Judge
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.lists import as_rankings

_DEPTH = 100


def _judged(url, folder, labelled):
    """The feedback that the product's judge makes of these requests, with its default budget."""
    texts = json.loads(gzip.decompress((folder / "texts.json.gz").read_bytes()))
    topics, ids = names_in(folder)
    judge, feedback = Judge(JudgeSettings(judge=url)), []
    for topic, message in zip(labelled.topics, labelled.messages(), strict=True):
        lists = {
            ranking.ranker: [
                {"id": item, "text": texts["items"][ids[item % CATALOGUE]]}
                for item in ranking.items
            ]
            for ranking in message.rankings
        }
        asked = replace(message, rankings=as_rankings(lists), query=texts["queries"][topics[topic]])
        if case := judge.sample(asked, 0):
            judge.label(case, lambda own, m=message: feedback.append(replace(m, scores=own.scores)))
    if error := judge.status()["last_error"]:
        raise SystemExit(f"the judge failed: {error}")
    return feedback


def _gains(run, url, pool):
    """Every other topic is offered to the judge, and all that it does not take are scored."""
    collection, folder = pool.collection, run.folder / pool.collection.name
    by_name = np.array(sorted(collection.topics, key=names_in(folder)[0].__getitem__))
    by_model = _judged(url, folder, Requests.of(pool, by_name[::2]))
    taken = by_name[::2][: len(by_model)]
    by_people = [
        replace(each, scores=None, judgments=grades_of(collection, topic, top_items(each)))
        for topic, each in zip(taken, by_model, strict=True)
    ]
    tested = Requests.of(pool, np.setdiff1d(by_name, taken))
    for name, labels in (("no labels", []), ("the judge", by_model), ("people", by_people)):
        driver = run.driver()
        driver.learn(Requests.of(pool).messages() + labels)
        yield name, gain(driver, tested)


def _totals(url):
    with urlopen(url) as answer:
        return np.array(list(json.load(answer).values()))


def measure(run, url):
    """`url` is that of `rerank_server.py`, which also reports the CPU that the model took."""
    for collection in run.collections():
        if not (run.folder / collection.name / "texts.json.gz").exists():
            continue
        before = _totals(url)
        whole = Pool(collection, tuple(range(len(collection.rankers))), _DEPTH, True)
        for name, own in _gains(run, url, whole):
            run.figure(f"{collection.name}, all rankers: {name}", own)
        pairs, seconds = _totals(url) - before
        run.figure(f"  CPU seconds of the judge, for {pairs:.0f} pairs", seconds, ".0f")
        gains = defaultdict(list)
        for pool in small_pools(collection, run.rng(collection.name)):
            for name, own in _gains(run, url, pool):
                gains[name].append(own)
        for name, own in gains.items():
            tenth = f"10th percentile {np.percentile(own, 10):+.1%}"
            run.figure(f"{collection.name}, small pools: {name} ({tenth})", fmean(own))
