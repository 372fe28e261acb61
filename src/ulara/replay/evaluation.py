"""trec_eval's measures for each topic, and paired tests between methods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import fmean

from ulara.schemas.errors import InputError

Qrels = Mapping[str, Mapping[str, int]]
ByTopic = dict[str, float]
Scores = dict[str, float]

TREC_DEPTH = 1000
_ROUNDING = 1e-12


class Evaluator:
    """Scores rankings on the topics that have a relevant item, which is one graded above 0."""

    def __init__(
        self,
        qrels: Qrels,
        *,
        k: int = 10,
        depth: int = TREC_DEPTH,
        identity: Callable[[str], str] = str,
    ) -> None:
        """nDCG and precision look at the first `k` items, the others at the first `depth`.

        Ids with the same `identity` are one item, which has the highest of their grades.
        """
        import pytrec_eval

        if min(k, depth) < 1:
            raise InputError("a measure's cut-off must be at least 1")
        self._depth, self._identity = max(k, depth), identity
        self._measures = {
            "map": "map",
            f"ndcg@{k}": f"ndcg_cut_{k}",
            f"p@{k}": f"P_{k}",
            "recall": f"recall_{self._depth}",
            "mrr": "recip_rank",
        }
        # None of these measures tells an irrelevant item from an unjudged one.
        relevant = {
            topic: {
                identity(item): grade
                for item, grade in sorted(grades.items(), key=itemgetter(1))
                if grade > 0
            }
            for topic, grades in qrels.items()
        }
        self._relevant = {topic: grades for topic, grades in relevant.items() if grades}
        if not self._relevant:
            raise InputError("the judgments have no relevant item: no grade is above 0")
        self._evaluator = pytrec_eval.RelevanceEvaluator(self._relevant, self._measures.values())

    @property
    def topics(self) -> list[str]:
        """The topics that are scored."""
        return list(self._relevant)

    def evaluate(self, rankings: Mapping[str, Sequence[str]]) -> dict[str, ByTopic]:
        """`{measure: {topic: value}}` for `{topic: ids, best first}`. A missing topic scores 0."""
        return by_measure(
            {each: self.score(each, rankings.get(each, ())) for each in self._relevant}
        )

    def is_scored(self, topic: str) -> bool:
        """Whether the topic has a relevant item."""
        return topic in self._relevant

    def score(self, topic: str, items: Sequence[str]) -> Scores:
        """The measures of one ranking."""
        ids = items if self._identity is str else list(map(self._identity, items))
        is_relevant = bytes(map(self._relevant[topic].__contains__, ids))
        # No measure sees what follows the last relevant item, and that is often most of the list.
        if not len(ids := ids[: is_relevant.rfind(True) + 1]):
            return dict.fromkeys(self._measures, 0.0)
        # trec_eval sorts by single-precision score, and whole numbers keep their order in that.
        run = dict(zip(dict.fromkeys(ids), range(0, -self._depth, -1), strict=False))
        found = self._evaluator.evaluate({topic: run})[topic]
        return {name: found[key] for name, key in self._measures.items()}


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
    """Two-sided paired t-tests over the baseline's topics, Holm-corrected across `methods`."""
    gains = {
        name: [values[topic] - base for topic, base in baseline.items()]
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
    from scipy.stats import ttest_1samp

    return float(ttest_1samp(gains, 0.0).pvalue)
