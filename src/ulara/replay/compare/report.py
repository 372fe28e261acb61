"""What a comparison finds. As JSON, it is these fields."""

from msgspec import Struct

from ulara.replay.evaluation import ByTopic, Comparison
from ulara.replay.weight_history import WeightHistory

BASELINE = "rrf"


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


class StreamReport(Struct):
    """One stream's findings."""

    requests: int
    judged_queries: int
    methods: dict[str, MethodReport]
    rankers: dict[str, RankerReport]
    fault: FaultReport | None = None


class Report(Struct):
    """Every stream's findings, and what became of messages that were not simply fused."""

    k: int
    learn_first: bool
    streams: dict[str, StreamReport]
    counts: dict[str, int]
    baseline: str = BASELINE
    format_version: int = 1
