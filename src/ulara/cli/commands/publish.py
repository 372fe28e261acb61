"""`ulara publish`"""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from ulara.cli import options, sources
from ulara.cli.app import app
from ulara.cli.terminal import note, progress_bar
from ulara.schemas.errors import InvalidMessageError, SettingsError, UnavailableError

if TYPE_CHECKING:
    from ulara.schemas.config import Config

_LONGEST_SLEEP = 3600.0


@app.command()
@options.with_settings("kafka", "prefix")
def publish(
    settings: "Config",
    inputs: sources.Inputs = None,
    rate: Annotated[
        float | None, Option(help="Messages a second.", show_default="flat out")
    ] = None,
    pace: Annotated[
        bool, Option("--pace", help="Keep the gaps between the log's own times.")
    ] = False,
    column: sources.Column = None,
    order: sources.Order = None,
) -> None:
    """Send logs or runs to Kafka, and wait until it has them all."""
    import logging

    from ulara.kafka.topics import ensure_topic
    from ulara.producer import Producer, Undelivered
    from ulara.replay.inputs import BadLine, read_messages
    from ulara.schemas.modes import used_by
    from ulara.schemas.topics import own_topic

    if not inputs:
        raise SettingsError("give a log, runs or a folder as INPUT, or - for standard input")
    if rate is not None and (pace or not rate > 0):
        raise SettingsError("--rate must be above 0, and does not go with --pace")
    tables = sources.table_options(column, None, order)
    bad_lines, schedule = sources.BadLines(), _Schedule(rate, pace)
    outages: list[str] = []

    def on_undelivered(lost: Undelivered) -> None:
        if lost.refused:
            note(f"request {lost.request_id!r}: {lost.cause}")
        else:
            outages.append(lost.cause)

    # This command reports each loss itself.
    logging.getLogger("ulara.producer").disabled = True
    producer = Producer(
        max_block=None, on_undelivered=on_undelivered, **used_by("producer", settings)
    )
    has_topic = False
    try:
        with progress_bar("Publishing") as on_progress:
            for entry in read_messages(
                inputs, settings, on_progress, options=tables, has_other_requests=True
            ):
                if isinstance(entry, BadLine):
                    bad_lines(entry)
                    continue
                if outages:
                    break
                # The topic is made only now, so that a mistyped INPUT leaves nothing behind.
                has_topic = has_topic or bool(
                    ensure_topic(settings, own_topic(settings, "requests"))
                )
                schedule.wait_for(entry.message.time)
                try:
                    producer.send(entry.message)
                except InvalidMessageError as error:
                    bad_lines(BadLine(str(error), entry.place))
    finally:
        counts = producer.close(0 if outages else None)
        if has_topic:
            print(f"messages published to {settings.topic('requests')}: {counts.delivered}")
    if outages:
        raise UnavailableError(f"stopped with {counts.undelivered} unconfirmed: {outages[0]}")
    if pace and has_topic and schedule.first_time is None:
        note("no message has a `time`, so --pace had no effect")
    bad_lines.fail_if_any()
    if counts.undelivered:
        raise Exit(1)


class _Schedule:
    """Paces the messages. Due times count from the start, so late wake-ups do not add up."""

    def __init__(self, rate: float | None, pace: bool) -> None:
        self._rate, self._pace = rate, pace
        self._count, self._started = 0, 0.0
        self.first_time: float | None = None

    def wait_for(self, logged: float | None) -> None:
        if self._rate:
            due = self._count / self._rate
        elif self._pace and logged is not None:
            self.first_time = logged if self.first_time is None else self.first_time
            due = logged - self.first_time
        else:
            return
        if not self._count:
            self._started = time.monotonic()
        self._count += 1
        while (early := self._started + due - time.monotonic()) > 0:
            time.sleep(min(early, _LONGEST_SLEEP))
