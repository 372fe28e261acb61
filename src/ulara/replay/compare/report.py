"""What a comparison finds. As JSON, it is these fields."""

from typing import Literal

from msgspec import Struct

from ulara.replay.evaluation import ByTopic, Comparison
from ulara.replay.weight_history import WeightHistory

RRF = "rrf"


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
    """A method, and the shares of its first k items and of its first item in the baseline too."""

    quality: Quality | None
    overlap_with_baseline: float | None
    same_first_item: float | None
    weights_over_time: WeightHistory | None


class RankerReport(Struct):
    """A ranker. The weight is the default method's, at the end."""

    quality: Quality | None
    weight: float
    answer_rate: float
    """The share of the requests for which it returned at least one item."""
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
    """What to do, and why."""

    action: Literal["switch", "stay", "undecided"]
    headline: str
    reasons: list[str]
    candidate: str | None = None
    """The method to switch to, or else the one that was weighed first."""
    current: str = RRF
    """The baseline."""
    settings: str | None = None
    """The TOML of the report's `setup`, which is the same for all streams."""

    @property
    def advised(self) -> str:
        """The method to run from now on."""
        return self.candidate if self.candidate and self.action == "switch" else self.current


class Setup(Struct, frozen=True):
    """How to follow the advice on all streams, and so get the report's figures."""

    toml: str
    python: str
    needs: list[str]
    """What else it takes, in sentences."""
    command: str | None = None
    """The command that makes a state to start from, if one is needed."""


class ShownItem(Struct):
    """An item in a ranking, with its grade if that is above 0, and the start of its text."""

    item: str
    grade: float = 0
    text: str | None = None


class ChangedQuery(Struct):
    """A query's first results under two methods, and its gain in nDCG if it is judged."""

    request_id: str
    text: str | None
    gain: float | None
    before: list[ShownItem]
    after: list[ShownItem]


class Changes(Struct):
    """Where a method differs most from another. Without judgments there is only `changed`."""

    method: str
    against: str
    gained: list[ChangedQuery] = []
    lost: list[ChangedQuery] = []
    changed: list[ChangedQuery] = []


class ClickReport(Struct):
    """The mean reciprocal rank of each visit's highest click, in three orders of its page."""

    visits: int
    visits_with_clicks: int
    frequent_share: float
    """The share of the visits whose query came often enough to be learned by itself."""
    shown: float
    baseline: float
    default: float
    interval: tuple[float, float] | None
    """The 95% bounds of the default's gain over the order shown, where 0.1 is 10%."""


class StreamReport(Struct):
    """One stream's findings."""

    requests: int
    judged_queries: int
    methods: dict[str, MethodReport]
    rankers: dict[str, RankerReport]
    baseline: str = RRF
    """The method that the user runs today, against which the others are tested."""
    about_baseline: str = ""
    faulty_rankers: dict[str, list[str]] = {}
    """By ranker, what looks wrong with it in the lists as they were given."""
    fault: FaultReport | None = None
    decision: Decision = Decision("undecided", "", [])
    """With a fault, this is still of the lists as they were given."""
    changes: Changes | None = None
    clicks: ClickReport | None = None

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
    with_text: int = 0
    """How many of the requests' ids were found among the queries' texts."""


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
    baseline: str = RRF
    """The baseline of a stream that has no settings of its own."""
    setup: Setup | None = None
    format_version: int = 1
