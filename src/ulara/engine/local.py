"""The whole pipeline in one process: a single partition, and the weights that follow from it."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from operator import ne
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from ulara.controls.override_map import OverrideMap, from_controls
from ulara.engine.partition import Partition
from ulara.engine.planner import Planner
from ulara.engine.reviews import Reviews
from ulara.engine.stored_plan import StoredPlan
from ulara.feedback.fitting import Fit, fit
from ulara.feedback.influence import present_time
from ulara.feedback.refit import RefitPolicy
from ulara.feedback.request_rows import Row
from ulara.fusion.batch import Batch
from ulara.ingest.intake import Admitted
from ulara.learning.statistics import Statistics
from ulara.monitor.incidents import Record
from ulara.preferences.ordering import NO_SHARDS
from ulara.schemas.controls import Control
from ulara.schemas.messages import Alert
from ulara.schemas.settings import DEFAULT_METHOD, Settings
from ulara.state.erasure import Unwanted, erased_alert, with_hidden_segment
from ulara.state.format import Fields, deserialise, section, serialise
from ulara.state.position import applied
from ulara.telemetry.webhook_bodies import closings

_MOST_ALERTS = 1000
_YOUNG, _STRIDE = 1024, 32
"""Weights cost more to work out than a small request does to fuse. So they follow every request
while a stream is young, and after that every stride of requests, and every fit."""
_SETTLED = 128
"""From this many requests on, the default method's weights move slowly, so its stride grows."""
_LONGEST_STRIDE = 128
"""Once a stream is no longer young, the default method's weights barely move, so it takes this
stride. Its requests are then learned from in larger batches, which cost less for each."""


def _with_override_map(old: Any) -> Any:
    """Version 1 held each stream's control as a whole, where a deployment holds decisions."""
    controls = msgpack.decode(msgpack.encode(old.pop("controls", {})), type=dict[str, Control])
    return old | {"overrides": from_controls(controls)}


def _with_whole_plans(old: Any) -> Any:
    """Version 2 held only each plan's method, weights and version, which is all that is resumed."""
    old["plans"] = {
        stream: {
            "fuser": {"method": method, "weights": weights},
            "version": version,
        }
        for stream, (method, weights, version) in old.get("plans", {}).items()
    }
    return old


@section("engine", _with_override_map, _with_whole_plans)
class _Saved(Struct):
    fields: Fields = {}
    overrides: OverrideMap = {}
    incidents: dict[str, bytes] = {}
    window: list[Row] = []
    fits: dict[str, Fit] = {}
    fitted_at: dict[str, int] = {}
    alerts: list[Alert] = []
    plans: dict[str, StoredPlan] = {}
    unposted: list[Alert] = []


class LocalEngine:
    """What `replay` and an embedded `Aggregator` run on. It is for one thread at a time."""

    def __init__(self, settings: Settings, saved: bytes | None = None, place: str = "") -> None:
        """Start afresh, or from what `save` returned; `place` names that in an error."""
        stored = _Saved() if saved is None else deserialise(saved, _Saved, place)
        self._fields = stored.fields
        self.batch = Batch(settings)
        self.partition = Partition(settings, self.batch, self._fields)
        self.planner = Planner(settings, self._parts_of)
        self.reviews = self.partition.learner.reviews = Reviews(self.planner)
        restored = self.partition.learner.streams.values()
        self._latest = max(
            (float(s.statistics.times.max(initial=0)) for s in restored), default=0.0
        )
        """This is the time of the latest message that had one."""
        self.planner.follow(stored.overrides)
        self.incidents = self.reviews.records
        for stream, record in stored.incidents.items():
            self.reviews.follow(stream, record)
        self.alerts = deque(stored.alerts, _MOST_ALERTS)
        """The caller may add the latest alerts here, and they are then saved with the state."""
        self.unposted = stored.unposted
        """The caller may put the alerts here that its webhook has yet to take."""
        self._closings: list[Alert] = []
        self.partition.labels.requests.restore(stored.window, self.partition.refill_from or 0.0)
        self.planner.fits, self.refits = stored.fits, RefitPolicy(stored.fitted_at)
        self._settings = settings
        self.follow_preferences()
        for stream, plan in stored.plans.items():
            self.planner.keep(stream, plan.fuser.method, plan.fuser.weights, plan.version)
        self.was_erased = not settings.stores_all_queries and self.erase(Unwanted(settings)) > 0
        """Whether the saved state held texts that `store_queries` now forbids."""

    def _parts_of(self, stream: str) -> list[Statistics]:
        learner = self.partition.learner.streams.get(stream)
        return [learner.statistics if learner else Statistics()]

    def learn(self, admitted: Admitted, times: list[float], *, fit_now: bool = True) -> list[Alert]:
        """Learn from what the intake admitted, with effect on the next plan.

        A stream whose labels are due to be fitted is fitted now, or else left in `refits.due`.
        """
        before = {
            group.stream: (self._requests(group.stream), self.unfitted(group.stream))
            for group in admitted.groups + admitted.feedback
        }
        self._latest = times[-1] or self._latest if times else self._latest
        alerts = self.take_alerts() + self.partition.learn(admitted, times)
        self._learn_preferences(before)
        for evicted in self.incidents.keys() - self.partition.learner.streams.keys():
            alerts += self._replace_record(evicted, None)
        for stream, (earlier, labels) in before.items():
            requests, unfitted = self._requests(stream), self.unfitted(stream)
            stride = self._stride(stream, requests)
            if has_turned := stride == 1 or requests // stride != earlier // stride:
                self.planner.outdated(stream)
            # Only now is a fit considered, so that nothing depends on the batching.
            if unfitted and (has_turned or unfitted != labels):
                size = self.partition.labels.training_set.count(stream)
                self.refits.consider(stream, size=size, changes=unfitted, requests=requests)
                if fit_now:
                    self.fit_if_due(stream)
        self._note_jumps(before)
        return alerts

    def _replace_record(self, stream: str, record: bytes | None) -> list[Alert]:
        """Change a record without a review. Returns the alerts that close what it loses."""
        records = (Record.from_bytes(each, stream) for each in (self.incidents[stream], record))
        alerts = closings(*(each.alerts(stream) for each in records))
        self.reviews.follow(stream, record)
        return alerts

    def take_alerts(self) -> list[Alert]:
        """Return the alerts that `follow` and `erase` have raised since the last call."""
        alerts, self._closings = self._closings, []
        return self.partition.learner.take_alerts() + alerts

    def open_incidents(self) -> list[Alert]:
        """Return each open incident, as the alerts that opened it."""
        return [each for name, own in self.planner.incidents.items() for each in own.alerts(name)]

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase the texts of queries and contexts wherever they are, and return their number."""
        before = [*self.incidents.values(), *self.alerts, *self.unposted]
        for stream, stored in list(self.incidents.items()):
            record = Record.from_bytes(stored, stream)
            if (erased := record.erased(stream, is_unwanted)) != record:
                closed = self._replace_record(stream, erased.to_bytes())
                self._closings += map(with_hidden_segment, closed)
        self.alerts = deque((erased_alert(a, is_unwanted) for a in self.alerts), _MOST_ALERTS)
        self.unposted = [erased_alert(alert, is_unwanted) for alert in self.unposted]
        after = [*self.incidents.values(), *self.alerts, *self.unposted]
        copies: int = sum(map(ne, before, after)) + self.partition.erase(is_unwanted)
        self.follow_preferences()
        return copies

    def _learn_preferences(self, streams: Iterable[str]) -> None:
        memory = self.partition.memory
        for visit in self.partition.new_visits:
            memory.add(visit, self.planner.frozen)
        for stream in streams if self._latest >= memory.aging_due else ():
            memory.age(present_time(self.planner.statistics(stream).times), self.planner.frozen)
        self.follow_preferences()

    def follow_preferences(self) -> None:
        """Bring into force the preferences that have changed in the partition's memory."""
        memory = self.partition.memory
        while memory.revised:
            stream = memory.revised.pop()
            self.planner.set_preferences(stream, memory.shards.get(stream, NO_SHARDS))

    def follow(self, overrides: OverrideMap) -> None:
        """Bring an operator's overrides into force."""
        self.planner.follow(overrides)
        self.partition.learner.retire_by_controls()
        self._note_jumps(overrides)

    def _note_jumps(self, streams: Iterable[str]) -> None:
        """Add changed weights to the history. A replay dates them by its latest message."""
        now = self.partition.learner.now()
        self.partition.learner.note_jumps(streams, self._latest if now == inf else now)

    def steady_for(self, stream: str) -> int:
        """Return how many of the stream's next requests are sure to be fused with the same plan."""
        # Feedback that waits for its request may take effect after any of them.
        return 1 if self.partition.labels.pending.waiting else self._left(stream, _STRIDE)

    def left_in_batch(self, stream: str) -> int:
        """Return how many of the stream's next requests may wait to be learned from together."""
        learner = self.partition.learner.streams.get(stream)
        is_calm = learner and learner.monitor.screen.is_calm
        return self._left(stream, inf if is_calm else _STRIDE)

    def _left(self, stream: str, longest: float) -> int:
        stride = int(min(self._stride(stream, requests := self._requests(stream)), longest))
        return stride - requests % stride

    def _stride(self, stream: str, requests: int) -> int:
        is_default = requests >= _SETTLED and self.planner.method(stream).name == DEFAULT_METHOD
        if requests >= _YOUNG:
            return _LONGEST_STRIDE if is_default else _STRIDE
        # This is a power of two, so each longer stride begins where a shorter one ends.
        return 1 << (requests * _STRIDE // _YOUNG).bit_length() - 1 if is_default else 1

    def _requests(self, stream: str) -> int:
        learner = self.partition.learner.streams.get(stream)
        return learner.statistics.queries if learner else 0

    def refit(self) -> None:
        """Bring every request and every label into effect now, whether or not that is due."""
        for stream in self.partition.learner.streams:
            self.planner.stale(stream)
        for stream in self.partition.labels.training_set.revisions:
            self.fit(stream)

    def unfitted(self, stream: str) -> int:
        """Return how many changes of its labels are not yet in effect."""
        revision = self.partition.labels.training_set.revisions.get(stream, 0)
        return revision and revision - self.planner.fits.get(stream, Fit()).revision

    def fit_if_due(self, stream: str) -> None:
        """Fit the stream's labels, if the refit policy has found that due."""
        if stream in self.refits.due:
            self.fit(stream)

    def fit(self, stream: str) -> None:
        """Bring all the stream's labels into effect."""
        if self.unfitted(stream):
            self.take_fit(stream, self.fitting(stream)())

    def fitting(self, stream: str) -> Callable[[], Fit]:
        """Return the work of fitting the stream's present labels, which another thread may do."""
        labelled, prior = self.partition.labels.training_set, self.planner.unsupervised(stream)
        examples, revision = labelled.examples(stream), labelled.revisions[stream]
        now = present_time(self.planner.statistics(stream).times)
        work = partial(fit, [examples], prior, self._settings, now, self.planner.fits.get(stream))
        return lambda: replace(work(), revision=revision)

    def take_fit(self, stream: str, fitted: Fit) -> None:
        """Bring the result of `fitting` into effect."""
        self.planner.fits[stream] = fitted
        self.refits.note_fit(stream, self._requests(stream))
        self.planner.stale(stream)
        self._forget_dropped_fits()
        self._note_jumps([stream])

    def _forget_dropped_fits(self) -> None:
        labelled = self.partition.labels.training_set.revisions
        self.refits.keep_only(labelled)
        for stream in self.planner.fits.keys() - labelled.keys():
            del self.planner.fits[stream]
            self.planner.stale(stream)

    def weights(self, method: str | None = None) -> dict[str, Any]:
        """Every stream's count of requests and weights."""
        return self.planner.report({*self.partition.learner.streams, *self.planner.fits}, method)

    def save(self) -> bytes:
        """Return all the state, with a format version and a checksum."""
        return serialise(self.snapshot())

    def snapshot(self) -> Struct:
        """Return what `save` serialises. Later learning leaves it as it is."""
        self._fields = applied(self._fields, self.partition.changes())
        return _Saved(
            self._fields,
            self.planner.overrides,
            self.incidents.copy(),
            self.partition.labels.rows_to_store(),
            self.planner.fits.copy(),
            self.refits.fitted_at.copy(),
            list(self.alerts),
            {
                name: StoredPlan.of(plan)
                for name, plan in self.planner.at_hand().items()
                if self._stride(name, self._requests(name)) > 1
            },
            self.unposted,
        )
