"""What a comparison finds. As JSON, it is these fields."""

from typing import Literal

from msgspec import Struct

from ulara.replay.evaluation import ByTopic, Comparison
from ulara.replay.weight_history import WeightHistory

BASELINE = "rrf"


class Measuring(Struct, frozen=True):
    """How rankings are scored. The fields are `Evaluator`'s parameters of the same names."""

    relevance_level: int = 1
    drop_query_id: bool = False
    as_trec_eval: bool = False


class Quality(Struct):
    """One method's or ranker's results, each by measure."""

    means: dict[str, float]
    by_query: dict[str, ByTopic]
    against_baseline: dict[str, Comparison]


class MethodReport(Struct):
    """A method, and the shares of its first k items and of its first item that RRF has too."""

    quality: Quality | None
    overlap_with_baseline: float | None
    same_first_item: float | None
    weights_over_time: WeightHistory | None


class RankerReport(Struct):
    """A ranker. The weight is the default method's, at the end."""

    quality: Quality | None
    weight: float
    answer_rate: float
    mean_length: float | None
    agreement: float | None
    overlaps: dict[str, float]


class FaultReport(Struct):
    """What a fault cost. The rest of the stream's report is of the lists with the fault in them."""

    kind: str
    broken: list[str]
    overlap_with_clean: dict[str, float]
    """By method, the share of its first k items that stayed."""
    clean_means: dict[str, dict[str, float]]
    healthy_baseline_means: dict[str, float]


class Decision(Struct, frozen=True):
    """What to do, why, and the TOML settings that do it."""

    action: Literal["switch", "stay", "undecided"]
    headline: str
    reasons: list[str]
    candidate: str | None = None
    """The method to switch to, or else the one that was weighed first."""
    current: str = BASELINE
    """RRF, with the fixed weights if those were given and do better."""
    settings: str | None = None


class Result(Struct):
    """An item in a ranking, with its grade if that is above 0."""

    item: str
    grade: int = 0


class ChangedQuery(Struct):
    """A query's first results under two methods, and its gain in nDCG if it is judged."""

    request_id: str
    text: str | None
    gain: float | None
    before: list[Result]
    after: list[Result]


class Changes(Struct):
    """Where a method differs most from another. Without judgments there is only `changed`."""

    method: str
    against: str
    gained: list[ChangedQuery] = []
    lost: list[ChangedQuery] = []
    changed: list[ChangedQuery] = []


class StreamReport(Struct):
    """One stream's findings."""

    requests: int
    judged_queries: int
    methods: dict[str, MethodReport]
    rankers: dict[str, RankerReport]
    fault: FaultReport | None = None
    decision: Decision = Decision("undecided", "", [])
    """With a fault, this alone is of the lists as they were given."""
    changes: Changes | None = None

    @property
    def found_relevant(self) -> bool:
        """Whether any ranker returned a relevant item."""
        return any(each.quality and each.quality.means["mrr"] for each in self.rankers.values())


class TopicCounts(Struct):
    """How many judged topics were scored, and how many topics and requests were left out."""

    scored: int = 0
    not_in_input: int = 0
    without_relevant: int = 0
    unjudged_requests: int = 0


class Report(Struct):
    """Every stream's findings, and what became of messages that were not simply fused."""

    k: int
    learn_first: bool
    streams: dict[str, StreamReport]
    counts: dict[str, int]
    measuring: Measuring
    topics: TopicCounts
    inputs: dict[str, list[str]] = {}
    """The names of what was read, by kind."""
    notes: list[str] = []
    """All that the command said on standard error."""
    baseline: str = BASELINE
    format_version: int = 1
