"""The whole pipeline in one process: a single partition, and the weights that follow from it."""

from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ulara.engine.book import Book, KeptPlan
from ulara.engine.evidence import Evidence
from ulara.engine.incidents import settle_alone
from ulara.engine.intake import Admitted
from ulara.engine.partition import Partition
from ulara.engine.schedule import is_fit_due
from ulara.engine.stored import Fields, seal, unseal
from ulara.engine.window import Row
from ulara.feedback.fitting import Fit, fit
from ulara.fusion.batch import Batch
from ulara.schemas.controls import Control
from ulara.schemas.messages import Alert
from ulara.schemas.settings import Settings

_MOST_ALERTS = 1000
_YOUNG, _STRIDE = 1024, 32
"""Weights cost more to work out than a small request does to fuse. So they follow every request
while a stream is young, and after that every stride of requests, and every fit."""


class _Saved(Struct):
    fields: Fields = {}
    controls: dict[str, Control] = {}
    incidents: dict[str, bytes] = {}
    window: list[Row] = []
    fits: dict[str, Fit] = {}
    fitted_at: dict[str, int] = {}
    alerts: list[Alert] = []
    plans: dict[str, KeptPlan] = {}


class LocalEngine:
    """What `replay` and an embedded `Aggregator` run on. It is for one thread at a time."""

    def __init__(self, settings: Settings, saved: bytes | None = None, place: str = "") -> None:
        """Start afresh, or from what `save` returned; `place` names that in an error."""
        stored = _Saved() if saved is None else unseal(saved, _Saved, place)
        self._fields = stored.fields
        self.batch = Batch(settings)
        self.partition = Partition(settings, self.batch, self._fields)
        self.book = Book(settings, self._parts_of)
        self.book.controls = stored.controls
        self.incidents = stored.incidents
        self.alerts = deque(stored.alerts, _MOST_ALERTS)
        """The latest, for a driver that keeps them."""
        self.partition.labels.window.add(stored.window, [0.0])
        self.book.fits, self._fitted_at = stored.fits, stored.fitted_at
        self._settings = settings
        for stream, plan in stored.plans.items():
            self.book.keep(stream, plan)

    def _parts_of(self, stream: str) -> list[Evidence]:
        learner = self.partition.learner.streams.get(stream)
        return [learner.evidence if learner else Evidence()]

    def learn(
        self, admitted: Admitted, times: list[float], on_due: Callable[[str], None] | None = None
    ) -> list[Alert]:
        """Learn from what the intake admitted, with effect on the next plan.

        A stream whose labels are due to be fitted is fitted now, or else passed to `on_due`.
        """
        before = {
            group.stream: (self._requests(group.stream), self.unfitted(group.stream))
            for group in admitted.groups + admitted.feedback
        }
        findings = self.partition.learn(admitted, times)
        alerts = settle_alone(self.incidents, findings, self.partition.learner.streams)
        for stream, (earlier, labels) in before.items():
            requests, unfitted = self._requests(stream), self.unfitted(stream)
            if has_turned := requests < _YOUNG or requests // _STRIDE != earlier // _STRIDE:
                self.book.stale(stream)
            # Only now is a fit considered, so that nothing depends on the batching.
            if unfitted and (has_turned or unfitted != labels) and self._is_due(stream):
                (on_due or self.fit)(stream)
        return alerts

    def steady_for(self, stream: str) -> int:
        """How many of the stream's next requests are sure to be fused with the same plan."""
        requests = self._requests(stream)
        # Feedback that waits for its request may take effect after any of them.
        if requests < _YOUNG or self.partition.labels.early.waiting:
            return 1
        return _STRIDE - requests % _STRIDE

    def _requests(self, stream: str) -> int:
        learner = self.partition.learner.streams.get(stream)
        return learner.evidence.queries if learner else 0

    def refit(self) -> None:
        """Bring every request and every label into effect now, whether or not that is due."""
        for stream in self.partition.learner.streams:
            self.book.stale(stream)
        for stream in self.partition.labels.sample.revisions:
            self.fit(stream)

    def drop(self, stream: str) -> None:
        """Forget all that was learned of a stream."""
        self.partition.drop(stream)
        self._forget_dropped_fits()
        self.book.stale(stream)

    def unfitted(self, stream: str) -> int:
        """How many changes of its labels are not yet in effect."""
        revision = self.partition.labels.sample.revisions.get(stream, 0)
        return revision and revision - self.book.fits.get(stream, Fit()).revision

    def _is_due(self, stream: str) -> bool:
        size = self.partition.labels.sample.count(stream)
        requests = self._requests(stream) - self._fitted_at.get(stream, 0)
        return is_fit_due(size, self.unfitted(stream), requests)

    def fit(self, stream: str) -> None:
        """Bring all the stream's labels into effect."""
        if self.unfitted(stream):
            self.take_fit(stream, self.fitting(stream)())

    def fitting(self, stream: str) -> Callable[[], Fit]:
        """The work of fitting the stream's present labels, which another thread may do."""
        sample, prior = self.partition.labels.sample, self.book.unsupervised(stream)
        examples, revision = sample.examples(stream), sample.revisions[stream]
        return lambda: replace(fit([examples], prior, self._settings), revision=revision)

    def take_fit(self, stream: str, fitted: Fit) -> None:
        """Bring the result of `fitting` into effect."""
        self.book.fits[stream] = fitted
        self._fitted_at[stream] = self._requests(stream)
        self.book.stale(stream)
        self._forget_dropped_fits()

    def _forget_dropped_fits(self) -> None:
        for stream in self.book.fits.keys() - self.partition.labels.sample.revisions.keys():
            del self.book.fits[stream], self._fitted_at[stream]
            self.book.stale(stream)

    def weights(self, method: str | None = None) -> dict[str, Any]:
        """Every stream's count of requests and weights."""
        return self.book.report({*self.partition.learner.streams, *self.book.fits}, method)

    def save(self) -> bytes:
        """All the state, with a format version and a checksum."""
        return seal(self.snapshot())

    def snapshot(self) -> Struct:
        """What `save` seals. Later learning leaves it as it is."""
        fields = self._fields | self.partition.changes()
        self._fields = {name: value for name, value in fields.items() if value is not None}
        kept = self.book.kept()
        return _Saved(
            self._fields,
            self.book.controls.copy(),
            self.incidents.copy(),
            self.partition.labels.window.rows(),
            self.book.fits.copy(),
            self._fitted_at.copy(),
            list(self.alerts),
            {name: plan for name, plan in kept.items() if self._requests(name) >= _YOUNG},
        )
