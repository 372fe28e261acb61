"""`ulara control`"""

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.operating import Stream, operating
from ulara.cli.terminal import note, print_table
from ulara.cli.times import unix_seconds
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.aggregator.connected import Connected
    from ulara.aggregator.operator import Controls
    from ulara.schemas.config import Config
    from ulara.schemas.controls import Control

control = Typer(help="Override what was learned. It takes effect everywhere, with no restart.")
app.add_typer(control, name="control")

Ranker = Annotated[str, Argument(help="The ranker's name.")]
Share = Annotated[float, Argument(help="A share of the stream's weight, from 0 to 1.")]
Version = Annotated[str | None, Option(help="Only this version of the ranker.")]
Segment = Annotated[
    str | None, Option(help="Only requests whose context has this value, such as locale=de.")
]
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@control.command()
@options.with_settings(*options.SERVERS)
def pin(settings: "Config", ranker: Ranker, share: Share, stream: Stream = "default") -> None:
    """Give a ranker exactly this share of the weight."""
    _act(settings, stream, lambda on: on.pin(ranker, share, stream=stream))


@control.command()
@options.with_settings(*options.SERVERS)
def floor(settings: "Config", ranker: Ranker, share: Share, stream: Stream = "default") -> None:
    """Give a ranker at least this share, and stop judging it by its agreement with others."""
    _act(settings, stream, lambda on: on.floor(ranker, share, stream=stream))


@control.command()
@options.with_settings(*options.SERVERS)
def retire(settings: "Config", ranker: Ranker, stream: Stream = "default") -> None:
    """Forget a ranker now, with its share and incidents. Its mutes stay, should it return."""
    _act(settings, stream, lambda on: on.retire(ranker, stream=stream))


@control.command()
@options.with_settings(*options.SERVERS)
def cap(settings: "Config", ranker: Ranker, share: Share, stream: Stream = "default") -> None:
    """Give a ranker at most this share of the weight."""
    _act(settings, stream, lambda on: on.cap(ranker, share, stream=stream))


@control.command()
@options.with_settings(*options.SERVERS)
def mute(
    settings: "Config",
    ranker: Ranker,
    version: Version = None,
    segment: Segment = None,
    stream: Stream = "default",
) -> None:
    """Fuse as if a ranker had not answered, always or only for one version or segment."""
    _act(
        settings,
        stream,
        lambda on: on.mute(ranker, version=version, segment=segment, stream=stream),
    )


@control.command()
@options.with_settings(*options.SERVERS)
def release(
    settings: "Config",
    ranker: Ranker,
    version: Version = None,
    segment: Segment = None,
    stream: Stream = "default",
) -> None:
    """End a ranker's mute or, if it is not muted, its pin, floor or cap."""
    _act(
        settings,
        stream,
        lambda on: on.release(ranker, version=version, segment=segment, stream=stream),
    )


@control.command()
@options.with_settings(*options.SERVERS)
def freeze(settings: "Config", stream: Stream = "default") -> None:
    """Keep the learned weights as they are now."""
    _act(settings, stream, lambda on: on.freeze(stream))


@control.command()
@options.with_settings(*options.SERVERS)
def unfreeze(settings: "Config", stream: Stream = "default") -> None:
    """Go back to the latest learned weights, after freeze or rollback."""
    _act(settings, stream, lambda on: on.unfreeze(stream))


@control.command()
@options.with_settings(*options.SERVERS)
def rollback(
    settings: "Config",
    to: Annotated[str, Argument(help="An age, such as 15m, or a time, such as 2024-01-31T09:30Z.")],
    stream: Stream = "default",
) -> None:
    """Freeze the weights of an earlier time. Lists that are bad now are still left out."""
    seconds = _unix_time(to)
    _act(settings, stream, lambda on: on.roll_back(stream, seconds))


@control.command()
@options.with_settings(*options.SERVERS)
def method(
    settings: "Config",
    name: Annotated[
        str, Argument(help="A method, such as rrf:k=20, or `default` for the configured one.")
    ],
    stream: Stream = "default",
) -> None:
    """Fuse with another method."""
    chosen = None if name == "default" else name
    _act(settings, stream, lambda on: on.set_method(chosen, stream=stream))


@control.command()
@options.with_settings("redis", "prefix")
def show(
    settings: "Config",
    stream: Annotated[str | None, Option(help="Only this stream.", show_default="all")] = None,
    json: options.Json = False,
) -> None:
    """List the controls that are in force."""
    from msgspec.json import encode

    from ulara.aggregator.operator import Controls, unknown_ranker_warning

    with operating(settings.model_copy(update={"kafka": None})) as backend:
        with backend.lock:
            held = sorted(backend.planner.controls.items())
        shown = {name: each for name, each in held if each.overrides and stream in (None, name)}
        if json:
            print(encode(shown, order="deterministic").decode())
            return
        for name, each in shown.items():
            _print(backend, name, each)
            for ranker in sorted(each.named):
                if warning := unknown_ranker_warning(Controls(backend), name, ranker):
                    note(warning)
    if not shown:
        note("no control is in force")


def _unix_time(text: str) -> float:
    if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text):
        return time.time() - float(age[1]) * _UNITS[age[2]]
    if (seconds := unix_seconds(text)) is None:
        raise SettingsError(
            f"{text!r} is not a time; write 90s, 15m, 2h, 1d, 2024-01-31T09:30Z or Unix seconds"
        )
    return seconds


def _act(settings: "Config", stream: str, action: Callable[["Controls"], "Control"]) -> None:
    from ulara.aggregator.operator import Controls

    with operating(settings) as backend:
        _print(backend, stream, action(Controls(backend)))


def _print(backend: "Connected", stream: str, held: "Control") -> None:
    from ulara.aggregator.operator import utc

    with backend.lock:
        method, in_force = backend.planner.method(stream), backend.planner.shares(stream)
    overrides = {
        **{ranker: f"pinned at {share:g}" for ranker, share in held.pinned.items()},
        **{ranker: f"at least {share:g}" for ranker, share in held.floors.items()},
        **{ranker: f"capped at {share:g}" for ranker, share in held.capped.items()},
    }
    for ranker, text in (
        *((ranker, "muted") for ranker in held.muted),
        *((scope.ranker, f"muted {scope.limits}") for scope in held.muted_in),
    ):
        overrides[ranker] = "; ".join(filter(None, (overrides.get(ranker), text)))
    shares = dict.fromkeys(sorted(held.named), 0.0) | in_force
    rows = [(ranker, f"{share:.4f}", overrides.get(ranker, "")) for ranker, share in shares.items()]
    title = f"{stream}: {method.name}{', frozen' if held.frozen else ''}"
    if held.frozen and held.frozen.time:
        title += f" as of {utc(held.frozen.time)}"
    if held.experiment and held.experiment.stopped is None:
        title += f", in an experiment against {held.experiment.against}"
    print_table(title, ["ranker", "weight", "control"], rows)
