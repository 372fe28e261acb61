"""What an operator can do to a stream."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from math import ceil
from typing import Any

from msgspec.structs import replace

from ulara.aggregator.backend import Backend
from ulara.aggregator.checks import argument, stream_name
from ulara.controls import shares
from ulara.engine.health import health_report, weights_at
from ulara.monitor.kinds import QUALITY_FELL
from ulara.schemas.controls import Control, Frozen, Share
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import DEFAULT_STREAM, Name, Time
from ulara.schemas.scope import Scope, Segment

_NOTABLE_SHARE = 0.01
_MOST_SCOPED_MUTES = 100
"""A stream may mute so many versions and segments. Each request is held against them all."""

log = logging.getLogger(__name__)


class Controls:
    """Each action applies to one `stream`, and returns its control. Learning goes on underneath.

    A ranker has one pin, floor or cap at a time, and each replaces the one before. Mutes stand
    beside that, and last until they are released, or until a pin or a floor promises it a share.
    An override may come before its ranker does. It then logs a warning, in case of a misspelling.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def control(self, stream: str = DEFAULT_STREAM) -> Control:
        """Return what is in force."""
        return self._backend.planner.controls.get(stream_name(stream), Control())

    def pin(self, ranker: str, share: float, *, stream: str = DEFAULT_STREAM) -> Control:
        """Give a ranker exactly this share of the weight. The others divide the rest.

        Args:
            ranker: The ranker's name.
            share: From 0 to 1. A share of 0 mutes it.
            stream: The stream's name.

        >>> from ulara import Aggregator
        >>> aggregator = Aggregator()
        >>> _ = aggregator.learn({"bm25": ["a", "b"], "dense": ["b", "d"]})
        >>> aggregator.pin("bm25", 0.75).pinned, aggregator.weights()
        ({'bm25': 0.75}, {'bm25': 0.75, 'dense': 0.25})
        """
        return self._override(stream, ranker, pin=argument("share", share, Share))

    def floor(self, ranker: str, share: float, *, stream: str = DEFAULT_STREAM) -> Control:
        """Give a ranker at least this share, and stop judging it by its agreement with others."""
        return self._override(stream, ranker, floor=argument("share", share, Share))

    def cap(self, ranker: str, share: float, *, stream: str = DEFAULT_STREAM) -> Control:
        """Give a ranker at most this share of the weight."""
        return self._override(stream, ranker, cap=argument("share", share, Share))

    def mute(
        self,
        ranker: str,
        *,
        version: str | int | None = None,
        segment: Segment | None = None,
        stream: str = DEFAULT_STREAM,
    ) -> Control:
        """Fuse as if a ranker had not answered, always or only for one version or segment.

        Args:
            ranker: The ranker's name.
            version: Mute only the lists of this version.
            segment: Mute only in this context, as `{"locale": "de"}` or `"locale=de"`.
            stream: The stream's name.

        >>> from ulara import Aggregator
        >>> aggregator, lists = Aggregator(), {"bm25": ["a"], "dense": ["b"]}
        >>> _ = aggregator.learn(lists)
        >>> _ = aggregator.mute("dense", segment={"locale": "de"})
        >>> [aggregator.fuse(lists, context={"locale": each}).items for each in ("de", "en")]
        [['a'], ['b', 'a']]
        """
        if version is None and segment is None:
            return self._override(stream, ranker, mute=True)
        scope = Scope.checked(argument("ranker", ranker, Name), version, segment)

        def change(control: Control) -> Control:
            if len(muted_in := {*control.muted_in, scope}) > _MOST_SCOPED_MUTES:
                raise SettingsError(f"{_MOST_SCOPED_MUTES} versions and segments are muted already")
            changed = replace(control, muted_in=tuple(muted_in))
            shares.check(self._backend.planner.underlying(stream), changed, shares_must_hold=False)
            return changed

        return self._amend_ranker(stream, scope.ranker, change)

    def release(
        self,
        ranker: str,
        *,
        version: str | int | None = None,
        segment: Segment | None = None,
        stream: str = DEFAULT_STREAM,
    ) -> Control:
        """End a ranker's mute or, if it is not muted, its pin, floor or cap.

        With a `version` or a `segment`, end just that mute. Without, and if nothing else is left to
        end, end all such mutes.
        """
        scope = Scope.checked(argument("ranker", ranker, Name), version, segment)

        def change(control: Control) -> Control:
            if scope in control.muted_in:
                return replace(control, muted_in=tuple(set(control.muted_in) - {scope}))
            if scope.limits:
                raise SettingsError(f"{ranker!r} has no mute {scope.limits} in stream {stream!r}")
            if ranker not in control.named:
                raise SettingsError(
                    f"{ranker!r} has no pin, floor, cap or mute in stream {stream!r}"
                )
            if ranker in control.muted:
                return replace(control, muted=control.muted - {ranker})
            if ranker in control.rankers:
                return _with_share(control, ranker)
            others = tuple(each for each in control.muted_in if each.ranker != ranker)
            return replace(control, muted_in=others)

        return self._amend(stream, change)

    def retire(self, ranker: str, *, stream: str = DEFAULT_STREAM) -> Control:
        """Forget a ranker now, with its share and incidents. Its mutes stay, should it return."""
        ranker = argument("ranker", ranker, Name)

        def change(control: Control) -> Control:
            known = self._backend.planner.statistics(stream).rankers
            if ranker not in known and ranker not in control.named:
                raise SettingsError(f"stream {stream!r} has no ranker named {ranker!r}")
            # A share of 0 is a mute by another name.
            is_silenced = (control.pinned | control.capped).get(ranker) == 0
            muted = control.muted | {ranker} if is_silenced else control.muted
            retired = control.retired | {ranker: time.time()}
            return replace(_with_share(control, ranker), muted=muted, retired=retired)

        return self._amend(stream, change)

    def freeze(self, stream: str = DEFAULT_STREAM) -> Control:
        """Keep the learned weights as they are now."""

        def change(control: Control) -> Control:
            if control.frozen is not None:
                return control
            learned = self._backend.planner.learned(stream)
            weights, spreads = dict(learned.by_ranker), dict(learned.spreads)
            frozen = Frozen(weights, float(learned.newcomer), spreads, time.time())
            return replace(control, frozen=frozen)

        return self._amend(stream, change)

    def unfreeze(self, stream: str = DEFAULT_STREAM) -> Control:
        """Go back to the latest learned weights, after `freeze` or `roll_back`."""
        return self._amend(stream, lambda control: replace(control, frozen=None))

    def roll_back(self, stream: str, to_time: float | datetime) -> Control:
        """Freeze the weights that were in force at this time, as far as their history tells.

        The answer's `frozen.time` says when exactly. A `degraded` ranker still loses its bad lists.

        Args:
            stream: The stream's name.
            to_time: Unix seconds, or a `datetime`, which is local time unless it has a zone.
        """
        seconds = to_time.timestamp() if isinstance(to_time, datetime) else to_time
        seconds = argument("to_time, in Unix seconds", seconds, Time)
        point = self._backend.inspect(
            stream_name(stream), lambda parts, _: weights_at(parts, seconds)
        )
        if point is None or not point[1]:
            times = _health(self, stream)["history_times"][:1]
            start = "".join(f": it begins at {utc(ceil(each))}" for each in times)
            raise SettingsError(
                f"the history of stream {stream!r} does not reach back so far{start}"
            )
        then, shares = point

        def change(control: Control) -> Control:
            spreads = dict(self._backend.planner.learned(stream).spreads)
            return replace(control, frozen=Frozen(shares, 1 / len(shares), spreads, then))

        control = self._amend(stream, change)
        if warning := frozen_warning(self, stream):
            log.warning("%s", warning)
        return control

    def set_method(self, method: str | None, *, stream: str = DEFAULT_STREAM) -> Control:
        """Fuse with another method; with None, again with the one in the settings.

        An experiment on the earlier method ends, and keeps its result.
        """
        planner = self._backend.planner
        spec = argument("method", method, Name | None)
        name = planner.method(stream_name(stream), spec or planner.settings_of(stream).method).name

        def change(control: Control) -> Control:
            if (trial := control.experiment) and trial.stopped is None and trial.method != name:
                control = replace(control, experiment=replace(trial, stopped=time.time()))
            return replace(control, method=method)

        return self._amend(stream, change)

    def _override(self, stream: str, ranker: str, **override: Any) -> Control:
        ranker = argument("ranker", ranker, Name)
        planner, most = self._backend.planner, self._backend.config.max_rankers

        def change(control: Control) -> Control:
            if "mute" in override:
                changed = replace(control, muted=control.muted | {ranker})
            else:
                changed = _with_share(control, ranker, **override)
            if len(changed.rankers) > most:
                raise SettingsError(f"max_rankers rankers, {most}, have an override already")
            shares.check(
                planner.underlying(stream), changed, shares_must_hold="mute" not in override
            )
            return changed

        return self._amend_ranker(stream, ranker, change)

    def _amend_ranker(
        self, stream: str, ranker: str, change: Callable[[Control], Control]
    ) -> Control:
        control = self._amend(stream, change)
        if warning := unknown_ranker_warning(self, stream, ranker):
            log.warning("%s", warning)
        return control

    def _amend(self, stream: str, change: Callable[[Control], Control]) -> Control:
        self._backend.amend(stream_name(stream), change)
        return self.control(stream)


def utc(seconds: float) -> str:
    """Return a time as operators are told it."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _health(controls: Controls, stream: str) -> dict[str, Any]:
    return controls._backend.inspect(
        stream, lambda parts, record: health_report(stream, parts, record, {})
    )


def frozen_warning(controls: Controls, stream: str) -> str | None:
    """Return a warning if frozen weights do nothing, or favour a ranker that labels have faulted.

    Such a ranker does get its weight back, since wrong labels are the usual cause of a rollback.
    """
    backend, rankers = controls._backend, _health(controls, stream)["rankers"]
    with backend.lock:
        method, learned = backend.planner.method(stream), backend.planner.learned(stream).shares()
        in_force = backend.planner.underlying(stream).shares()
    if not method.is_learned:
        return f"{method.name} learns no weights, so this changes no ranking"
    favoured = [
        repr(ranker)
        for ranker, own in rankers.items()
        if any(each["kind"] == QUALITY_FELL for each in own["incidents"])
        and in_force.get(ranker, 0) > learned.get(ranker, 0) + _NOTABLE_SHARE
    ]
    if not favoured:
        return None
    return (
        f"the earlier weights are in force, and give more to {', '.join(favoured)}, whose quality "
        "has fallen since: if the labels are right, cap or mute it, or unfreeze"
    )


def unknown_ranker_warning(controls: Controls, stream: str, ranker: str | None) -> str | None:
    """Return a warning if the ranker has an override, though the stream has not seen it."""
    control = controls.control(stream)
    if ranker not in control.named or ranker in control.retired:
        return None
    with (backend := controls._backend).lock:
        if ranker in backend.planner.statistics(stream).rankers:
            return None
    return (
        f"stream {stream!r} has no ranker named {ranker!r}, so its override has no effect until "
        "one of that name answers"
    )


def _with_share(
    control: Control,
    ranker: str,
    pin: float | None = None,
    floor: float | None = None,
    cap: float | None = None,
) -> Control:
    return replace(
        control,
        pinned=_with(control.pinned, ranker, pin),
        floors=_with(control.floors, ranker, floor),
        capped=_with(control.capped, ranker, cap),
        muted=control.muted - {ranker} if pin or floor else control.muted,
    )


def _with(shares: dict[str, float], ranker: str, share: float | None) -> dict[str, float]:
    others = {name: value for name, value in shares.items() if name != ranker}
    return others if share is None else others | {ranker: share}
