"""Values over time: a few series in one chart, or many in a small chart each."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from ulara.charts.axis import DAY, Axis, axis, clock_axis
from ulara.charts.pages import render

_COLOURS = 8
_FINEST_PERCENT = 0.5
_OVERHANG = 0.03
_Values = Mapping[str, Sequence[float | None]]


class _Series(NamedTuple):
    name: str
    path: str
    last: float | None
    is_marked: bool


def lines(
    xs: Sequence[float],
    series: _Values,
    *,
    label: str,
    y_text: Callable[[float], str] = "{:.3g}".format,
    marked: Collection[str] = (),
) -> Markup:
    """Draw series over the counts of requests in `xs`. A value of None leaves a gap.

    Colours follow the order of `series`. The `marked` series are highlighted as faulty.
    """
    if not (y := _y_axis(series)):
        return render("empty", label=label)
    x = axis(xs[0], xs[-1], 6, widen=False)
    drawn = _drawn(xs, series, x, y, marked)
    chart = "lines" if len(drawn) <= _COLOURS else "small_lines"
    texts = {"label": label, "x_label": "requests", "x_text": "{:,.10g}".format, "y_text": y_text}
    return render(chart, series=drawn, crowd=[], x=x, y=y, with_last=True, **texts)


def timeline(
    times: Sequence[float],
    series: _Values,
    *,
    label: str,
    y_text: Callable[[float], str],
    marked: Collection[str],
    gaps: Collection[Sequence[float]] = (),
) -> tuple[Markup, dict[str, Markup]]:
    """Return one chart over Unix times, and each series' sparkline on the same axes.

    Among many series only the `marked` ones get a colour, and the rest make a grey crowd. Each of
    the `gaps` gives two neighbouring times, between which no line is drawn.
    """
    if not (y := _y_axis(series)):
        return render("empty", label=label), dict.fromkeys(series, Markup())
    x = clock_axis(times[0], times[-1])
    drawn = _drawn(*_thinned(times, series, x, {start for start, _ in gaps}), x, y, marked)
    named = [one for one in drawn if one.is_marked or len(drawn) <= _COLOURS][:_COLOURS]
    span = x.high - x.low
    form = "%H:%M:%S" if span <= 150 else "%H:%M" if span <= DAY else "%a %H:%M"
    chart = render(
        "lines",
        series=named,
        crowd=[one for one in drawn if one not in named],
        x=x,
        y=y,
        label=label,
        x_label="UTC",
        x_text=lambda time: datetime.fromtimestamp(time, UTC).strftime(form),
        y_text=y_text,
        # The present values stand in a table beside the chart.
        with_last=False,
    )
    return chart, {one.name: render("spark", path=one.path) for one in drawn}


def _thinned(
    times: Sequence[float], series: _Values, x: Axis, before_gaps: Collection[float]
) -> tuple[list[float], _Values]:
    """Replace points that would be drawn on one another by their mean, and each gap by None."""
    runs: list[range] = []
    first = 0
    for end, time in enumerate(times, 1):
        is_last = end == len(times) or time in before_gaps
        if is_last or x.percent(times[end]) - x.percent(times[first]) >= _FINEST_PERCENT:
            runs += (
                [range(first, end), range(end, end)] if time in before_gaps else [range(first, end)]
            )
            first = end
    thinned = {
        name: [_mean(own[run.start : run.stop]) for run in runs] for name, own in series.items()
    }
    return [times[run.stop - 1] for run in runs], thinned


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _y_axis(series: _Values) -> Axis | None:
    known = [value for own in series.values() for value in _finite(own) if value is not None]
    if not known:
        return None
    low, high = min(0, *known), max(0, *known)
    # A value just below 0 is drawn under the axis, so that the axis need not grow by a tick.
    return axis(low if -low > _OVERHANG * high else 0, high, 5)


def _finite(values: Sequence[float | None]) -> list[float | None]:
    return [value if value is not None and math.isfinite(value) else None for value in values]


def _drawn(
    xs: Sequence[float], series: _Values, x: Axis, y: Axis, marked: Collection[str]
) -> list[_Series]:
    places = [f"{x.percent(at):g}" for at in xs]
    return [
        _Series(name, _path(places, values, y), values[-1], name in marked)
        for name, values in zip(series, map(_finite, series.values()), strict=True)
    ]


def _path(xs: Sequence[str], values: Sequence[float | None], y: Axis) -> str:
    places = [
        None if value is None else f"{at},{100 - y.percent(value):.4g}"
        for at, value in zip(xs, values, strict=True)
    ]
    # A stroke of no length shows as a dot, so a lone point between gaps is still seen.
    runs = (" ".join(filter(None, run)) for drawn, run in groupby(places, bool) if drawn)
    return "".join(f"M{run}h0" for run in runs)
