"""A labelled request, reduced to what a fit needs."""

from collections.abc import Callable, Mapping
from math import isnan, nan
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from ulara.fusion import robust_worth
from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Floats, Matrix
from ulara.learning import agreement
from ulara.schemas.messages import Message

MOST_ITEMS = 1000
"""Labelled items kept of one request: those that its rankers value most."""
HEAD = 100
"""The best items of a judged request are kept even if unjudged, for judgments that come later."""
_OBJECT_BYTES = 80
_UNLABELLED = (nan, 0)

Rows = NDArray[np.intp]
ItemKey = Callable[[str], str]
"""Gives the same text for ids that name one item."""


class Label(NamedTuple):
    """A judgment's grade, or 1 for a click and 0 for none with the place shown, from 1."""

    grade: float
    place: int = 0


class Example(Struct, frozen=True, array_like=True, gc=False):
    """One request's judgments, or its clicks. It never changes, so threads may share it."""

    request_id: str
    query: str | None
    digest: int
    """Of the lists, since one id may have named several requests."""
    is_clicks: bool
    rankers: tuple[str, ...]
    items: list[str]
    worths: bytes
    """Half-precision, by item and ranker."""
    agreement: bytes
    """Half-precision: the order agreement of each pair of lists, NaN where there is none."""
    grades: bytes = b""
    """By item; NaN if it has no label."""
    places: bytes = b""
    time: float = 0.0
    serial: int = 0
    """How many times labels of this stream had changed on this partition, with this change."""

    @property
    def size(self) -> int:
        """Roughly its bytes in memory."""
        texts = [self.request_id, self.query or "", *self.rankers, *self.items]
        arrays = self.worths, self.agreement, self.grades, self.places
        return sum(map(len, texts)) + sum(map(len, arrays)) + _OBJECT_BYTES * (len(texts) + 8)

    def worth_matrix(self) -> Matrix:
        """By item and ranker; 0 where the ranker left the item out."""
        return np.frombuffer(self.worths, "<f2").reshape(len(self.items), len(self.rankers))

    def grade_array(self) -> Floats:
        """By item."""
        return np.frombuffer(self.grades, "<f4")

    def labels(self, identity: ItemKey) -> dict[str, Label]:
        """What is labelled so far."""
        grades, places = self.grade_array().tolist(), np.frombuffer(self.places, "<u4").tolist()
        return {
            identity(item): Label(grade, place)
            for item, grade, place in zip(self.items, grades, places, strict=True)
            if not isnan(grade)
        }

    def labelled(self, labels: Mapping[str, Label], identity: ItemKey) -> "Example":
        """With these labels in place of its own."""
        grades, places = np.array([labels.get(identity(x), _UNLABELLED) for x in self.items]).T
        return replace(
            self, grades=grades.astype("<f4").tobytes(), places=places.astype("<u4").tobytes()
        )


def labels_of(feedback: Message, identity: ItemKey) -> dict[str, Label]:
    """A message's labels. An item named twice keeps its higher grade, or its first place."""
    if feedback.judgments is not None:
        by_grade = sorted(feedback.judgments.items(), key=lambda each: each[1])
        return {identity(str(item)): Label(grade) for item, grade in by_grade}
    clicked = {identity(str(item)) for item in feedback.clicks or ()}
    labels: dict[str, Label] = {}
    for place, item in enumerate(map(identity, map(str, feedback.shown or ())), 1):
        labels.setdefault(item, Label(item in clicked, place))
    return labels


def example_of(
    request: Requests, feedback: Message, labels: Mapping[str, Label], identity: ItemKey
) -> Example | None:
    """The request with the labels, or None if its lists hold none of the labelled items."""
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
    order = agreement.measure(request, count**2).order.reshape(count, count)
    return Example(
        feedback.request_id,
        feedback.query,
        digest_of(request),
        feedback.judgments is None,
        tuple(request.rankers[index] for index in answered),
        [ids[index] for index in kept.tolist()],
        matrix[:-1, answered].tobytes(),
        order[answered[:, None], answered].astype("<f2").tobytes(),
    ).labelled(labels, identity)


def digest_of(request: Requests) -> int:
    """A hash of one request's lists."""
    return int(request.buffers.requests["digest"][request.first])
