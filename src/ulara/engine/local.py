"""The whole pipeline in one process: a single partition, and the weights that follow from it."""

from typing import Any

from msgspec import Struct

from ulara.engine.book import Book
from ulara.engine.evidence import Evidence
from ulara.engine.intake import Admitted
from ulara.engine.partition import Partition
from ulara.engine.stored import Fields, seal, unseal
from ulara.fusion.batch import Batch
from ulara.schemas.controls import Control
from ulara.schemas.messages import Alert
from ulara.schemas.settings import Settings


class _Saved(Struct):
    fields: Fields = {}
    controls: dict[str, Control] = {}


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

    def _parts_of(self, stream: str) -> list[Evidence]:
        learner = self.partition.learner.streams.get(stream)
        return [learner.evidence if learner else Evidence()]

    def learn(self, admitted: Admitted, times: list[float]) -> list[Alert]:
        """Learn from what the intake admitted, with effect on the next plan."""
        alerts = self.partition.learn(admitted, times)
        for group in admitted.groups:
            self.book.stale(group.stream)
        return alerts

    def weights(self, method: str | None = None) -> dict[str, Any]:
        """Every stream's count of requests and weights."""
        return self.book.report(self.partition.learner.streams, method)

    def save(self) -> bytes:
        """All the state, with a format version and a checksum."""
        fields = self._fields | self.partition.changes()
        self._fields = {name: value for name, value in fields.items() if value is not None}
        return seal(_Saved(self._fields, self.book.controls))
