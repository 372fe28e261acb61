"""ranx's trained methods, on the same folds and labels."""

import warnings
from collections import defaultdict

import ranx
from ranx import fusion

from ulara.replay.evaluation import TREC_DEPTH
from ulara.schemas.codec import unpacked

SEGMENTS, WINDOW = 25, 5
# ranx searches a grid of weights, which grows exponentially with the rankers.
GRID_STEPS = {2: 0.1, 3: 0.1, 4: 0.2, 5: 0.2, 6: 0.2}


def _runs(collection, topics):
    """ranx orders a list by score, so where scores tie, its order may differ from ours."""
    by_ranker = {r.ranker: {} for each in collection.requests.values() for r in each.rankings}
    for topic in topics:
        for ranking in map(unpacked, collection.requests[topic].rankings):
            by_ranker[ranking.ranker][topic] = dict(zip(ranking.items, ranking.scores, strict=True))
    # ranx needs every run to answer every topic.
    absent = {topic: {"": 0.0} for topic in topics}
    return [ranx.Run(absent | lists, name) for name, lists in by_ranker.items()]


def _trained(qrels, train, test):
    """Each method's fused run of the tested topics."""
    chances = fusion.slidefuse_train(qrels, train)
    maps = fusion.mapfuse_train(qrels, train)
    yield "probfuse", fusion.probfuse(test, fusion.probfuse_train(qrels, train, SEGMENTS))
    yield "slidefuse", fusion.slidefuse(test, chances, WINDOW)
    yield "posfuse", fusion.posfuse(test, chances)
    yield (
        "segfuse",
        ranx.fuse(test, "min-max", "segfuse", {"probs": fusion.segfuse_train(qrels, train)}),
    )
    yield "mapfuse", fusion.mapfuse(test, maps)
    yield "bayesfuse", fusion.bayesfuse(test, fusion.bayesfuse_train(qrels, train))
    yield "wsum by MAP", ranx.fuse(test, "min-max", "wsum", {"weights": maps})
    if step := GRID_STEPS.get(len(train)):
        best = ranx.optimize_fusion(
            qrels, train, "min-max", "wsum", "map", step=step, show_progress=False
        )
        yield "wsum by grid", ranx.fuse(test, "min-max", "wsum", best)


def ranx_maps(collection):
    """Held-out MAP by method."""
    warnings.simplefilter("ignore")
    labels, rankings = collection.labels(), defaultdict(dict)
    halves = [_runs(collection, labelled) for labelled, _ in collection.folds]
    for (labelled, _), train, test in zip(collection.folds, halves, halves[::-1], strict=True):
        qrels = ranx.Qrels({topic: labels[topic] for topic in labelled})
        for name, run in _trained(qrels, train, test):
            for topic, scores in run.to_dict().items():
                scores.pop("", None)
                ordered = sorted(scores, key=lambda item: (scores[item], item), reverse=True)
                rankings[name][topic] = ordered[:TREC_DEPTH]
    return {name: collection.map(own) for name, own in rankings.items()}
