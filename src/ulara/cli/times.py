"""Times as they are typed on the command line."""

import re
from contextlib import suppress
from datetime import UTC, datetime

# Eight digits alone are a date, such as 20260315.
_UNIX_TIME = r"0|\d{9,}(\.\d*)?"
_LATEST = 1e11


def unix_seconds(text: str) -> float | None:
    """Read ISO 8601, which is UTC unless it has a zone, or Unix seconds. Other text gives None."""
    with suppress(ValueError):
        if re.fullmatch(_UNIX_TIME, text):
            seconds = float(text)
        else:
            moment = datetime.fromisoformat(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if 0 <= seconds < _LATEST:
            return seconds
    return None
