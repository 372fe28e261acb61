"""trec_eval's measures for each topic, and paired tests between methods."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice
from math import log2, sqrt
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from ulara.replay.student import critical_value, two_sided_p
from ulara.schemas.errors import InputError

Qrels = Mapping[str, Mapping[str, float]]
ByTopic = dict[str, float]
Scores = dict[str, float]

TREC_DEPTH = 1000
_WHOLE_LIST = 2**30
_ROUNDING = 1e-12


class Evaluator:
    """Scores rankings against judgments, with MAP, nDCG@k, P@k, recall and MRR.

    >>> evaluator = Evaluator({"q1": {"a": 1, "b": 0}})
    >>> evaluator.score("q1", ["b", "a"])["map"]
    0.5
    """

    def __init__(
        self,
        qrels: Qrels,
        *,
        k: int = 10,
        depth: int = TREC_DEPTH,
        identity: Callable[[str], str] = str,
        relevance_level: int = 1,
        drop_query_id: bool = False,
        as_trec_eval: bool = False,
    ) -> None:
        """Prepare to score the topics that have a relevant item.

        Args:
            qrels: Grades, by topic and then by item.
            k: How many items nDCG and precision look at.
            depth: How many items the other measures look at.
            identity: Ids with the same identity are one item, with the highest of their grades.
            relevance_level: The lowest relevant grade, with fractions rounded up. nDCG gains from
                every grade above 0.
            drop_query_id: Pass over an item whose id is its topic's, as BEIR does.
            as_trec_eval: Also score the topics with no relevant item, and let MAP and MRR look at
                whole lists, as trec_eval does.
        """
        if min(k, depth, relevance_level) < 1:
            raise InputError("a measure's cut-off and the relevance level must be at least 1")
        self._k, self._recall_depth = k, max(k, depth)
        self._identity, self._level, self._drops = identity, relevance_level, drop_query_id
        self._depth = _WHOLE_LIST if as_trec_eval else self._recall_depth
        self.as_trec_eval = as_trec_eval
        self._topics = {topic: self._summarise(grades) for topic, grades in qrels.items()}
        with_relevant = {topic: own for topic, own in self._topics.items() if own.relevant}
        if not with_relevant:
            raise InputError(
                f"the judgments have no relevant item: no grade is above {relevance_level - 1}"
            )
        if not as_trec_eval:
            self._topics = with_relevant

    def _summarise(self, grades: Mapping[str, float]) -> "_Topic":
        # No measure tells an irrelevant item from an unjudged one.
        rising = sorted(grades.items(), key=itemgetter(1))
        gains = {self._identity(item): grade for item, grade in rising if grade > 0}
        ideal = sorted(gains.values(), reverse=True)
        relevant = sum(grade > self._level - 1 for grade in ideal)
        return _Topic(gains, relevant, _dcg(enumerate(ideal[: self._k], 1)))

    @property
    def topics(self) -> list[str]:
        """The topics that are scored."""
        return list(self._topics)

    @property
    def depth(self) -> int:
        """How many of a ranking's items can bear on its scores."""
        return self._depth + self._drops

    def evaluate(self, rankings: Mapping[str, Sequence[str]]) -> dict[str, ByTopic]:
        """`{measure: {topic: value}}` for `{topic: ids, best first}`. A missing topic scores 0."""
        return by_measure({each: self.score(each, rankings.get(each, ())) for each in self._topics})

    def is_scored(self, topic: str) -> bool:
        """Whether the topic is among `topics`."""
        return topic in self._topics

    def grade(self, topic: str, item: str) -> float:
        """Return an item's grade if that is above 0, and otherwise 0."""
        return self._topics[topic].gains.get(self._identity(item), 0)

    def is_dropped(self, topic: str, item: str) -> bool:
        """Whether the item is passed over because it is the query itself."""
        return self._drops and self._identity(item) == self._identity(topic)

    def score(self, topic: str, items: Sequence[str]) -> Scores:
        """Return the measures of one ranking. A repeated id counts once, at its best place."""
        (gains, relevant, ideal_dcg), k = self._topics[topic], self._k
        ids = dict.fromkeys(items if self._identity is str else map(self._identity, items))
        if self._drops:
            ids.pop(self._identity(topic), None)
        grades = list(map(gains.get, islice(ids, self._depth)))
        found = [(rank, grades[rank - 1] or 0) for rank in compress(count(1), grades)]
        ranks = [rank for rank, grade in found if grade > self._level - 1]
        return {
            "map": sum(hits / rank for hits, rank in enumerate(ranks, 1)) / (relevant or 1),
            f"ndcg@{k}": _dcg(each for each in found if each[0] <= k) / (ideal_dcg or 1),
            f"p@{k}": bisect_right(ranks, k) / k,
            "recall": bisect_right(ranks, self._recall_depth) / (relevant or 1),
            "mrr": 1 / ranks[0] if ranks else 0.0,
        }


class _Topic(NamedTuple):
    gains: dict[str, float]
    relevant: int
    ideal_dcg: float


def _dcg(ranks_and_grades: Iterable[tuple[int, float]]) -> float:
    return sum(grade / log2(rank + 1) for rank, grade in ranks_and_grades)


def by_measure(scores: Mapping[str, Scores]) -> dict[str, ByTopic]:
    """`{measure: {topic: value}}` from `{topic: {measure: value}}`."""
    measures = next(iter(scores.values()), ())
    return {name: {topic: own[name] for topic, own in scores.items()} for name in measures}


def means(values: Mapping[str, ByTopic]) -> dict[str, float]:
    """Each measure's mean over the topics."""
    return {measure: fmean(by_topic.values()) for measure, by_topic in values.items()}


@dataclass(frozen=True)
class Comparison:
    """One method against the baseline, on one measure."""

    difference: float
    wins: int
    losses: int
    p_value: float
    corrected_p_value: float


def significance(baseline: ByTopic, methods: Mapping[str, ByTopic]) -> dict[str, Comparison]:
    """Two-sided paired t-tests over each method's topics, Holm-corrected across `methods`."""
    gains = {
        name: [value - baseline[topic] for topic, value in values.items()]
        for name, values in methods.items()
    }
    p_values = {name: _p_value(each) for name, each in gains.items()}
    corrected = holm(p_values)
    return {
        name: Comparison(
            difference=fmean(each),
            wins=sum(gain > _ROUNDING for gain in each),
            losses=sum(gain < -_ROUNDING for gain in each),
            p_value=p_values[name],
            corrected_p_value=corrected[name],
        )
        for name, each in gains.items()
    }


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's step-down correction, which bounds the chance of any false finding."""
    corrected, floor = {}, 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        corrected[name] = floor = max(floor, min(1.0, (len(p_values) - place) * p_values[name]))
    return corrected


def _p_value(gains: Sequence[float]) -> float:
    if max(map(abs, gains)) <= _ROUNDING:
        return 1.0
    if max(gains) - min(gains) <= _ROUNDING:
        # With no variance t is undefined. This is the sign test's exact value, 1 for one topic.
        return 0.5 ** (len(gains) - 1)
    return two_sided_p(fmean(gains) / _standard_error(gains), len(gains) - 1)


def confidence_interval(baseline: ByTopic, method: ByTopic) -> tuple[float, float] | None:
    """The 95% interval of the method's mean gain by Student's t, or None for a single topic."""
    gains = [value - baseline[topic] for topic, value in method.items()]
    if len(gains) < 2:
        return None
    margin = critical_value(0.05, len(gains) - 1) * _standard_error(gains)
    return fmean(gains) - margin, fmean(gains) + margin


def _standard_error(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1) / len(values))
