"""Small pools, in which half the topics are labelled and the others are scored against RRF."""

from collections import defaultdict
from functools import cache
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from benchmarks.traffic.collection import CATALOGUE, PAGE, load
from benchmarks.traffic.drivers.driver import rrf
from benchmarks.traffic.requests import Requests
from ulara.replay.inputs import read_messages
from ulara.schemas.codec import unpacked
from ulara.schemas.settings import Settings

REAL_RERANKERS = {"dl19-hybrid": ("dl19-passage", "idst_bert_p1")}
"""For these collections, the top 100 of another collection's run stands for the reranker."""
_RERANKED_DEPTH, _NOISE = 100, 3


@cache
def names_in(folder):
    """A collection's topic names by position, and its item ids by number."""
    collection, topics, ids = load(folder), [], {}
    for topic, (message, _) in enumerate(read_messages([folder / "runs"], Settings())):
        topics.append(message.request_id)
        for ranking in map(unpacked, message.rankings):
            numbers = collection.items[collection.rankers.index(ranking.ranker), topic]
            ids |= zip(numbers.tolist(), ranking.items, strict=False)
    return topics, ids


@cache
def _real_scores(folder, ranker):
    """A run's scores by topic name and item id."""
    (path,) = (folder / "runs").glob(f"{ranker}.*")
    return {
        message.request_id: dict(zip(own.items[:_RERANKED_DEPTH], own.scores, strict=False))
        for message, _ in read_messages([path], Settings())
        for own in map(unpacked, message.rankings)
    }


def grades_of(collection, topic, items):
    """These items' grades by id."""
    grades = collection.grades_of(topic, np.array(items, int) % CATALOGUE)
    return dict(zip(map(str, items), grades.tolist(), strict=True))


def top_items(message):
    """The union of each ranker's top ten."""
    return sorted({item for ranking in message.rankings for item in ranking.items[:PAGE]})


def _scores(run, collection, topic, items, rng):
    if real := REAL_RERANKERS.get(collection.name):
        topics, ids = names_in(run.folder / collection.name)
        known = _real_scores(run.folder / real[0], real[1])[topics[topic]]
        lowest = min(known.values())
        return {str(item): known.get(ids[item % CATALOGUE], lowest) for item in items}
    grades = grades_of(collection, topic, items)
    return {item: 3 * min(grade, 2) - 6 + rng.normal(0, _NOISE) for item, grade in grades.items()}


def gain(driver, tested):
    """The gain in nDCG@10 over RRF, with the driver's present weights."""
    messages = tested.messages()
    baseline = tested.ndcg(rrf(messages, driver.settings))
    return tested.ndcg(driver.fuse(messages)) / baseline - 1 if baseline else 0.0


def report(run, name, gains, **bars):
    """Print the mean over collections and the bad tail, from the gains by collection."""
    every = np.concatenate(list(gains.values()))
    run.figure(f"{name}: mean", fmean(map(fmean, gains.values())), least=bars.get("mean"))
    run.figure("  10th percentile", np.percentile(every, 10), least=bars.get("tenth"))
    run.figure("  2nd percentile", np.percentile(every, 2))
    run.figure(f"  worst of {len(every)}", every.min())


def measure(run):
    """Each half gives the labels in turn, and a pool's gain is the mean of the two."""
    plain, scored, halves = (defaultdict(list) for _ in range(3))
    for number, pool in run.cases(run.small_pools()):
        collection, rng, gains = pool.collection, run.rng(number), []
        requests = Requests.of(pool, rng.permutation(collection.topics))
        messages = requests.messages()
        for first in (0, 1):
            driver, tested = run.driver(), requests[1 - first :: 2]
            driver.learn(messages)
            before = gain(driver, tested)
            driver.learn(
                [
                    replace(each, scores=_scores(run, collection, topic, top_items(each), rng))
                    for topic, each in zip(
                        requests.topics[first::2], messages[first::2], strict=True
                    )
                ]
            )
            gains.append((before, gain(driver, tested)))
        before, after = np.mean(gains, 0)
        plain[collection.name].append(before)
        scored[collection.name].append(after)
        halves[collection.name] += [each for _, each in gains]
        run.detail(number, pool, f"{before:+.1%} to {after:+.1%}", driver.weights())
    report(run, "No labels", plain)
    report(run, "A reranker's scores", scored, mean=0.06, tenth=-0.01)
    report(run, "The same, with each half counted by itself", halves)
    for name, own in scored.items():
        run.figure(f"  {name} (no labels {fmean(plain[name]):+.1%})", fmean(own))
