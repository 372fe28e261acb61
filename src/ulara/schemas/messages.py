"""The messages that travel on the topics, over HTTP and in log files."""

from collections.abc import Mapping, Sequence
from sys import float_info
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

FORMAT_VERSION = 1
DEFAULT_STREAM = "default"
LARGEST_RANK = 1e9
LARGEST_MEASURE = 1e15
LATEST_TIME = 1e11
"""As seconds this is the year 5138, so a greater number counts thousandths or less."""
ON_TOPIC, NO_TOPIC, OTHER_TOPICS = range(3)
"""These are the values of `Ranking.off_topic`."""
LONGEST_NAME = 256
PADDING_ID, PADDING_SCORE = -1, 3e38
"""FAISS fills a short list with this id, and scores of at least this size."""

ItemId = str | int
Name = Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME)]
Count = Annotated[int, Meta(ge=1, le=2**31)]
Offset = Annotated[int, Meta(ge=0, le=2**31)]
# The bounds also keep out NaN and the infinities.
Rank = Annotated[float, Meta(ge=1, le=LARGEST_RANK)]
Measure = Annotated[float, Meta(ge=0, le=LARGEST_MEASURE)]
Time = Annotated[float, Meta(ge=0, le=LATEST_TIME)]
TimeInAnyUnit = Annotated[float, Meta(ge=0, le=LATEST_TIME * 1e9)]
Deadline = Annotated[float, Meta(gt=0, le=3_600_000)]
Grade = Annotated[float, Meta(ge=-1e6, le=1e6)]
Score = Annotated[float, Meta(ge=-float_info.max, le=float_info.max)]


def in_seconds(time: float) -> float:
    """Return a Unix time in seconds, though it may count their thousandths or less."""
    while time > LATEST_TIME:
        time /= 1000
    return time


class Ranking(Struct, omit_defaults=True, gc=False):
    """One ranker's answer to one request, best item first.

    The items are ids, or have fields, which `fields` names by role. A list that came as MessagePack
    stays encoded, as `Raw`, because the kernels read it in that form. `codec.unpacked` gives
    Python lists.

    `version` says which deployment of the ranker answered. `off_topic` is worked out where the
    items' texts are: 0 if they match the query, 1 if they match no recent query, and 2 if they
    match others as well. It is None if they were not read.
    Items that score worse than `min_score` are left out, as if the ranker had not returned them.
    """

    ranker: Name
    items: Sequence[Any] | Raw | None = None
    scores: Sequence[float] | Raw | None = None
    lower_is_better: bool = False
    ranks: Sequence[float] | Raw | None = None
    depth: Rank | None = None
    failed: bool = False
    latency_ms: Measure | None = None
    fields: Mapping[str, str | Sequence[str]] | None = None
    version: str | None = None
    off_topic: Literal[0, 1, 2] | None = None
    min_score: Score | None = None


NULL_LIST = Ranking("")
"""This stands for a null among a request's `rankings`, until repairing them drops it."""


class SecondLook(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Says that judgments are a person's decision on labels that a review listed."""

    key: Name
    undo: bool = False


class Message(Struct, omit_defaults=True, gc=False):
    """A request, some of its lists, or feedback on it."""

    request_id: str
    rankings: Sequence[Ranking] = ()
    stream: Name = DEFAULT_STREAM
    time: Time | None = None
    query: str | None = None
    expected: Sequence[Name] | None = None
    top: Count | None = None
    explain: bool = False
    judgments: Mapping[str, Grade] | None = None
    shown: Sequence[ItemId] | None = None
    clicks: Sequence[ItemId] | None = None
    scores: Mapping[str, Score] | None = None
    offset: Offset | None = None
    format_version: int = FORMAT_VERSION
    context: Mapping[str, str] | None = None
    probe: bool = False
    deadline_ms: Deadline | None = None
    weights: Mapping[str, float] | None = None
    collapse: str | None = None
    second_look: SecondLook | None = None
    actions: Mapping[str, str | Sequence[str]] | None = None
    places: Mapping[str, Count] | None = None
    visitor: str | None = None

    @property
    def is_feedback(self) -> bool:
        """Whether the message carries judgments, a reranker's scores, clicks or actions."""
        is_graded = self.judgments is not None or self.scores is not None
        return is_graded or not (
            self.shown is None and self.clicks is None and self.actions is None
        )


class Contribution(Struct, omit_defaults=True, gc=False):
    """What one ranker did for one item. The rank is null where it left the item out.

    `score` is the ranker's own, as it was given, if there was one.
    """

    rank: float | None
    contribution: float
    score: float | None = None


class Fused(Struct, omit_defaults=True, gc=False):
    """One request's fused ranking, best first; higher scores are better.

    If the lists held items with fields, `hits` has those items, in the order of `items`.
    `left_out` names the rankers whose lists were not used, being muted or bad, if there are any.
    """

    request_id: str
    stream: str
    items: list[str]
    scores: list[float]
    method: str
    weights_version: int
    missing: list[str]
    explanations: list[dict[str, Contribution]] | None = None
    format_version: int = FORMAT_VERSION
    hits: list[Any] | None = None
    left_out: list[str] | None = None


RECOVERED = "recovered"
"""The kind of the alert that ends an incident, because the ranker has mended."""
CLOSED = "closed"
"""This kind ends an incident in which nothing mended. Only PagerDuty and Alertmanager get it."""


class Alert(Struct):
    """A finding about a ranker. One about a pair names the `other` ranker in its evidence."""

    stream: str
    ranker: str
    kind: str
    request_id: str
    time: float | None
    evidence: dict[str, Any]
    format_version: int = FORMAT_VERSION


class DeadLetter(Struct):
    """A record that could not be used, with why and where it came from."""

    cause: str
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes
    content_type: str | None = None
    cut: bool = False
    format_version: int = FORMAT_VERSION
