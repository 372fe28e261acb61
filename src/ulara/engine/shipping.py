"""Plans as plain data, for processes that fuse with a server's weights but learn nothing."""

import secrets
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Raw, Struct, msgpack

from ulara.engine.planner import Plan
from ulara.experiments.interleaving import Sides
from ulara.fusion import methods
from ulara.fusion.fuser import Fuser
from ulara.fusion.method import FIXED
from ulara.fusion.weights import Weights
from ulara.ingest.urls import url_key
from ulara.schemas.codec import encode
from ulara.schemas.controls import Experiment
from ulara.schemas.settings import Settings

ANY_OTHER = ""
"""No stream has this name, so it stands for all that have no plan of their own."""
_READING = {"identity", "kappa", "kappas"}
"""These settings change how lists are read, so a client must apply them as the server does."""


class ShippedFuser(Struct):
    """A method, by name, with its weights."""

    method: str
    has_fixed_weights: bool
    weights: Weights
    confidence: float

    @classmethod
    def of(cls, fuser: Fuser) -> "ShippedFuser":
        """Return the fuser as plain data."""
        method = fuser.method
        return cls(method.name, method.weighting == FIXED, fuser.weights, fuser.confidence)

    def built(self, settings: Settings) -> Fuser:
        """Return the fuser, or raise `SettingsError` if this process lacks its method."""
        method = methods.build(self.method, has_fixed_weights=self.has_fixed_weights)
        return Fuser(method, self.weights, settings.max_rankers, self.confidence)


class ShippedPlan(Struct):
    """Every field of a `Plan` but its memory of first pages, which each process has for itself."""

    fuser: ShippedFuser
    version: int
    top: int | None
    explain: bool
    sides: tuple[Experiment, ShippedFuser, bool] | None = None
    """This is the experiment, the other method, and whether ids are compared as URLs."""
    basis: int = 0

    @classmethod
    def of(cls, plan: Plan) -> "ShippedPlan":
        """Return the plan as plain data."""
        shipped = cls(
            ShippedFuser.of(plan.fuser), plan.version, plan.top, plan.explain, basis=plan.basis
        )
        if sides := plan.sides:
            shipped.sides = (
                sides.experiment,
                ShippedFuser.of(sides.theirs),
                sides.identity is not str,
            )
        return shipped

    def built(self, settings: Settings) -> Plan:
        """Return the plan, or raise `SettingsError` if this process lacks its method."""
        fuser, sides = self.fuser.built(settings), None
        if self.sides:
            experiment, theirs, is_by_url = self.sides
            sides = Sides(experiment, fuser, theirs.built(settings), url_key if is_by_url else str)
        return Plan(fuser, self.version, self.top, self.explain, sides, basis=self.basis)


class PlanUpdate(Struct):
    """The plans that changed after a client's cursor. With `reading`, they are all there are."""

    cursor: str
    age: float
    """Seconds since the server itself knew its weights to be the latest."""
    plans: dict[str, ShippedPlan]
    reading: dict[str, Any] | None = None
    """Arguments for `Settings`."""


class _Entry(NamedTuple):
    plan: Plan
    encoded: bytes
    changed: int


class PlanFeed:
    """Numbers the changes of a server's plans, so that each client fetches only what is new."""

    def __init__(self, settings: Settings) -> None:
        streams = {
            name: settings.of(name).model_dump(include=_READING) for name in settings.streams
        }
        self._reading = settings.model_dump(include=_READING) | {"streams": streams}
        self._entries: dict[str, _Entry] = {}
        self._epoch, self._changes = secrets.token_hex(8), 0
        self._lock = threading.Lock()

    def publish(self, plans: Mapping[str, Plan]) -> None:
        """Take all the plans in force. If a stream has gone, every client starts afresh."""
        entries, before, number = {}, self._entries, self._changes + 1
        for stream, plan in plans.items():
            if (entry := before.get(stream)) is None or entry.plan is not plan:
                encoded = encode(ShippedPlan.of(plan))
                is_same = entry and entry.encoded == encoded
                entry = _Entry(plan, encoded, entry.changed if entry and is_same else number)
            entries[stream] = entry
        with self._lock:
            if before.keys() - entries.keys():
                self._epoch = secrets.token_hex(8)
            self._entries, self._changes = entries, number

    def since(self, cursor: str, age: float) -> bytes:
        """Return an encoded `PlanUpdate`. Any text but an earlier update's cursor gets all."""
        with self._lock:
            entries, epoch, changes = self._entries, self._epoch, self._changes
        theirs, _, number = cursor.partition("-")
        seen = int(number[:18]) if theirs == epoch and number.isdecimal() else 0
        plans: Any = {name: Raw(own.encoded) for name, own in entries.items() if own.changed > seen}
        reading = None if seen else self._reading
        return msgpack.encode(PlanUpdate(f"{epoch}-{changes}", age, plans, reading))
