"""Values over time: a few series in one chart, or many in a small chart each."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from ulara.charts.axis import Axis, axis
from ulara.charts.pages import render

_COLOURS = 8


class _Series(NamedTuple):
    name: str
    path: str
    last: float | None
    is_marked: bool


def lines(
    xs: Sequence[float],
    series: Mapping[str, Sequence[float | None]],
    *,
    label: str,
    x_label: str = "requests",
    x_text: Callable[[float], str] = "{:,.10g}".format,
    y_text: Callable[[float], str] = "{:.3g}".format,
    marked: Collection[str] = (),
) -> Markup:
    """Each series has a value, or None for a gap, at each of the rising `xs`.

    Colours follow the order of `series`. The `marked` ones stand out, as being unwell.
    """
    points = {
        name: [value if value is not None and math.isfinite(value) else None for value in values]
        for name, values in series.items()
    }
    known = [value for values in points.values() for value in values if value is not None]
    if not known:
        return render("empty", label=label)
    x, y = axis(xs[0], xs[-1], 6, widen=False), axis(min(0, *known), max(0, *known), 5)
    drawn = [
        _Series(name, _path(xs, values, x, y), values[-1], name in marked)
        for name, values in points.items()
    ]
    chart = "lines" if len(drawn) <= _COLOURS else "small_lines"
    return render(
        chart, series=drawn, x=x, y=y, label=label, x_label=x_label, x_text=x_text, y_text=y_text
    )


def _path(xs: Sequence[float], values: Sequence[float | None], x: Axis, y: Axis) -> str:
    places = [
        None if value is None else f"{x.percent(at):g},{100 - y.percent(value):.4g}"
        for at, value in zip(xs, values, strict=True)
    ]
    # A stroke of no length shows as a dot, so a lone point between gaps is still seen.
    runs = (" ".join(filter(None, run)) for drawn, run in groupby(places, bool) if drawn)
    return "".join(f"M{run}h0" for run in runs)
