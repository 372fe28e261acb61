"""A table's time column as Unix seconds."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import numpy as np

from ulara.replay.inputs.rows import Numbers, TableRows
from ulara.schemas.messages import in_seconds

_SPREADSHEET_DAYS = range(36_526, 55_153)  # These are the years 2000 to 2050.
_DATE_THEN_CLOCK = re.compile(r"(.*?),?(?:[ T](\d{1,2}:\d\d.*?))? ?([AP]M)?", re.IGNORECASE)
_DATES = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y")


def seconds(rows: TableRows) -> Numbers:
    """Return each row's time, or NaN. One spelling must fit the column, and no zone means UTC."""
    codes, texts = rows.distinct("time")
    spellings: list[Callable[[str], float]] = [partial(_written, date) for date in _DATES]
    readings, furthest = [], 0
    for read in (_standard, *spellings):
        values: list[float] = []
        try:
            for text in texts:
                values.append(read(text) if text else np.nan)  # noqa: PERF401
        except (ValueError, OverflowError):
            furthest = max(furthest, len(values))
            continue
        readings.append(np.array(values))
        if read is _standard:
            break
    advice = "write it as 2024-01-31T09:30:00Z or in Unix seconds"
    if not readings:
        rows.refuse(codes == furthest, "time", f"is not understood; {advice}")
    unclear = np.abs(readings[0] - readings[-1]) > 0
    rows.refuse(unclear[codes], "time", f"may have the day or the month first; {advice}")
    times: Numbers = readings[0][codes]
    rows.refuse(times < 0, "time", "is before 1970")
    if not ((times < _SPREADSHEET_DAYS.start) | (times > _SPREADSHEET_DAYS.stop)).any():
        rows.refuse(times > 0, "time", f"looks like a spreadsheet's day number; {advice}")
    return times


def _standard(text: str) -> float:
    if compact := re.fullmatch(r"(20\d\d[01]\d[0-3]\d)(\d{6})?", text):
        text = f"{compact[1]}T{compact[2] or '00'}"
    if not re.fullmatch(r"\d{1,19}([.,]\d*)?([eE]\+?\d\d?)?", text):
        return _timestamp(datetime.fromisoformat(text.removesuffix(" UTC")))
    return in_seconds(float(text.replace(",", ".")))


def _written(spelling: str, text: str) -> float:
    if not (parts := _DATE_THEN_CLOCK.fullmatch(text)):
        raise ValueError(text)
    date, clock, half = parts.groups()
    day = datetime.strptime(re.sub(r"[-/., ]+", " ", date), spelling)  # noqa: DTZ007
    hour, rest = (clock or "0:00").split(":", 1)
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    return _timestamp(datetime.fromisoformat(f"{day.date()}T{hours:02}:{rest}"))


def _timestamp(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
