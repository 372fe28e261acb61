"""A labelled request, reduced to what a fit needs."""

from collections.abc import Callable, Mapping
from math import isnan, nan
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from ulara.fusion import robust_worth
from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Floats, Matrix
from ulara.schemas.context import query_key
from ulara.schemas.messages import Message
from ulara.state.format import section

MOST_ITEMS = 1000
"""A request keeps at most this many labelled items: those that its rankers value most."""
HEAD = 100
"""The best items of a judged request are kept even if unjudged, for judgments that come later."""
_OBJECT_BYTES = 80
_UNLABELLED = (nan, 0)

Rows = NDArray[np.intp]
ItemKey = Callable[[str], str]
"""This function gives the same text for ids that name one item."""
Source = Literal["judgments", "scores", "clicks"]
"""Judgments and clicks come from people, and scores are model-labelled."""
SOURCES: tuple[Source, ...] = ("judgments", "scores", "clicks")


class Label(NamedTuple):
    """A grade or a score, or 1 for a click and 0 for none with the place shown, from 1."""

    grade: float
    place: int = 0


def _name_the_source(old: list[Any]) -> list[Any]:
    """Version 1 had a flag for clicks, and the agreement of the lists, which nothing reads now."""
    return [*old[:3], "clicks" if old[3] else "judgments", *old[4:7], *old[8:12]]


@section("example", _name_the_source)
class Example(Struct, frozen=True, array_like=True, gc=False):
    """One request's labels from one source. It never changes, so threads may share it."""

    request_id: str
    query: str | None
    digest: int
    """The lists are hashed, since one id may have named several requests."""
    source: Source
    rankers: tuple[str, ...]
    items: list[str]
    worths: bytes
    """The worths are stored in half precision, by item and ranker."""
    grades: bytes = b""
    """There is a grade for each item, which is NaN if the item has no label."""
    places: bytes = b""
    time: float = 0.0
    serial: int = 0
    """This counts the changes of the stream's labels on this partition, up to this one."""
    query_hash: int = 0
    """The hash tells queries apart even where their text is not stored. It is 0 for no query."""
    degraded: tuple[str, ...] = ()
    """These rankers were degraded when the labels came, so a fit learns nothing about them."""
    context: Mapping[str, str] | None = None
    visitor: int = 0
    """This is a hash of whoever searched or clicked, or 0 if they were not named."""
    is_reordered: bool = False
    """Whether the clicks were made on a page that the query's preferences had ordered."""
    reviewed: Mapping[str, float] = {}
    """A person has looked again at these items' judgments. Each has the grade that it had then."""

    @property
    def key(self) -> str:
        """What tells it from other requests under the same id."""
        return f"{self.digest % 2**64:016x}"

    @property
    def query_key(self) -> int:
        """What identifies the query: its text and context or, if none was sent, its lists."""
        return self.query_hash or query_key(self.query, self.context) or self.digest

    @property
    def _grade_type(self) -> str:
        # Scores may be on any scale, so single precision could make them all equal.
        return "<f8" if self.source == "scores" else "<f4"

    @property
    def size(self) -> int:
        """Roughly how many bytes of memory it takes."""
        texts = [self.request_id, self.query or "", *self.rankers, *self.items]
        texts += [*(self.context or {}).values(), *self.reviewed]
        arrays = self.worths, self.grades, self.places
        return sum(map(len, texts)) + sum(map(len, arrays)) + _OBJECT_BYTES * (len(texts) + 8)

    def worth_matrix(self) -> Matrix:
        """Return the worths by item and ranker, with 0 where the ranker left the item out."""
        return np.frombuffer(self.worths, "<f2").reshape(len(self.items), len(self.rankers))

    def grade_array(self) -> Floats:
        """Return each item's grade."""
        return np.frombuffer(self.grades, self._grade_type)

    def labels(self, identity: ItemKey) -> dict[str, Label]:
        """Return the labels that it has so far, by item."""
        grades, places = self.grade_array().tolist(), np.frombuffer(self.places, "<u4").tolist()
        return {
            identity(item): Label(grade, place)
            for item, grade, place in zip(self.items, grades, places, strict=True)
            if not isnan(grade)
        }

    def labelled(self, labels: Mapping[str, Label], identity: ItemKey) -> "Example":
        """Return a copy with these labels in place of its own."""
        grades, places = np.array([labels.get(identity(x), _UNLABELLED) for x in self.items]).T
        return replace(
            self,
            grades=grades.astype(self._grade_type).tobytes(),
            places=places.astype("<u4").tobytes(),
        )


def source_of(feedback: Message) -> Source:
    """Return which kind of labels a message carries."""
    if feedback.scores is not None:
        return "scores"
    return "clicks" if feedback.judgments is None else "judgments"


def labels_of(feedback: Message, identity: ItemKey) -> dict[str, Label]:
    """Return a message's labels. An item named twice keeps its higher grade, or its first place."""
    if grades := feedback.judgments or feedback.scores:
        by_grade = sorted(grades.items(), key=lambda each: each[1])
        return {identity(str(item)): Label(grade) for item, grade in by_grade}
    clicked = {identity(str(item)) for item in feedback.clicks or ()}
    labels: dict[str, Label] = {}
    for place, item in enumerate(map(identity, map(str, feedback.shown or ())), 1):
        labels.setdefault(item, Label(item in clicked, place))
    return labels


def example_of(
    request: Requests, feedback: Message, labels: Mapping[str, Label], identity: ItemKey
) -> Example | None:
    """Return the request with the labels, or None if its lists hold none of the labelled items."""
    buffers, count = request.buffers, len(request.rankers)
    pool, rows = np.unique(buffers.item[request.entries], return_inverse=True)
    ids = request.ids(pool)
    is_labelled = np.array([identity(item) in labels for item in ids], bool)
    if not is_labelled.any():
        return None
    robust_worth.fill_worth(request)
    worths = buffers.worth[request.entries]
    best_first = np.argsort(-np.bincount(rows, worths), kind="stable")
    is_kept = is_labelled[best_first]
    is_kept[: 0 if feedback.judgments is None else HEAD] = True
    kept = best_first[is_kept][:MOST_ITEMS]

    # The spare last row takes the items that are not kept.
    row_of, matrix = np.full(len(pool), len(kept)), np.zeros((len(kept) + 1, count), "<f2")
    row_of[kept] = np.arange(len(kept))
    matrix[row_of[rows], request.spread(np.arange(count))] = worths
    answered = np.flatnonzero(~request.lists["failed"])
    return Example(
        feedback.request_id,
        None,
        digest_of(request),
        source_of(feedback),
        tuple(request.rankers[index] for index in answered),
        [ids[index] for index in kept.tolist()],
        matrix[:-1, answered].tobytes(),
    ).labelled(labels, identity)


def digest_of(request: Requests) -> int:
    """Return a hash of one request's lists."""
    return int(request.buffers.requests["digest"][request.first])
