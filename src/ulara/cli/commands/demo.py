"""`ulara demo`"""

import secrets
import signal
import textwrap
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli import options
from ulara.cli.app import app
from ulara.cli.commands.serve import DEFAULT_HOST, DEFAULT_PORT, Host, Port
from ulara.cli.terminal import note, print_table, progress_bar
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.schemas.config import Config

_CLOSING_SECONDS = 5
_PUBLISHED_RATE, _SERVED_RATE = 20, 10


@app.command()
@options.with_settings("kafka", "prefix")
def demo(
    settings: "Config",
    publish: Annotated[
        bool, Option("--publish", help="Send the stream to Kafka instead, until stopped.")
    ] = False,
    serve: Annotated[
        bool, Option("--serve", help="Show the stream live on the dashboard, until stopped.")
    ] = False,
    rate: Annotated[
        float | None,
        Option(
            min=0.01,
            max=10_000,
            help="The most requests a second.",
            show_default=f"{_PUBLISHED_RATE} published, {_SERVED_RATE} served",
        ),
    ] = None,
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
) -> None:
    """Watch two faults be caught in synthetic searches. It needs no server and no download."""
    if publish and serve:
        raise SettingsError("give --publish or --serve; `ulara serve` shows what is published")
    if publish:
        _publish(settings, rate or _PUBLISHED_RATE)
    elif serve:
        _serve(settings, host, port, rate or _SERVED_RATE)
    else:
        _show()


def _serve(settings: "Config", host: str, port: int, rate: float) -> None:
    from ulara.schemas.config import Config
    from ulara.web import demo, server

    # Synthetic requests and alerts must not reach a deployment that the variables may name.
    alone = Config.model_validate({"token": settings.token, "log_level": settings.log_level})
    server.serve(alone, host, port, None, demo.notice(), partial(demo.feeding, rate=rate))


def _show() -> None:
    with progress_bar("Fusing (the first run compiles)"):
        from ulara.replay.demo import CYCLE, FAULTS, METHODS, demo_windows
        from ulara.replay.synthetic import HYBRID_RANKERS
        from ulara.telemetry.sentences import summary

        windows = list(demo_windows())

    print(
        f"The data is synthetic: {CYCLE:,} generated searches, each answered by "
        f"{len(HYBRID_RANKERS)} rankers.\nUlara sees no labels, and is not told of these faults:"
    )
    for requests, fault in FAULTS.items():
        _print_item(f"{requests.start + 1}-{requests.stop}", f"{fault[0].upper()}{fault[1:]}.")
    print("\nIts alerts, by request:")
    for number, alert in (each for window in windows for each in window.alerts):
        _print_item(str(number), summary(alert))
    print()
    rows = [
        [
            f"{requests.start + 1}-{requests.stop}"
            + " !" * any(requests.start in each for each in FAULTS),
            *(f"{weights[ranker]:.0%}" for ranker in HYBRID_RANKERS),
            *(f"{quality[method]:.3f}" for method in METHODS),
        ]
        for requests, weights, quality, _ in windows
    ]
    title = "Each ranker's weight, then each method's nDCG@10. A ! marks a fault."
    print_table(title, ["Requests", *HYBRID_RANKERS, *METHODS], rows)
    ours, theirs = (
        sum(each.quality[method] * len(each.requests) for each in windows) / CYCLE
        for method in METHODS
    )
    print(
        f"Overall nDCG@10: {METHODS[0]} {ours:.3f}, {METHODS[1]} {theirs:.3f} "
        f"({ours / theirs - 1:+.1%}).\n"
        "To measure this on your own data: ulara compare RUNS_OR_LOG --qrels FILE"
    )


def _print_item(label: str, text: str) -> None:
    print(textwrap.fill(text, 80, initial_indent=f"{label:>9}  ", subsequent_indent=" " * 11))


def _publish(settings: "Config", rate: float) -> None:
    from ulara.kafka.topics import ensure_topics
    from ulara.producer import Producer
    from ulara.replay.demo import Shop
    from ulara.schemas.modes import used_by

    ensure_topics(settings, report=note)
    producer = Producer(**used_by("producer", settings))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        note(f"publishing synthetic searches to {settings.topic('requests')}; Ctrl-C stops")
        # With one seed for all runs, the learners would leave out a second run as repeats.
        for message, _ in Shop(secrets.randbits(32)).searches():
            producer.send(message)
            time.sleep(1 / rate)
    counts = producer.close(_CLOSING_SECONDS)
    print(f"messages published: {counts.delivered}; undelivered: {counts.undelivered}")
