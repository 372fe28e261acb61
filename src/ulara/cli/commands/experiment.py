"""`ulara experiment`"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.operating import Stream, operating
from ulara.cli.terminal import plain

if TYPE_CHECKING:
    from ulara.aggregator.experiments import Experiments
    from ulara.schemas.config import Config

experiment = Typer(help="Let clicks judge the stream's method against another, on live traffic.")
app.add_typer(experiment, name="experiment")

Json = Annotated[bool, Option("--json", help="Print JSON, not sentences.")]


@experiment.command()
@options.with_settings(*options.SERVERS)
def start(
    settings: "Config",
    against: Annotated[str, Option(help="The other method, such as rrf:k=20.")] = "rrf",
    share: Annotated[float, Option(help="The share of requests to interleave, up to 1.")] = 1.0,
    holdout: Annotated[
        float | None,
        Option(help="In place of interleaving, the share of visits that get its pages."),
    ] = None,
    stream: Stream = "default",
    json: Json = False,
) -> None:
    """Interleave the two methods, or hold out some visits. Send clicks as feedback."""
    _run(
        settings,
        json,
        lambda on: on.start_experiment(against, share=share, holdout=holdout, stream=stream),
    )


@experiment.command()
@options.with_settings(*options.SERVERS)
def stop(settings: "Config", stream: Stream = "default", json: Json = False) -> None:
    """End the experiment, and keep the result."""
    _run(settings, json, lambda on: on.stop_experiment(stream))


@experiment.command()
@options.with_settings("redis", "prefix")
def show(settings: "Config", stream: Stream = "default", json: Json = False) -> None:
    """Give the verdict so far. It is valid however often you look."""
    _run(settings.model_copy(update={"kafka": None}), json, lambda on: on.experiment(stream))


def _run(settings: "Config", json: bool, action: Callable[["Experiments"], dict[str, Any]]) -> None:
    from msgspec.json import encode

    from ulara.aggregator.experiments import Experiments
    from ulara.experiments.verdict import Result

    with operating(settings) as backend:
        outcome = action(Experiments(backend))
    print(
        encode(outcome).decode() if json else "\n".join(map(plain, Result(**outcome).sentences()))
    )
