"""Gains and losses, one bar for each query."""

from collections.abc import Collection, Mapping

from markupsafe import Markup

from ulara.charts.axis import axis
from ulara.charts.pages import render

_MOST_BARS = 200


def bars(gains: Mapping[str, float], *, label: str, covering: Collection[float] = ()) -> Markup:
    """Draw the gains by query, from the largest gain to the largest loss.

    The axis also spans the values in `covering`, so that several charts can share a scale. If there
    are very many queries, an even sample is drawn that includes both ends.
    """
    if not gains:
        return render("empty", label=label)
    ordered = sorted(gains.items(), key=lambda pair: (-pair[1], pair[0]))
    if len(ordered) > _MOST_BARS:
        stride = (len(ordered) - 1) / (_MOST_BARS - 1)
        ordered = [ordered[round(number * stride)] for number in range(_MOST_BARS)]
    y = axis(min(0, ordered[-1][1], *covering), max(0, ordered[0][1], *covering), 5)
    return render("bars", label=label, gains=ordered, total=len(gains), y=y)
