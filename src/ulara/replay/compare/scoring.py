"""From what was observed of a stream to its report."""

from collections.abc import Mapping

from ulara.engine.planner import Planner
from ulara.replay.compare.observation import Observation
from ulara.replay.compare.report import BASELINE, MethodReport, Quality, StreamReport
from ulara.replay.evaluation import ByTopic, Evaluator, Scores, by_measure, means, significance
from ulara.schemas.codec import as_list
from ulara.schemas.settings import DEFAULT_METHOD

_ByMeasure = dict[str, ByTopic]


def stream_report(
    stream: str, seen: Observation, planner: Planner, *, learn_first: bool
) -> StreamReport:
    """Methods are one family of tests and single rankers another, each corrected by itself."""
    of_methods: dict[str, Quality] = {}
    of_rankers: dict[str, Quality] = {}
    if seen.evaluator and seen.judged:
        values = {method: by_measure(scores) for method, scores in seen.scores.items()}
        baseline = values.pop(BASELINE)
        of_methods = _tested(values, baseline) | {BASELINE: Quality(means(baseline), baseline, {})}
        of_rankers = _tested(_alone(seen, seen.evaluator), baseline)

    def shares(method: str) -> dict[str, float]:
        return planner.plan_for(stream, method).fuser.weights.shares()

    def mean(sums: Mapping[str, float], method: str) -> float | None:
        return sums[method] / seen.requests if method in sums else None

    trails = {} if learn_first else seen.trails
    methods = {
        method: MethodReport(
            of_methods.get(method),
            mean(seen.overlaps, method),
            mean(seen.same_firsts, method),
            trails[method].trail(seen.requests, shares(method)) if method in trails else None,
        )
        for method in seen.scores
    }
    weights = shares(DEFAULT_METHOD)
    rankers = {
        name: seen.pool.report(name, seen.requests, weights.get(name, 0.0), of_rankers.get(name))
        for name in seen.pool.rankers
    }
    return StreamReport(seen.requests, len(seen.judged), methods, rankers)


def _alone(seen: Observation, evaluator: Evaluator) -> dict[str, _ByMeasure]:
    scores: dict[str, dict[str, Scores]] = {ranker: {} for ranker in seen.pool.rankers}
    for topic, message in seen.judged.items():
        lists = {ranking.ranker: ranking.items for ranking in message.rankings}
        for ranker, own in scores.items():
            own[topic] = evaluator.score(topic, list(map(str, as_list(lists.get(ranker)) or ())))
    return {ranker: by_measure(own) for ranker, own in scores.items()}


def _tested(family: dict[str, _ByMeasure], baseline: _ByMeasure) -> dict[str, Quality]:
    tests = {
        measure: significance(base, {name: values[measure] for name, values in family.items()})
        for measure, base in baseline.items()
    }
    return {
        name: Quality(means(values), values, {measure: tests[measure][name] for measure in tests})
        for name, values in family.items()
    }
