"""Where `replay` and `compare` get their messages: from files, or from the requests topic."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli.terminal import plain
from ulara.cli.times import unix_seconds
from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.replay.inputs import TableOptions
    from ulara.replay.timeline import Entries
    from ulara.schemas.config import Config
    from ulara.schemas.decoder import Decoder

_PANEL = "Reading Kafka in place of INPUT"

FromTopic = Annotated[
    bool,
    Option(
        "--from-topic",
        help="Read the whole requests topic. Nothing is committed.",
        rich_help_panel=_PANEL,
    ),
]
Since = Annotated[
    str | None,
    Option(
        help="From this time: ISO 8601 (UTC by default) or Unix seconds.", rich_help_panel=_PANEL
    ),
]
Until = Annotated[
    str | None, Option(help="Up to this time, which is left out.", rich_help_panel=_PANEL)
]


class MessageSource:
    """What the user asked to read, checked before anything is opened."""

    def __init__(
        self, inputs: list[Path] | None, from_topic: bool, since: str | None, until: str | None
    ) -> None:
        self.files = inputs or []
        self._since = None if since is None else _seconds("--since", since)
        self._until = None if until is None else _seconds("--until", until)
        if bool(inputs) == (from_topic or since is not None or until is not None):
            raise SettingsError(
                "give either INPUT (a log, runs, a folder, or - for standard input) "
                "or Kafka's topic (--from-topic, --since, --until)"
            )
        if self._until is not None and self._until <= (self._since or 0):
            raise SettingsError("--until must be later than --since")

    def names(self, config: "Config") -> list[str]:
        """Return what is read, as a report names it."""
        if self.files:
            return ["standard input" if str(path) == "-" else plain(path) for path in self.files]
        span = {"from": self._since, "until": self._until}
        times = "".join(
            f" {word} {datetime.fromtimestamp(time, UTC).isoformat()}"
            for word, time in span.items()
            if time is not None
        )
        return [f"the topic {config.topic('requests')}{times}"]

    def arguments(self, config: "Config") -> list[str]:
        """Return the arguments with which another command reads the same."""
        if self.files:
            return list(map(str, self.files))
        span = {"--since": self._since, "--until": self._until}
        times = [f"{option}={time!r}" for option, time in span.items() if time is not None]
        return ["--from-topic", f"--kafka={config.kafka}", f"--prefix={config.prefix}", *times]

    def entries(
        self,
        config: "Config",
        on_progress: Callable[[int, int | None], None],
        qrels: Path | None,
        tables: "TableOptions",
        decoder: "Decoder | None" = None,
    ) -> "Entries":
        """Return the messages in their order, and the lines or records that are unusable."""
        from ulara.replay.inputs import BadLine, Place, read_messages
        from ulara.replay.timeline import Arrival

        if self.files:
            return read_messages(
                self.files, config, on_progress, qrels=qrels, decoder=decoder, options=tables
            )
        from ulara.kafka.time_range import read_history

        return (
            BadLine(content, Place(place))
            if isinstance(content, str)
            else Arrival(content, Place(place), time)
            for content, place, time in read_history(config, self._since, self._until, on_progress)
        )


def _seconds(option: str, text: str) -> float:
    if (seconds := unix_seconds(text)) is not None:
        return seconds
    raise SettingsError(f"{option} {text}: give a time such as 2026-03-15T14:30, or Unix seconds")
