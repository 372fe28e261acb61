"""Each stream's plan, from its statistics, its labels, its incidents and its overrides."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from ulara.controls.override_map import OverrideMap, amended, control_of
from ulara.controls.shares import overridden
from ulara.engine.pages import FirstPages
from ulara.engine.protection import action_on, is_muted, protected, shares_in_force
from ulara.experiments.interleaving import DraftedPairs, Sides
from ulara.feedback.blending import blended, confidence
from ulara.feedback.fitting import Fit
from ulara.feedback.influence import present_time
from ulara.feedback.joiner import identity_of
from ulara.fusion import methods
from ulara.fusion.fuser import Fuser
from ulara.fusion.method import FIXED, Method, normalised_spec
from ulara.fusion.weights import Weights
from ulara.kernels.ranking import MUTED
from ulara.learning.learner import Learned
from ulara.learning.learners import learner_of
from ulara.learning.peers import LARGEST_SMALL_POOL
from ulara.learning.presence import ABSENT_AFTER
from ulara.learning.statistics import Statistics, merged
from ulara.monitor.incidents import Incident, Record
from ulara.preferences.ordering import Preferences, Shard
from ulara.preferences.visits import key_of
from ulara.schemas.controls import Control
from ulara.schemas.errors import SettingsError
from ulara.schemas.settings import DEFAULT_METHOD, Settings, StreamSettings
from ulara.schemas.spelling import warn_of_unused

_NO_CONTROL = Control()
_NO_FIT = Fit()
_NO_RECORD = Record()

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """How a stream is fused just now. It never changes, so threads may share it."""

    fuser: Fuser
    version: int
    """0 before anything is learned; it rises as requests, labels and overrides come."""
    top: int | None
    explain: bool
    sides: Sides | None = None
    """These are the two methods of the stream's experiment, even if it has been stopped."""
    first_pages: "FirstPages[Plan] | None" = None
    basis: int = 0
    """A hash of the method, the controls and the incidents that the plan was made with.

    Plans with equal hashes differ only by what was learned, so a later page may use an older one.
    """
    preferences: Preferences | None = None

    @property
    def is_experimenting(self) -> bool:
        """Whether an experiment is running."""
        return self.sides is not None and self.sides.experiment.stopped is None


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
        self.overrides: OverrideMap = {}
        self.controls: dict[str, Control] = {}
        """By stream, what `overrides` adds up to. Only `follow` changes either."""
        self.incidents: dict[str, Record] = {}
        self.degraded: dict[str, frozenset[str]] = {}
        """By stream, the rankers that lose most of their lists. Nothing is learned from those."""
        self.fits: dict[str, Fit] = {}
        self.preferences: dict[str, tuple[Shard, ...]] = {}
        """By stream, what each query's visitors prefer. Only `set_preferences` changes it."""
        self._drafted = DraftedPairs()
        self._plans: dict[str, Plan] = {}
        self._inputs: dict[str, tuple[object, Plan]] = {}
        """By stream, what its last plan took from the statistics, and that plan."""
        self._first_pages: FirstPages[Plan] = FirstPages()
        self.ready: Callable[[str], Plan | None] = self._plans.get
        """A stream's plan if it is at hand. Any thread may ask, without a lock."""
        check_methods(settings)

    def settings_of(self, stream: str) -> StreamSettings:
        """Return the settings in force for a stream."""
        return self._by_stream.get(stream, self._settings)

    def stale(self, stream: str) -> None:
        """Note that something that the stream's plan is made from has changed."""
        self._plans.pop(stream, None)
        self._inputs.pop(stream, None)

    def outdated(self, stream: str) -> None:
        """Note that only the stream's statistics have changed, which seldom moves its weights."""
        self._plans.pop(stream, None)

    def follow(self, overrides: OverrideMap) -> None:
        """Bring these overrides into force, in place of the last ones."""
        before, self.overrides = self.overrides, overrides
        for stream in () if overrides is before else overrides.keys() | before.keys():
            if stream not in overrides:
                del self.controls[stream]
            elif overrides[stream] != before.get(stream):
                self.controls[stream] = self._usable(stream, control_of(overrides, stream))
            else:
                continue
            self.stale(stream)

    def amended(self, stream: str, change: Callable[[Control], Control], now: int) -> OverrideMap:
        """Return the overrides with one control changed, to be stored and then passed to `follow`.

        `now` is in nanoseconds.
        """
        changed, most = change(control_of(self.overrides, stream)), self._settings.max_streams
        others = sum(each.overrides for name, each in self.controls.items() if name != stream)
        if changed.overrides and others >= most:
            raise SettingsError(f"max_streams streams, {most}, have controls already")
        return amended(self.overrides, stream, changed, now)

    def _usable(self, stream: str, control: Control) -> Control:
        """A method from a plug-in that only the operator has must not stop this process."""
        try:
            if control.method:
                self.method(stream, control.method)
        except SettingsError as error:
            log.error("stream %r stays on the method in our settings: %s", stream, error)
            control = replace(control, method=None)
        try:
            if control.experiment:
                self.method(stream, control.experiment.against)
        except SettingsError as error:
            log.error("stream %r takes no part in its experiment here: %s", stream, error)
            control = replace(control, experiment=None)
        return control

    def set_incidents(self, stream: str, record: Record) -> None:
        """Bring a stream's incidents into force, in place of its last ones."""
        last = self.incidents.pop(stream, _NO_RECORD)
        if (record.degraded, record.undecided) != (last.degraded, last.undecided):
            self.stale(stream)
        self.degraded.pop(stream, None)
        if record.open or record.ended:
            self.incidents[stream] = record
        mostly = frozenset(each.ranker for each in record.degraded if each.bad_share >= 0.5)
        if mostly and self.settings_of(stream).on_degraded == "protect":
            self.degraded[stream] = mostly

    def set_preferences(self, stream: str, shards: tuple[Shard, ...]) -> None:
        """Bring these preferences into force, in place of the stream's last ones."""
        self.preferences[stream] = shards
        if not any(shards):
            del self.preferences[stream]
        self.stale(stream)

    @property
    def frozen(self) -> set[str]:
        """The streams whose rankings an operator holds still."""
        return {stream for stream, control in self.controls.items() if control.frozen}

    def plan(self, stream: str) -> Plan:
        """The stream's method with its latest weights, which are equal if nothing is learned."""
        if (plan := self._plans.get(stream)) is None:
            if len(self._plans) >= 2 * self._settings.max_streams:
                self._plans.clear()
            plan = self._plans[stream] = self._renewed(stream)
        return plan

    def _renewed(self, stream: str) -> Plan:
        """The last plan under a new version if its weights still hold, or else a fresh one."""
        statistics = self.statistics(stream)
        before, plan = self._inputs.pop(stream, (None, None))
        if plan and before == self._inputs_of(plan.fuser.method, statistics):
            plan = Plan(plan.fuser, self._version(stream, statistics), *plan[2:])
        else:
            plan = self._with_pages(stream, self._plan_from(stream, statistics))
            # Labels fade as time passes, and an experiment has a second method's weights.
            is_steady = not (stream in self.fits or plan.sides)
            before = self._inputs_of(plan.fuser.method, statistics) if is_steady else None
        if before is not None:
            if len(self._inputs) >= 2 * self._settings.max_streams:
                self._inputs.clear()
            self._inputs[stream] = before, plan
        return plan

    @staticmethod
    def _inputs_of(method: Method, statistics: Statistics) -> object:
        """All that a plan takes from the statistics, or None if any request may change that."""
        learner = learner_of(method.weighting) if method.is_learned else None
        if statistics.queries < ABSENT_AFTER or (learner and not learner.digest):
            return None
        digest = learner and learner.digest and learner.digest(statistics.sums[learner.name])
        return digest, statistics.absent, *statistics.rankers

    def _version(self, stream: str, statistics: Statistics) -> int:
        control, fit = self.controls.get(stream, _NO_CONTROL), self.fits.get(stream, _NO_FIT)
        return statistics.queries + control.revision + fit.revision

    def _with_pages(self, stream: str, plan: Plan) -> Plan:
        method, weights = plan.fuser.method, plan.fuser.weights.by_ranker
        if not (method.is_learned or plan.sides):
            return plan
        revision = self.controls.get(stream, _NO_CONTROL).revision
        silent = [ranker for ranker, weight in weights.items() if weight <= 0]
        degraded = [(each.ranker, each.opened) for each in self._degraded(stream)]
        doubted = self._doubted(stream, method)
        basis = hash((stream, method.name, revision, doubted, *degraded, *silent))
        return plan._replace(first_pages=self._first_pages, basis=basis)

    def at_hand(self) -> dict[str, Plan]:
        """Return the plans that have been worked out, and are not stale."""
        return self._plans.copy()

    def keep(self, stream: str, method: str, weights: Weights, version: int) -> None:
        """Go on with a stored plan's weights, unless the settings now ask for another method."""
        plan = self.plan_for(stream)
        if plan.fuser.method.name == method:
            if plan.fuser.method.is_learned:
                plan.fuser.weights = weights
            self._plans[stream] = self._with_pages(stream, plan._replace(version=version))

    def statistics(self, stream: str) -> Statistics:
        """Return what all the partitions know of the stream."""
        return merged(self._parts_of(stream))

    def unsupervised(self, stream: str) -> Weights:
        """The default method's weights before labels and overrides, from which a fit starts."""
        default = _method(DEFAULT_METHOD, False)
        return self._weights(stream, default, self.statistics(stream), _NO_FIT)

    def plan_for(self, stream: str, method: str | None = None) -> Plan:
        """Return a fresh plan, for another method if one is given."""
        return self._plan_from(stream, self.statistics(stream), method)

    def _plan_from(self, stream: str, statistics: Statistics, method: str | None = None) -> Plan:
        own, control = self.settings_of(stream), self.controls.get(stream, _NO_CONTROL)
        chosen, fit = self.method(stream, method), self.fits.get(stream, _NO_FIT)
        weights = overridden(self._underlying(stream, chosen, statistics), control)
        power = confidence(_NO_FIT if control.frozen else fit)
        if not self._why_unprotected(stream, chosen):
            weights = protected(weights, self._degraded(stream), control)
        # A broken ranker can be as sure of itself as ever, so in doubt none is believed.
        power *= not self._doubted(stream, chosen)
        fuser = Fuser(chosen, weights, self._settings.max_rankers, power)
        version, sides = self._version(stream, statistics), None
        if method is None and (trial := control.experiment) and trial.method == chosen.name:
            rival = self._plan_from(stream, statistics, trial.against).fuser
            sides = Sides(trial, fuser, rival, identity_of(self._settings, stream), self._drafted)
        plan = Plan(fuser, version, own.top, own.explain, sides)
        is_wanted = self._settings.preferences and chosen.name == DEFAULT_METHOD
        if is_wanted and stream in self.preferences:
            shards, identity = self.preferences[stream], identity_of(self._settings, stream)
            doubted = frozenset(key_of(stream, query) for query in fit.doubted)
            plan = plan._replace(preferences=Preferences(shards, identity, doubted))
        return plan

    def method(self, stream: str, spec: str | None = None) -> Method:
        """Return the stream's method, or another one as the stream would have it."""
        own = self.settings_of(stream)
        spec = spec or self.controls.get(stream, _NO_CONTROL).method or own.method
        # Fixed weights go with the method they were set for, and with any other that asks for them.
        is_fixed = bool(own.fixed_weights) and (
            spec == own.method or "weights=fixed" in normalised_spec(spec)
        )
        return _method(spec, is_fixed)

    def learned(self, stream: str) -> Weights:
        """What freezing keeps: the method's latest weights, or the default's if it learns none."""
        if not (method := self.method(stream)).is_learned:
            method = _method(DEFAULT_METHOD, False)
        return self._weights(
            stream, method, self.statistics(stream), self.fits.get(stream, _NO_FIT)
        )

    def underlying(self, stream: str) -> Weights:
        """Return the weights to which pins, caps and mutes apply."""
        return self._underlying(stream, self.method(stream), self.statistics(stream))

    def _underlying(self, stream: str, method: Method, statistics: Statistics) -> Weights:
        control = self.controls.get(stream, _NO_CONTROL)
        if (frozen := control.frozen) and method.is_learned:
            by_ranker = dict.fromkeys(statistics.rankers, frozen.newcomer) | frozen.weights
            weights = Weights(by_ranker, frozen.newcomer, frozen.spreads)
        else:
            weights = self._weights(stream, method, statistics, self.fits.get(stream, _NO_FIT))
        # While a stream is young, a ranker that only a setting or a control names may yet come.
        is_young = statistics.queries < ABSENT_AFTER
        named = frozenset(control.retired) if is_young else control.rankers.union(weights.by_ranker)
        absent = statistics.absent | named.difference(statistics.rankers)
        return weights if absent >= weights.by_ranker.keys() else weights._replace(absent=absent)

    def _weights(self, stream: str, method: Method, statistics: Statistics, fit: Fit) -> Weights:
        """Return the method's own weights, with what the labels add."""
        rankers, settings = statistics.rankers, self.settings_of(stream)
        if statistics.queries >= ABSENT_AFTER:
            warn_of_unused(self._settings, stream, rankers)
        if not method.is_learned:
            given = settings.fixed_weights if method.weighting == FIXED else {}
            return Weights(dict.fromkeys(rankers, 1.0) | {r: w or MUTED for r, w in given.items()})
        learner = learner_of(method.weighting)
        with_bad_items = {e.ranker for e in self._degraded(stream) if not e.has_right_items}
        left_out = statistics.absent | with_bad_items.intersection(self.degraded.get(stream, ()))
        unweighed = left_out
        # Rankers that broke together agree, and would outweigh the healthy one.
        if len({*rankers} - left_out) <= LARGEST_SMALL_POOL:
            unweighed |= self._doubted(stream, method)
        learned = Learned(rankers, statistics.sums[learner.name], settings, unweighed)
        weights = learner.weightings[method.weighting](learned)
        if learner.is_exact or not any(fit.weights):
            return weights
        return blended(weights, fit, present_time(statistics.times), left_out)

    def _degraded(self, stream: str) -> list[Incident]:
        return self.incidents.get(stream, _NO_RECORD).degraded

    def _doubted(self, stream: str, method: Method) -> frozenset[str]:
        """The rankers of undecided incidents. While there are any, the plan stays close to RRF."""
        control = self.controls.get(stream, _NO_CONTROL)
        undecided = self.incidents.get(stream, _NO_RECORD).undecided
        sides = frozenset(r for e in undecided if not is_muted(e, control) for r in e.sides)
        return frozenset() if not sides or self._why_unprotected(stream, method) else sides

    def _why_unprotected(self, stream: str, method: Method) -> str | None:
        if self.settings_of(stream).on_degraded == "alert":
            return 'on_degraded is "alert"'
        if not method.is_learned or learner_of(method.weighting).is_exact:
            return f"the method is {method.name}"
        return None

    def action(self, stream: str, incident: Incident) -> str:
        """Say in a sentence what the stream's plan does about an incident."""
        why_not = self._why_unprotected(stream, method := self.method(stream))
        if incident.has_right_items and method.score:
            why_not = why_not or f"{method.name} cannot ignore one list's order"
        return action_on(incident, self.controls.get(stream, _NO_CONTROL), why_not)

    def shares(self, stream: str, method: str | None = None) -> dict[str, float]:
        """Return the rankers' shares in force.

        A degraded ranker's is less by the lists that it loses.
        """
        return shares_in_force(self.plan_for(stream, method).fuser.weights, self._degraded(stream))

    def report(self, streams: Iterable[str], method: str | None = None) -> dict[str, Any]:
        """`{stream: {"queries": count, "weights": {ranker: share}}}`, with the shares in force."""
        report = {}
        for stream in sorted(streams):
            statistics = self.statistics(stream)
            shares = self.shares(stream, method)
            shares = dict(sorted((dict.fromkeys(statistics.rankers, 0.0) | shares).items()))
            report[stream] = {"queries": statistics.queries, "weights": shares}
        return report
