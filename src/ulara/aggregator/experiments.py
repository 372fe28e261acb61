"""Trying a stream's method against another, on live traffic."""

import secrets
import time
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict, replace

from ulara.aggregator.checks import argument, stream_name
from ulara.aggregator.operator import Controls
from ulara.experiments.verdict import result
from ulara.fusion.method import are_same
from ulara.schemas.controls import Control, Experiment
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import DEFAULT_STREAM, Name

TrafficShare = Annotated[float, Meta(gt=0, le=1)]
HoldoutShare = Annotated[float, Meta(gt=0, lt=1)]


class Experiments(Controls):
    """A stream has one experiment at a time. It is a control, so every fuser follows it."""

    def start_experiment(
        self,
        against: str = "rrf",
        *,
        share: float = 1.0,
        holdout: float | None = None,
        stream: str = DEFAULT_STREAM,
    ) -> dict[str, Any]:
        """Try the stream's method against another, and let clicks judge between them.

        Interleaving, the default, soon says which is better. A holdout says by how much.

        Starting the experiment that is already running changes nothing, so a service may do it
        each time it starts. The answer is that of `experiment`.

        Args:
            against: The other method, such as `rrf` or `rrf:k=20`.
            share: The share of requests whose pages are interleaved, chosen by request id.
            holdout: In place of interleaving, give this share of visits the other method's own
                pages. It is chosen by `visitor` where requests name one, or else by request id.
            stream: The stream's name.

        >>> from ulara import Aggregator
        >>> aggregator = Aggregator()
        >>> aggregator.start_experiment(against="rrf")["verdict"]
        'undecided'
        >>> aggregator.fuse({"bm25": ["a", "b"], "dense": ["b", "c"]}, learn=True).method
        'ulara-robust vs rrf'
        """
        planner, share = self._backend.planner, argument("share", share, TrafficShare)
        other = planner.method(stream_name(stream), argument("against", against, Name))
        against = other.name
        if holdout is not None:
            holdout = argument("holdout", holdout, HoldoutShare)
            if share != 1:
                raise SettingsError("`share` is for interleaving, so give it or `holdout`")

        def change(control: Control) -> Control:
            own, earlier = planner.method(stream), control.experiment
            if are_same(own, other):
                raise SettingsError(
                    f"stream {stream!r} already fuses with {against}, so name another method "
                    "to try it against"
                )
            method = own.name
            if earlier is None or earlier.stopped is not None or earlier.method != method:
                started = Experiment(method, against, share, secrets.randbits(53), time.time())
                return replace(control, experiment=replace(started, holdout=holdout))
            if (earlier.against, earlier.share, earlier.holdout) != (against, share, holdout):
                raise SettingsError(
                    f"stream {stream!r} has an experiment running, against {earlier.against} "
                    f"on {earlier.holdout or earlier.share:.0%} of requests: stop it first"
                )
            return control

        self._amend(stream, change)
        return self.experiment(stream)

    def stop_experiment(self, stream: str = DEFAULT_STREAM) -> dict[str, Any]:
        """End the experiment. `experiment` keeps the result until the next one starts.

        Args:
            stream: The stream's name.
        """

        def change(control: Control) -> Control:
            if (experiment := control.experiment) is None:
                raise SettingsError(f"stream {stream!r} has had no experiment")
            stopped = experiment.stopped or time.time()
            return replace(control, experiment=replace(experiment, stopped=stopped))

        self._amend(stream, change)
        return self.experiment(stream)

    def experiment(self, stream: str = DEFAULT_STREAM) -> dict[str, Any]:
        """The latest experiment's counts, and a `verdict` that is valid however often you look.

        The verdict is `better`, `worse` or `undecided`, and speaks of the stream's own method.
        `win_rate` is its share of the visits that one side won, and `interval` bounds that.
        A holdout has `lift` instead, with an interval each for `clicks`, `clicked_searches` and
        `value`, all for each search.

        Args:
            stream: The stream's name.
        """
        experiment, backend = self.control(stream).experiment, self._backend
        tallies = backend.tallies(stream) if experiment else []
        return asdict(result(experiment, tallies, running=backend.plan(stream).is_experimenting))
