"""A plan as plain data, which a state file keeps and a server sends to its clients."""

from msgspec import Struct

from ulara.engine.planner import Plan
from ulara.experiments.interleaving import Sides
from ulara.fusion import methods
from ulara.fusion.fuser import Fuser
from ulara.fusion.method import FIXED
from ulara.fusion.weights import Weights
from ulara.ingest.urls import url_key
from ulara.preferences.ordering import Preferences, Shard
from ulara.schemas.controls import Experiment
from ulara.schemas.settings import Settings


class StoredFuser(Struct):
    """A method, by name, with its weights."""

    method: str
    weights: Weights
    has_fixed_weights: bool = False
    confidence: float = 1.0

    @classmethod
    def of(cls, fuser: Fuser) -> "StoredFuser":
        """Return the fuser as plain data."""
        method = fuser.method
        return cls(method.name, fuser.weights, method.weighting == FIXED, fuser.confidence)

    def built(self, settings: Settings) -> Fuser:
        """Return the fuser, or raise `SettingsError` if this process lacks its method."""
        method = methods.build(self.method, has_fixed_weights=self.has_fixed_weights)
        return Fuser(method, self.weights, settings.max_rankers, self.confidence)


class StoredPlan(Struct):
    """Every field of a `Plan` but its memory of first pages, which each process has for itself."""

    fuser: StoredFuser
    version: int
    top: int | None = None
    explain: bool = False
    sides: tuple[Experiment, StoredFuser, bool] | None = None
    """This is the experiment, the other method, and whether ids are compared as URLs."""
    basis: int = 0
    preferences: tuple[bool, list[int]] | None = None
    """Whether ids are compared as URLs, and the doubted queries. The shards travel apart."""

    @classmethod
    def of(cls, plan: Plan) -> "StoredPlan":
        """Return the plan as plain data."""
        stored = cls(
            StoredFuser.of(plan.fuser), plan.version, plan.top, plan.explain, basis=plan.basis
        )
        if sides := plan.sides:
            stored.sides = (
                sides.experiment,
                StoredFuser.of(sides.theirs),
                sides.identity is not str,
            )
        if own := plan.preferences:
            stored.preferences = own.identity is not str, sorted(own.doubted)
        return stored

    def built(self, settings: Settings, shards: tuple[Shard, ...]) -> Plan:
        """Return the plan, or raise `SettingsError` if this process lacks its method."""
        fuser, sides = self.fuser.built(settings), None
        if self.sides:
            experiment, theirs, is_by_url = self.sides
            sides = Sides(experiment, fuser, theirs.built(settings), url_key if is_by_url else str)
        plan = Plan(fuser, self.version, self.top, self.explain, sides, basis=self.basis)
        if self.preferences:
            is_by_url, doubted = self.preferences
            own = Preferences(shards, url_key if is_by_url else str, frozenset(doubted))
            plan = plan._replace(preferences=own)
        return plan
