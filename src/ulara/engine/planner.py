"""The latest weights of every stream, from the partitions' evidence and the operator's word."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ulara.controls.shares import overridden
from ulara.feedback.blending import blended, confidence
from ulara.feedback.fitting import Fit
from ulara.fusion import methods
from ulara.fusion.fuser import Fuser
from ulara.fusion.method import FIXED, Method
from ulara.fusion.weights import Weights
from ulara.kernels.ranking import MUTED
from ulara.learning.learner import Learned
from ulara.learning.learners import learner_of, robust
from ulara.learning.statistics import Statistics, merged
from ulara.schemas.controls import Control
from ulara.schemas.settings import DEFAULT_METHOD, Settings, StreamSettings

_NO_CONTROL = Control()
_NO_FIT = Fit()


class Plan(NamedTuple):
    """How a stream is fused just now. It never changes, so threads may share it."""

    fuser: Fuser
    version: int
    """0 before anything is learned; it rises as requests, labels and overrides come."""
    top: int | None
    explain: bool


class KeptPlan(NamedTuple):
    """What a plan does not take from the settings."""

    method: str
    weights: Weights
    version: int


@lru_cache(256)
def _method(spec: str, has_fixed_weights: bool) -> Method:
    method = methods.build(spec, has_fixed_weights=has_fixed_weights)
    if method.is_learned:
        learner_of(method.weighting)
    return method


def check_methods(settings: Settings) -> None:
    """Raise a `SettingsError` if any stream's method cannot be built."""
    for own in (settings, *map(settings.of, settings.streams)):
        _method(own.method, bool(own.fixed_weights))


class Planner:
    """Works out a stream's plan when it is asked for, and keeps it until told that it is stale."""

    def __init__(self, settings: Settings, parts_of: Callable[[str], Sequence[Statistics]]) -> None:
        self._settings, self._parts_of = settings, parts_of
        self._by_stream = {stream: settings.of(stream) for stream in settings.streams}
        self.controls: dict[str, Control] = {}
        self.fits: dict[str, Fit] = {}
        self._plans: dict[str, Plan] = {}
        self.ready: Callable[[str], Plan | None] = self._plans.get
        """A stream's plan if it is at hand. Any thread may ask, without a lock."""
        check_methods(settings)

    def settings_of(self, stream: str) -> StreamSettings:
        """The settings in force for a stream."""
        return self._by_stream.get(stream, self._settings)

    def stale(self, stream: str) -> None:
        """Note that the stream's evidence, control or fit has changed."""
        self._plans.pop(stream, None)

    def plan(self, stream: str) -> Plan:
        """The stream's method with its latest weights, which are equal if nothing is learned."""
        if (plan := self._plans.get(stream)) is None:
            if len(self._plans) >= 2 * self._settings.max_streams:
                self._plans.clear()
            plan = self._plans[stream] = self.plan_for(stream)
        return plan

    def kept(self) -> dict[str, KeptPlan]:
        """The plans at hand, in a form that can be stored."""
        return {
            stream: KeptPlan(plan.fuser.method.name, plan.fuser.weights, plan.version)
            for stream, plan in self._plans.items()
        }

    def keep(self, stream: str, kept: KeptPlan) -> None:
        """Go on with a stored plan, unless the settings now ask for another method."""
        plan = self.plan_for(stream)
        if plan.fuser.method.name == kept.method:
            if plan.fuser.method.is_learned:
                plan.fuser.weights = kept.weights
            self._plans[stream] = plan._replace(version=kept.version)

    def statistics(self, stream: str) -> Statistics:
        """What all the partitions know of the stream."""
        return merged(self._parts_of(stream))

    def unsupervised(self, stream: str) -> Weights:
        """The default method's weights before labels and overrides, from which a fit starts."""
        own, method = self.settings_of(stream), _method(DEFAULT_METHOD, False)
        return _weights(method, own, self.statistics(stream), _NO_FIT)

    def plan_for(self, stream: str, method: str | None = None) -> Plan:
        """A fresh plan, for another method if one is given."""
        own = self.settings_of(stream)
        control, statistics = self.controls.get(stream, _NO_CONTROL), self.statistics(stream)
        chosen, fit = self.method(stream, method), self.fits.get(stream, _NO_FIT)
        weights = overridden(self._underlying(stream, chosen, statistics), control)
        power = confidence(_NO_FIT if control.frozen else fit)
        fuser = Fuser(chosen, weights, self._settings.max_rankers, power)
        return Plan(
            fuser, statistics.queries + control.revision + fit.revision, own.top, own.explain
        )

    def method(self, stream: str, spec: str | None = None) -> Method:
        """The stream's method, or another one as the stream would have it."""
        own = self.settings_of(stream)
        spec = spec or self.controls.get(stream, _NO_CONTROL).method or own.method
        # Fixed weights go with the method they were set for, and with any other that asks for them.
        is_fixed = bool(own.fixed_weights) and (spec == own.method or "weights=fixed" in spec)
        return _method(spec, is_fixed)

    def learned(self, stream: str) -> Weights:
        """What freezing keeps: the method's latest weights, or the default's if it learns none."""
        if not (method := self.method(stream)).is_learned:
            method = _method(DEFAULT_METHOD, False)
        own = self.settings_of(stream)
        return _weights(method, own, self.statistics(stream), self.fits.get(stream, _NO_FIT))

    def underlying(self, stream: str) -> Weights:
        """The weights to which pins, caps and mutes apply."""
        return self._underlying(stream, self.method(stream), self.statistics(stream))

    def _underlying(self, stream: str, method: Method, statistics: Statistics) -> Weights:
        frozen = self.controls.get(stream, _NO_CONTROL).frozen
        if frozen is None or not method.is_learned:
            own = self.settings_of(stream)
            return _weights(method, own, statistics, self.fits.get(stream, _NO_FIT))
        by_ranker = dict.fromkeys(statistics.rankers, frozen.newcomer) | frozen.weights
        return Weights(by_ranker, frozen.newcomer, frozen.spreads)

    def report(self, streams: Iterable[str], method: str | None = None) -> dict[str, Any]:
        """`{stream: {"queries": count, "weights": {ranker: share}}}`"""
        return {
            stream: {
                "queries": self.statistics(stream).queries,
                "weights": self.plan_for(stream, method).fuser.weights.shares(),
            }
            for stream in sorted(streams)
        }


def _weights(method: Method, settings: StreamSettings, statistics: Statistics, fit: Fit) -> Weights:
    rankers = statistics.rankers
    if not method.is_learned:
        given = settings.fixed_weights if method.weighting == FIXED else {}
        return Weights(dict.fromkeys(rankers, 1.0) | {r: w or MUTED for r, w in given.items()})
    learner = learner_of(method.weighting)
    sums = statistics.sums[learner.name]
    weights = learner.weightings[method.weighting](Learned(rankers, sums, settings))
    if learner.is_exact or not any(fit.weights):
        return weights
    return blended(weights, fit, robust.order_agreement(statistics.sums["robust"]))
