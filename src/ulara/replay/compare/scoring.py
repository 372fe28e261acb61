"""From what was observed of a stream to its report."""

from collections.abc import Mapping

from ulara.engine.planner import Planner
from ulara.replay.compare.changed_queries import extremes
from ulara.replay.compare.observation import Observation
from ulara.replay.compare.report import (
    ChangedQuery,
    Changes,
    MethodReport,
    Quality,
    ShownItem,
    StreamReport,
)
from ulara.replay.evaluation import ByTopic, Evaluator, Scores, by_measure, means, significance
from ulara.schemas.codec import as_list
from ulara.schemas.settings import DEFAULT_METHOD

_ByMeasure = dict[str, ByTopic]


def stream_report(
    stream: str, seen: Observation, planner: Planner, *, learn_first: bool
) -> StreamReport:
    """Return a stream's figures.

    Holm's correction treats methods and rankers as separate families.
    """
    of_methods: dict[str, Quality] = {}
    of_rankers: dict[str, Quality] = {}
    if seen.evaluator and seen.judged:
        values = {method: by_measure(scores) for method, scores in seen.scores.items()}
        baseline = values.pop(seen.baseline)
        of_methods = _tested(values, baseline)
        of_methods[seen.baseline] = Quality(means(baseline), baseline, {})
        of_rankers = _tested(_alone(seen, seen.evaluator), baseline)

    def shares(method: str) -> dict[str, float]:
        return planner.plan_for(stream, method).fuser.weights.shares()

    def mean(sums: Mapping[str, float], method: str) -> float | None:
        return sums[method] / seen.requests if method in sums else None

    histories = {} if learn_first else seen.histories
    methods = {
        method: MethodReport(
            of_methods.get(method),
            mean(seen.overlaps, method),
            mean(seen.same_firsts, method),
            histories[method].history(seen.requests, shares(method))
            if method in histories
            else None,
        )
        for method in seen.scores
    }
    weights = shares(DEFAULT_METHOD)
    rankers = {
        name: seen.pool.report(name, seen.requests, weights.get(name, 0.0), of_rankers.get(name))
        for name in seen.pool.rankers
    }
    return StreamReport(seen.requests, len(seen.judged), methods, rankers, seen.baseline)


def changes(report: StreamReport, seen: Observation, k: int) -> Changes | None:
    """Return the queries on which the decision's two methods differ most."""
    method, against = report.decision.candidate, report.decision.current
    if method is None:
        return None
    if not (seen.judged and (evaluator := seen.evaluator)):
        return Changes(method, against, changed=seen.most_changed[method].queries)
    before, after, measure = seen.scores[against], seen.scores[method], f"ndcg@{k}"
    gains = {topic: after[topic][measure] - before[topic][measure] for topic in seen.judged}

    def query(topic: str) -> ChangedQuery:
        texts = seen.texts[topic]
        tops = (
            [ShownItem(item, evaluator.grade(topic, item), texts.get(item)) for item in items]
            for items in (seen.tops[against][topic], seen.tops[method][topic])
        )
        return ChangedQuery(topic, seen.judged[topic].query, gains[topic], *tops)

    gained, lost = (list(map(query, extremes(gains, sign))) for sign in (1, -1))
    return Changes(method, against, gained, lost)


def _alone(seen: Observation, evaluator: Evaluator) -> dict[str, _ByMeasure]:
    """Each ranker's own scores. A topic that it lacks scores 0, but trec_eval leaves that out."""
    scores: dict[str, dict[str, Scores]] = {ranker: {} for ranker in seen.pool.rankers}
    for topic, message in seen.judged.items():
        lists = {ranking.ranker: ranking.items for ranking in message.rankings}
        for ranker, own in scores.items():
            items = list(map(str, as_list(lists.get(ranker)) or ()))
            if items or not evaluator.as_trec_eval:
                own[topic] = evaluator.score(topic, items)
    return {ranker: by_measure(own) for ranker, own in scores.items() if own}


def _tested(family: dict[str, _ByMeasure], baseline: _ByMeasure) -> dict[str, Quality]:
    tests = {
        measure: significance(base, {name: values[measure] for name, values in family.items()})
        for measure, base in baseline.items()
    }
    return {
        name: Quality(means(values), values, {measure: tests[measure][name] for measure in tests})
        for name, values in family.items()
    }
