"""One JSON object a line on stderr, or plain text when that is a terminal.

`log.info("…", extra={"fields": {...}})` adds keys to the object.
"""

import json
import logging
import sys
from datetime import UTC, datetime

from ulara.schemas.serving import ServingSettings


class JsonLines(logging.Formatter):
    """Writes `time`, `level`, `logger`, `message`, the record's `fields` and any `traceback`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class PlainLines(logging.Formatter):
    """Writes a record as a line for a person to read."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        # Users' names must not be able to move the cursor or add a line.
        line = super().formatMessage(record)
        return line if line.isprintable() else repr(line)[1:-1]


def start_logging(settings: ServingSettings) -> None:
    """Send the process's records to stderr. Other libraries show only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(PlainLines() if sys.stderr.isatty() else JsonLines())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("ulara").setLevel(level)
    logging.captureWarnings(True)
